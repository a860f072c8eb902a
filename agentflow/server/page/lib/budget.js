// The fields for a run's limits.

import { field } from "./controls.js";
import { h } from "./dom.js";
import { withDraft } from "./drafts.js";

const LIMITS = {
  max_cost: { label: "Cost limit, in $", min: 0.000001, step: "any" },
  max_tokens: { label: "Token limit", min: 1 },
  timeout: { label: "Time limit, in minutes", min: 0, step: "any" },
};

/** A limit that is `current` can be changed but not removed. With a null key, no draft is kept. */
export function budgetFields(draftKey, current = {}) {
  const fields = Object.entries(LIMITS).map(([name, { label, ...range }]) => {
    const value = current[name];
    const box = h("input", { type: "number", value, required: value != null, ...range });
    return { name, box: draftKey ? withDraft(`${draftKey}.${name}`, box) : box, label };
  });
  return {
    element: h(
      "div.field-row",
      fields.map(({ label, box }) => field(label, box)),
    ),
    read: () =>
      Object.fromEntries(
        fields.filter(({ box }) => box.value).map(({ name, box }) => [name, box.valueAsNumber]),
      ),
  };
}
