// Tells the user when the page is no longer live: the session has ended, or the server is down.

const PROBE_URL = "/ui/gradio_api/app_id";
const PROBE_INTERVAL_MS = 2000;
const nativeFetch = window.fetch.bind(window);
let connectionState = "connected";

function setConnectionState(state) {
  if (state === connectionState) return;
  connectionState = state;
  document.querySelector(".connection")?.remove();
  if (state === "connected") return;
  const banner = Object.assign(document.createElement("div"), { className: "connection", role: "alert" });
  if (state === "signed-out") {
    const href = "/ui/signin?next=" + encodeURIComponent(location.pathname + location.search);
    banner.append("You are signed out, so this page is not updated. What you typed is kept.");
    banner.append(Object.assign(document.createElement("a"), { href, textContent: "Sign in" }));
  } else banner.append("The server does not answer, so this page is not updated. What you typed is kept. Reconnecting…");
  document.body.append(banner);
}

async function probeConnection() {
  const response = await nativeFetch(PROBE_URL, { cache: "no-store" }).catch(() => null);
  if (!response?.ok) return setConnectionState(response?.status === 401 ? "signed-out" : "offline");
  // A restarted server has lost the state of this page.
  if ((await response.json()).app_id !== window.gradio_config.app_id) location.reload();
  else setConnectionState("connected");
}

function reportFailedRequest() {
  dispatchEvent(new Event("request-failed"));
  if (connectionState === "connected") probeConnection();
}

// Gradio has no hook for its failed requests.
window.fetch = async (...request) => {
  try {
    const response = await nativeFetch(...request);
    if (response.status === 401 || response.status >= 500) reportFailedRequest();
    return response;
  } catch (error) {
    if (error.name !== "AbortError") reportFailedRequest();
    throw error;
  }
};

setInterval(() => connectionState === "connected" || probeConnection(), PROBE_INTERVAL_MS);
document.addEventListener("visibilitychange", () => document.hidden || probeConnection());
