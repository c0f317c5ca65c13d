// The chat's message box. A message leaves the box at once, and returns unless the server accepts it.

const getComposer = () => document.querySelector(".composer");
const getOutboxKey = (form) => `outbox ${form.dataset.draft}`;
let unacknowledged = null; // { text, key, outboxKey, isRestored }

function setComposerText(form, text) {
  form.elements.message.value = text;
  saveDraft(form.dataset.draft, text);
}

function sendMessage(form) {
  const text = form.elements.message.value;
  if (!text.trim()) return;
  if (unacknowledged && !unacknowledged.isRestored) return toast("Your last message is still being sent.");
  // The server may have received a restored message, so a repeat has the same idempotency key.
  const key = unacknowledged?.text === text ? unacknowledged.key : crypto.getRandomValues(new Uint32Array(4)).join("-");
  unacknowledged = { text, key, outboxKey: getOutboxKey(form), isRestored: false };
  saveDraft(unacknowledged.outboxKey, unacknowledged);
  setComposerText(form, "");
  form.closest(".ml").tell({ message: text, key, session: form.dataset.session });
}

function restoreMessage() {
  const form = getComposer();
  if (!form || !unacknowledged || unacknowledged.isRestored) return;
  unacknowledged.isRestored = true;
  saveDraft(unacknowledged.outboxKey, unacknowledged);
  setComposerText(form, [unacknowledged.text, form.elements.message.value].filter(Boolean).join("\n"));
}

function updateComposer(form) {
  const field = form.elements.message;
  if (!form.onsubmit) {
    form.onsubmit = (event) => (event.preventDefault(), sendMessage(form));
    field.onkeydown = (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      sendMessage(form);
    };
    restoreDrafts();
    unacknowledged = drafts.get(getOutboxKey(form)) ?? null;
    restoreMessage();
    field.focus();
  }
  if (!unacknowledged || form.dataset.answered !== unacknowledged.key) return;
  const { text, outboxKey, isRestored } = unacknowledged;
  if (!("accepted" in form.dataset)) restoreMessage();
  else if (isRestored && `${field.value}\n`.startsWith(`${text}\n`)) field.value = field.value.slice(text.length + 1);
  saveDraft(outboxKey, "");
  saveDraft(outboxKey.replace("outbox ", ""), ""); // a new chat's draft moves to its session's key
  setComposerText(form, field.value);
  unacknowledged = null;
}

addEventListener("panel-drawn", ({ target }) => target.querySelectorAll(".composer").forEach(updateComposer));
addEventListener("request-failed", restoreMessage);
