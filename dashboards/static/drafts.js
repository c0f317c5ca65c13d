// Keeps typed text until the server has accepted it: across redraws, reloads and signing in again.

const DRAFT_FIELDS = '.page textarea:not([rows="1"]), .composer textarea, [data-approval] input';
const drafts = new Map(JSON.parse(sessionStorage.drafts ?? "[]"));
const restoredFields = new WeakSet();

function getDraftScope() {
  const query = new URLSearchParams(location.search);
  return `${location.pathname}?${(query.get("id") ?? "").slice(0, 8)} `;
}

function getDraftKey(field) {
  const owner = field.closest("[data-approval], [data-draft]")?.dataset;
  if (owner) return owner.approval ?? owner.draft;
  return getDraftScope() + (field.closest(".block").id || field.closest("label").textContent.trim());
}

function saveDraft(key, value) {
  value ? drafts.set(key, value) : drafts.delete(key);
  try {
    sessionStorage.drafts = JSON.stringify([...drafts]);
  } catch {
    sessionStorage.removeItem("drafts"); // over the quota: an older version must not be restored
  }
}

function clearDrafts(prefix) {
  for (const key of [...drafts.keys()]) if (key.startsWith(prefix)) saveDraft(key, "");
}

function setFieldValue(field, value) {
  field.value = value;
  field.dispatchEvent(new Event("input", { bubbles: true })); // Gradio reads the value on this event
}

function restoreDrafts() {
  for (const field of document.querySelectorAll(DRAFT_FIELDS)) {
    if (restoredFields.has(field)) continue;
    restoredFields.add(field);
    const draft = drafts.get(getDraftKey(field));
    if (draft && draft !== field.value) setFieldValue(field, draft);
  }
}

// Generated text replaces a field's content only if the user has not typed there, or agrees.
function offerReplacement(offer) {
  const field = document.querySelector(`#${offer.dataset.target} textarea`);
  const replace = () => {
    saveDraft(getDraftKey(field), "");
    setFieldValue(field, offer.dataset.replacement);
    offer.remove();
  };
  offer.querySelector("button").onclick = replace;
  if (drafts.get(getDraftKey(field))?.trim() && field.value !== offer.dataset.replacement) offer.hidden = false;
  else replace();
}

addEventListener("input", ({ target, isTrusted }) => {
  if (isTrusted && target.matches(DRAFT_FIELDS)) saveDraft(getDraftKey(target), target.value);
}, true);
addEventListener("submit", ({ target }) => target.matches("[action='/ui/signout']") && clearDrafts(""));
addEventListener("panel-drawn", ({ target }) => target.querySelectorAll("[data-replacement]").forEach(offerReplacement));
setInterval(restoreDrafts, 200); // Gradio mounts fields late, and has no event for it
