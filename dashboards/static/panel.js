// Panels: HTML from the server that is patched in place, and the clicks in it.

// As a page is left, Gradio would cut its own stream and then report a broken connection. Its
// listener comes before any of ours. The browser closes the stream with the page.
const abort = AbortController.prototype.abort;
AbortController.prototype.abort = function (reason) {
  if (window.event?.type !== "beforeunload") abort.call(this, reason);
};

function toast(text) {
  const note = Object.assign(document.createElement("div"), { className: "toast", textContent: text });
  note.role = "status";
  document.querySelectorAll(".toast").forEach((old) => old.remove());
  document.body.append(note);
  setTimeout(() => note.remove(), 6000);
}

async function act(path, body) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const answer = await fetch("/ui/act/" + path, body && options);
  if (answer.status === 401) throw new Error("You are signed out. Sign in, and try again.");
  const found = await answer.json();
  if (!answer.ok || found.error) throw new Error(found.error ?? "The request was refused.");
  return found;
}

// A program on another port of this host would be sent the cookie that signs us in.
const neighbour = (url) => url.hostname === location.hostname && url.origin !== location.origin;

const isPlaceholder = (node) => Boolean(node?.expiresAt);

function patch(old, fresh) {
  const name = (node) => node.nodeName + (node.dataset?.key ?? "");
  const keyed = new Map([...old.children].filter((one) => one.dataset.key).map((one) => [name(one), one]));
  const wanted = new Set([...fresh.children].map(name));
  for (const [key, node] of keyed) {
    if (wanted.has(key) || isPlaceholder(node)) continue;
    node.dataset.approval ? retireCard(node) : node.remove();
  }
  let here = old.firstChild;
  for (const node of [...fresh.childNodes]) {
    while (isPlaceholder(here)) here = here.nextSibling;
    const twin = node.dataset?.key ? keyed.get(name(node)) : here && name(here) === name(node) ? here : null;
    if (!twin) {
      old.insertBefore(node, here);
      continue;
    }
    // Moving a node would reload its frame or drop its focus, so what stands before it gives way.
    const isPinned = twin.querySelector?.("iframe") || twin.contains(document.activeElement);
    while (isPinned && here && here !== twin && !here.dataset?.key) {
      here = here.nextSibling;
      here.previousSibling.remove();
    }
    if (twin === here) here = here.nextSibling;
    else old.insertBefore(twin, here);
    if (twin.nodeType !== Node.ELEMENT_NODE) {
      if (twin.nodeValue !== node.nodeValue) twin.nodeValue = node.nodeValue;
    } else if (!twin.dataset.view) {
      for (const key of new Set([...twin.getAttributeNames(), ...node.getAttributeNames()])) {
        if (key === "open" || twin.getAttribute(key) === node.getAttribute(key)) continue;
        node.hasAttribute(key) ? twin.setAttribute(key, node.getAttribute(key)) : twin.removeAttribute(key);
      }
      if (!twin.matches("textarea, [data-raw]")) patch(twin, node);
    }
  }
  while (here) {
    const next = here.nextSibling;
    if (!isPlaceholder(here)) here.remove();
    here = next;
  }
}

const TIME = new Intl.DateTimeFormat(undefined, {
  month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23",
});

function fill(root, html) {
  const fresh = Object.assign(document.createElement("template"), { innerHTML: html }).content;
  for (const time of fresh.querySelectorAll("time")) time.textContent = TIME.format(new Date(time.dateTime));
  patch(root, fresh);
  fillRawViews(root);
  updateButtonLocks();
}

function fillRawViews(root) {
  for (const view of root.querySelectorAll("[open] > [data-raw]")) if (view.textContent !== view.dataset.raw) view.textContent = view.dataset.raw;
}

addEventListener("toggle", ({ target }) => fillRawViews(target), true);

// The form has been accepted, and must not be sent again while the next page loads.
function leavePage(url) {
  clearDrafts(getDraftScope());
  document.body.inert = true;
  addEventListener("pageshow", () => location.reload()); // on return from the back/forward cache
  location.assign(url);
}

function mountPanel(element, props, watch, tell) {
  const root = document.createElement("div");
  root.className = "ml";
  element.after(root);
  element.hidden = true;
  root.tell = tell;
  const draw = () => {
    const panes = [root, ...root.querySelectorAll(".pane")];
    const following = panes.filter((pane) => pane.scrollHeight - pane.scrollTop - pane.clientHeight < 40);
    fill(root, props.value ?? "");
    for (const pane of following) {
      if (!pane.matches("#transcript .ml, [data-key=timeline], [data-key=traffic], [data-key=conversation]")) continue;
      const previousTop = pane.scrollTop;
      pane.scrollTop = pane.scrollHeight;
      if (pane.scrollTop !== previousTop) updateButtonLocks(pane);
    }
    const url = root.querySelector("[data-url]")?.dataset.url;
    if (url && url !== location.search) history.replaceState(history.state, "", location.pathname + url);
    if (root.querySelector("[data-go]")) leavePage(root.querySelector("[data-go]").href);
    root.querySelectorAll("[data-view]:empty").forEach(mountView);
    root.dispatchEvent(new Event("panel-drawn", { bubbles: true }));
  };
  root.addEventListener("keydown", ({ key, target }) => {
    if (key === "Enter" && target.matches("[data-pick]")) tell({ pick: target.dataset.pick });
  });
  root.addEventListener("click", async (event) => {
    const link = event.target.closest("a[href]");
    if (link && neighbour(link)) {
      event.preventDefault();
      return toast("Another port of this host would get your sign-in. Open it in a private window: " + link.href);
    }
    const target = event.target.closest("button, [data-pick]");
    if (link || !target || target.form || target.onclick) return;
    const { confirm: question, decision, theme } = target.dataset;
    if (theme !== undefined) return paint(localStorage.theme = document.body.classList.contains("dark") ? "light" : "dark");
    if (question && !confirm(question)) return;
    if (decision) await decide(target, target.closest("[data-approval]"));
    tell({ ...target.dataset });
    if (target.dataset.pick && innerWidth <= 900) root.querySelector(".inspector")?.scrollIntoView();
  });
  if (localStorage.theme) paint(localStorage.theme);
  watch("value", draw);
  draw();
}

function paint(theme) {
  document.body.classList.toggle("dark", theme === "dark");
}
