// The fields for a flow's or a team's inputs.

import { field } from "../lib/controls.js";
import { h } from "../lib/dom.js";
import { deleteDraft, withDraft } from "../lib/drafts.js";

const FORMS = {
  integer: "A whole number.",
  number: "A number.",
  list: 'JSON, like ["a", "b"].',
  object: 'JSON, like {"a": 1}.',
};

/** `read` gives the text as it was typed, since JavaScript would round a long number. */
export function inputFields({ path, inputs }) {
  const key = (name) => `start.input.${path}.${name}`;
  const fields = Object.entries(inputs).map(([name, spec]) => inputField(key(name), name, spec));
  return {
    elements: fields.map(({ element }) => element),
    // An empty field is left out, which keeps the default.
    read: () => Object.fromEntries(fields.map(({ read }) => read()).filter(([, v]) => v !== "")),
    forget: () => Object.keys(inputs).map(key).forEach(deleteDraft),
  };
}

function inputField(key, name, { type, default_text: usual, required, description }) {
  if (type === "boolean") {
    const box = withDraft(
      key,
      h("input", { type: "checkbox", name: key, checked: usual === "true" }),
    );
    return {
      element: h("label.inline.field", box, name, h("span.hint", description)),
      read: () => [name, box.checked],
    };
  }
  // An <input> would join the lines of a paste.
  const attributes = { name: key, rows: 1, required, placeholder: usual, spellcheck: "false" };
  const box = withDraft(key, h("textarea.line", attributes));
  const hint = [description, FORMS[type]].filter(Boolean).join(" ");
  return { element: field(name, box, hint), read: () => [name, box.value] };
}
