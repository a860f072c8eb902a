// What the user has typed and not sent. It lasts as long as the tab, through reloads too.

const storageKey = (key) => `agentflow.draft.${key}`;

export const readDraft = (key) => JSON.parse(sessionStorage.getItem(storageKey(key)));
export const writeDraft = (key, value) =>
  sessionStorage.setItem(storageKey(key), JSON.stringify(value));
export const deleteDraft = (key) => sessionStorage.removeItem(storageKey(key));

/** The drafts whose keys begin so, as pairs of the rest of the key and the value. */
export function draftsUnder(prefix) {
  const keys = Object.keys(sessionStorage).filter((key) => key.startsWith(storageKey(prefix)));
  return keys
    .map((key) => key.slice(storageKey(prefix).length))
    .map((rest) => [rest, readDraft(prefix + rest)]);
}

/** Give a field or a checkbox what it last held under this key, and store what it gets. */
export function withDraft(key, control) {
  const property = control.type === "checkbox" ? "checked" : "value";
  control[property] = readDraft(key) ?? control[property];
  control.addEventListener("input", () => writeDraft(key, control[property]));
  return control;
}
