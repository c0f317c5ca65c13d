// Buttons that decide something act once, and only on what the user has had time to see.

const DECISION_BUTTONS = "[data-decision], .offer button";
const LOCK_MS = 1000; // after a button appears or moves
const PLACEHOLDER_MS = 3000; // the least time for which a decided card keeps its space
const buttonLocks = new WeakMap(); // { position, until } by button

// Scrolling by the user does not change this position.
function getLayoutPosition(element) {
  let { x, y } = element.getBoundingClientRect();
  for (let parent = element.parentElement; parent; parent = parent.parentElement) {
    x += parent.scrollLeft;
    y += parent.scrollTop;
  }
  return { x, y };
}

function updateButtonLocks(scrolledPane) {
  for (const button of document.querySelectorAll(DECISION_BUTTONS)) {
    const position = getLayoutPosition(button);
    let lock = buttonLocks.get(button);
    const hasMoved = !lock || Math.hypot(position.x - lock.position.x, position.y - lock.position.y) > 4;
    if (hasMoved || scrolledPane?.contains(button)) buttonLocks.set(button, (lock = { position, until: performance.now() + LOCK_MS }));
    const isLocked = performance.now() < lock.until || Boolean(button.closest("[data-approval]")?.isDeciding);
    if (button.ariaDisabled !== String(isLocked)) button.ariaDisabled = isLocked;
  }
}

// The next card must not move under the pointer, so a placeholder takes the space of this one.
function replaceWithPlaceholder(card, text) {
  const placeholder = Object.assign(document.createElement("section"), { className: "card decided", role: "status", textContent: text });
  placeholder.style.height = card.getBoundingClientRect().height + "px";
  placeholder.dataset.key = "decided-" + card.dataset.approval;
  placeholder.expiresAt = performance.now() + PLACEHOLDER_MS;
  card.replaceWith(placeholder);
}

function removePlaceholders() {
  if (document.querySelector(":is(.approval, .decided):hover")) return;
  for (const placeholder of document.querySelectorAll(".decided")) if (performance.now() > placeholder.expiresAt) placeholder.remove();
}

// Called when the server no longer lists `card`.
function retireCard(card) {
  if (card.isDeciding || card.parentElement.querySelector(".approval:hover")) replaceWithPlaceholder(card, card.outcome ?? "This call no longer waits.");
  else card.remove();
}

async function decide(button, card) {
  const { decision, scope } = button.dataset;
  const note = card.querySelector("input")?.value ?? "";
  card.isDeciding = true;
  updateButtonLocks();
  try {
    await act("decide/" + card.dataset.approval, { decision, scope, note, step_ended: "stepEnded" in card.dataset });
    card.outcome = `You chose “${button.textContent}” for ${card.dataset.call}.`;
    document.querySelectorAll(`[data-key="decided-${card.dataset.approval}"]`).forEach((placeholder) => (placeholder.textContent = card.outcome));
    saveDraft(card.dataset.approval, "");
  } catch (error) {
    card.isDeciding = false;
    toast(error.message);
  }
}

function isClickRefused({ target, detail: clickCount }) {
  const button = target.closest?.("button");
  if (!button) return false;
  // Only navigation is meant to be clicked in quick succession.
  if (clickCount > 1) return !button.closest(".transport, .pager, .chips, [data-at]");
  if (!button.matches(DECISION_BUTTONS)) return false;
  if (button.closest("[data-approval]")?.isDeciding) return true;
  updateButtonLocks();
  if (!clickCount || button.ariaDisabled !== "true") return false; // a key acts on the focused button
  toast("That button had just moved, so nothing was decided. Check it, and click again.");
  return true;
}

addEventListener("click", (event) => {
  if (!isClickRefused(event)) return;
  event.preventDefault();
  event.stopImmediatePropagation();
}, true);
setInterval(() => (removePlaceholders(), updateButtonLocks()), 100);
