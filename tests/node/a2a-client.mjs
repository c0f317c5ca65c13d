// Drives a server with the official JavaScript SDK's client, and prints what it saw as JSON.
import { AgentCard, SendMessageRequest, StreamResponse, Task, ListTasksRequest } from "@a2a-js/sdk";
import {
  ClientFactory,
  DefaultAgentCardResolver,
  JsonRpcTransportFactory,
} from "@a2a-js/sdk/client";

const [url, token] = process.argv.slice(2);
function fetchImpl(target, options = {}) {
  const headers = new Headers(options.headers);
  headers.set("Authorization", `Bearer ${token}`);
  return fetch(target, { ...options, headers });
}
const client = await new ClientFactory({
  transports: [new JsonRpcTransportFactory({ fetchImpl })],
  cardResolver: new DefaultAgentCardResolver({ fetchImpl }),
}).createFromUrl(url);

const request = (parts, configuration) =>
  SendMessageRequest.fromJSON({
    message: { messageId: crypto.randomUUID(), role: "ROLE_USER", parts },
    configuration,
  });
const refusal = (promise) => promise.then(() => "none", (error) => error.name);

const seen = { card: AgentCard.toJSON(await client.getAgentCard()), streamed: [], followed: [] };
const sent = await client.sendMessage(request([{ text: "hello" }, { raw: "AP8=", filename: "a.bin" }]));
seen.sent = Task.toJSON(sent);
seen.got = Task.toJSON(await client.getTask({ id: sent.id }));
for await (const update of client.sendMessageStream(request([{ text: "@slow go" }]))) {
  seen.streamed.push(StreamResponse.toJSON(update));
}
const { id } = await client.sendMessage(request([{ text: "@endless go" }], { returnImmediately: true }));
for await (const update of client.resubscribeTask({ id })) {
  seen.followed.push(StreamResponse.toJSON(update));
  seen.cancelled ??= Task.toJSON(await client.cancelTask({ id }));
}
seen.listed = (await client.listTasks(ListTasksRequest.fromJSON({}))).tasks.length;
seen.refusals = [
  await refusal(client.getTask({ id: "nothing" })),
  await refusal(client.cancelTask({ id: sent.id })),
];
console.log(JSON.stringify(seen));
