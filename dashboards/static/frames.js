// The host's side of MCP-UI and of MCP Apps. dashboards/door.py serves the frame's sandbox.

const views = new WeakMap(); // by the window of their outer frame
const MAX_CALLS = 8;
const APP_VERSION = "2026-01-26";

const made = (tag, fields) => Object.assign(document.createElement(tag), fields);
const decoded = (blob) => new TextDecoder().decode(Uint8Array.from(atob(blob), (c) => c.charCodeAt(0)));

class View {
  constructor(box, found) {
    Object.assign(this, found, { box, live: "live" in box.dataset });
    this.meta = this.resource._meta ?? {};
    this.text = this.resource.text ?? decoded(this.resource.blob ?? "");
    box.replaceChildren(made("small", { textContent: this.resource.uri + (this.live ? "" : " · replay: it can call nothing") }));
    if (this.resource.mimeType?.startsWith("text/uri-list")) return this.offer();
    if (!this.resource.mimeType?.startsWith("text/html")) throw new Error(`A view of type ${this.resource.mimeType} cannot be shown.`);
    const declared = (this.live && this.meta.ui?.csp) || {};
    const reach = ["resource", "connect", "frame"].flatMap((kind) => [declared[kind + "Domains"] ?? []].flat().map((origin) => [kind, origin]));
    this.open({ html: this.text }, reach);
  }

  // A model may have chosen the address, so nothing is sent to it until a person says so.
  offer() {
    const line = this.text.split("\n").map((one) => one.trim()).find((one) => /^https?:\/\//i.test(one));
    if (!URL.canParse(line)) throw new Error("The view names no http or https URL.");
    const load = made("button", { textContent: "Load " + line });
    load.onclick = () => {
      load.remove();
      this.open({ url: line }, [["frame", new URL(line).origin]]);
      this.resize(360);
    };
    this.box.append(load);
  }

  open(content, reach) {
    this.content = content;
    this.frame = made("iframe", { title: this.resource.uri, src: "/ui/sandbox?" + new URLSearchParams(reach) });
    this.frame.sandbox = "allow-scripts allow-forms";
    this.box.append(this.frame);
    this.resize(parseInt(this.meta["mcpui.dev/ui-preferred-frame-size"]?.[1]));
    views.set(this.frame.contentWindow, this);
  }

  post(message) { this.frame.contentWindow?.postMessage(message, "*"); }
  notify(method, params) { this.post({ jsonrpc: "2.0", method, params }); }
  resize(height) { if (height > 0) this.frame.style.height = Math.min(Math.max(height, 40), 900) + "px"; }

  allowed() {
    if (!this.live) throw new Error("This is a replay, in which a view can call nothing.");
  }

  // A view can take the focus and borrow a click, so only a click on the page itself is the user's.
  confirmed(verb, text) {
    this.allowed();
    if (this.box.querySelector(".offer")) throw new Error("The user has not answered its last request.");
    const [yes, no] = [verb, "Dismiss"].map((textContent) => made("button", { textContent }));
    const offer = made("div", { className: "offer line" });
    yes.className = "primary";
    offer.append(made("pre", { textContent: text }), yes, no);
    this.box.append(offer);
    offer.scrollIntoView({ block: "nearest" });
    updateButtonLocks();
    return new Promise((agree, refuse) => {
      yes.onclick = agree;
      no.onclick = () => refuse(new Error("The user dismissed it."));
    }).finally(() => offer.remove());
  }

  async call(name, given) {
    this.allowed();
    if (this.box.querySelectorAll(".call").length >= MAX_CALLS) throw new Error(`A view may have ${MAX_CALLS} calls under way.`);
    const asked = { name, arguments: given ?? {}, key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
    const place = made("div", { className: "call" });
    this.box.append(place);
    try {
      for (;;) {
        const { result, waits } = await act(`view/${this.box.dataset.view}/call`, asked);
        if (result) return result;
        fill(place, waits);
        await new Promise((again) => setTimeout(again, 700));
      }
    } finally {
      place.remove();
    }
  }

  async say(text) {
    if (typeof text !== "string" || !text.trim()) throw new Error("The message is empty.");
    const prompt = [text, this.context].filter(Boolean).join("\n\n");
    await this.confirmed("Send as my message", prompt);
    document.querySelector("#prompts .ml").tell({ prompt });
    return {};
  }

  async link(url) {
    if (!/^https?:\/\//i.test(url) || neighbour(new URL(url))) throw new Error("That link is not opened.");
    await this.confirmed("Open the link", url);
    open(url, "_blank", "noopener,noreferrer");
    return {};
  }

  renderData(messageId) {
    const renderData = this.meta["mcpui.dev/ui-initial-render-data"];
    if (renderData || messageId !== null) this.post({ type: "ui-lifecycle-iframe-render-data", messageId: messageId ?? undefined, payload: { renderData } });
  }

  async legacy({ type, messageId, payload = {} }) {
    if (type === "ui-size-change") return this.resize(payload.height);
    if (type === "ui-lifecycle-iframe-ready") return this.renderData(null);
    if (type === "ui-request-render-data") return this.renderData(messageId);
    const action = new Map(Object.entries({
      tool: () => this.call(payload.toolName, payload.params),
      prompt: () => this.say(payload.prompt),
      intent: () => this.say(`Intent: ${payload.intent} ${JSON.stringify(payload.params ?? {})}`),
      link: () => this.link(payload.url),
      notify: () => (toast(`${this.tool}: ${String(payload.message).slice(0, 300)}`), {}),
      "ui-request-data": () => { throw new Error("This host has no data to give."); },
    })).get(type);
    if (!action) return;
    this.post({ type: "ui-message-received", messageId });
    try {
      this.post({ type: "ui-message-response", messageId, payload: { response: await action() } });
    } catch (error) {
      this.post({ type: "ui-message-response", messageId, payload: { error: error.message } });
    }
  }

  async app({ id, method, params = {} }) {
    const words = (blocks) => [blocks ?? []].flat().map((block) => block.text ?? "").join("\n");
    const action = new Map(Object.entries({
      "ui/notifications/sandbox-proxy-ready": () => this.notify("ui/notifications/sandbox-resource-ready", this.content),
      "ui/initialize": () => ({
        protocolVersion: APP_VERSION,
        hostInfo: { name: "Missionlog", version: "1" },
        hostCapabilities: this.live ? { openLinks: {}, serverTools: {}, serverResources: {}, logging: {}, message: { text: {} }, updateModelContext: { text: {} } } : {},
        hostContext: { theme: "light", displayMode: "inline", availableDisplayModes: ["inline"], platform: "web", locale: navigator.language },
      }),
      "ui/notifications/initialized": () => {
        this.notify("ui/notifications/tool-input", { arguments: this.arguments ?? {} });
        this.notify("ui/notifications/tool-result", this.result ?? { content: [] });
      },
      "ui/notifications/size-changed": () => this.resize(params.height),
      "notifications/message": () => toast(`${this.tool}: ${JSON.stringify(params.data).slice(0, 300)}`),
      "tools/call": () => this.call(params.name, params.arguments),
      "resources/read": async () => (this.allowed(), (await act(`view/${this.box.dataset.view}/read`, { uri: params.uri })).result),
      "ui/message": () => this.say(words(params.content)),
      "ui/open-link": () => this.link(params.url),
      "ui/update-model-context": () => { this.context = words(params.content) || JSON.stringify(params.structuredContent); },
      "ui/request-display-mode": () => ({ mode: "inline" }),
      ping: () => ({}),
    })).get(method);
    let answer = { error: { code: -32601, message: "Method not found" } };
    try {
      if (action) answer = { result: (await action()) ?? {} };
    } catch (error) {
      answer = { error: { code: -32000, message: error.message } };
    }
    if (id !== undefined && method) this.post({ jsonrpc: "2.0", id, ...answer });
  }
}

async function mountView(box) {
  box.append(made("small", { textContent: "Loading the view…" }));
  try {
    new View(box, await act("view/" + box.dataset.view));
  } catch (error) {
    box.replaceChildren(made("p", { className: "problem", textContent: error.message }));
  }
}

addEventListener("message", ({ source, data }) => {
  const view = source && views.get(source);
  if (view && data && typeof data === "object") data.jsonrpc ? view.app(data) : view.legacy(data);
});
