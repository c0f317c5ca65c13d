// An agent on the official JavaScript SDK. The first word of a message says what it does.
import { AgentCard, Message, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent } from "@a2a-js/sdk";
import { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } from "@a2a-js/sdk/server";
import { UserBuilder, agentCardHandler, jsonRpcHandler } from "@a2a-js/sdk/server/express";
import express from "express";

const requests = [];
const held = new Map(); // by task: ends its wait with a state
let faults = {}; // by method: "hang", "drop", "late", "garbage", "damaged", "lost", "internal" or an HTTP status

const said = (text) => ({ messageId: crypto.randomUUID(), role: "ROLE_AGENT", parts: [{ text }] });
const base64 = (text) => Buffer.from(text).toString("base64");
const ARTIFACTS = {
  data: [[{ data: { total: 3, items: ["a"] } }]],
  file: [[{ raw: base64("one"), filename: "a.txt" }]],
  files: [
    [{ text: "Here " }, { text: "they are." }],
    [{ raw: base64("one"), filename: "out/a.txt" }, { raw: base64(" two") }],
    [{ raw: base64("three"), filename: "../b.txt" }],
  ],
};
const ENDS = { fail: "FAILED", reject: "REJECTED", ask: "INPUT_REQUIRED" };

const executor = {
  async execute({ taskId, contextId, userMessage }, bus) {
    const text = Message.toJSON(userMessage).parts[0].text;
    const word = text.split(/\s/)[0];
    if (word === "reply") {
      bus.publish(AgentEvent.message(Message.fromJSON(said("at once"))));
      return bus.finished();
    }
    const status = { state: "TASK_STATE_WORKING" };
    bus.publish(AgentEvent.task(Task.fromJSON({ id: taskId, contextId, status })));
    let end = ENDS[word] ?? "COMPLETED";
    if (word === "hold") end = await new Promise((resolve) => held.set(taskId, resolve));
    held.delete(taskId);
    const artifacts = end === "COMPLETED" ? (ARTIFACTS[word] ?? [[{ text: text.toUpperCase() }]]) : [];
    for (const [index, parts] of artifacts.entries()) {
      const update = { taskId, contextId, artifact: { artifactId: `a${index}`, parts } };
      bus.publish(AgentEvent.artifactUpdate(TaskArtifactUpdateEvent.fromJSON(update)));
    }
    const last = { taskId, contextId, status: { state: `TASK_STATE_${end}`, message: said("Which city?") } };
    bus.publish(AgentEvent.statusUpdate(TaskStatusUpdateEvent.fromJSON(last)));
    bus.finished();
  },
  async cancelTask(taskId, bus) {
    if (held.has(taskId)) return held.get(taskId)("CANCELED");
    const update = { taskId, status: { state: "TASK_STATE_CANCELED" } };
    bus.publish(AgentEvent.statusUpdate(TaskStatusUpdateEvent.fromJSON(update)));
    bus.finished();
  },
};

function faulty(request, response, next) {
  const { method, params } = request.body;
  requests.push({ method, params, authorization: request.headers.authorization });
  const fault = faults[method];
  if (!fault) next();
  else if (fault === "drop") request.socket.destroy();
  else if (fault === "late") setTimeout(next, 500);
  else if (fault === "garbage") response.send("<html>");
  else if (fault === "damaged") response.set("Content-Encoding", "gzip").send(Buffer.from("1f8bffffffff", "hex"));
  else if (fault === "lost") response.json({ jsonrpc: "2.0", id: 1, error: { code: -32001, message: "No" } });
  else if (fault === "internal") response.json({ jsonrpc: "2.0", id: 1, error: { code: -32603, message: "Oh" } });
  else if (fault !== "hang") response.sendStatus(fault);
}

const app = express().use(express.json());
app.get("/state", (_, response) => response.json({ requests, held: held.size }));
app.post("/faults", (request, response) => response.json((faults = request.body)));
app.post("/release", (_, response) => response.json(held.forEach((end) => end("COMPLETED")) ?? {}));
for (const [path, streaming] of [["/streaming", true], ["/polled", false]]) {
  // The card names a port on which nothing listens, as one behind a proxy often does.
  const url = `http://127.0.0.1:1${path}/rpc`;
  const card = AgentCard.fromJSON({
    name: "Peer",
    description: "For tests",
    version: "1",
    supportedInterfaces: [{ url, protocolBinding: "JSONRPC", protocolVersion: "1.0" }],
    capabilities: { streaming },
  });
  const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), executor);
  app.use(`${path}/.well-known/agent-card.json`, agentCardHandler({ agentCardProvider: requestHandler }));
  app.use(`${path}/rpc`, faulty, jsonRpcHandler({ requestHandler, userBuilder: UserBuilder.noAuthentication }));
}
app.listen(Number(process.env.PORT), "127.0.0.1");
