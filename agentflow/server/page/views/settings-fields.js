// The settings that a run has, as fields with which to change them before it goes on.

import { budgetFields } from "../lib/budget.js";
import { field } from "../lib/controls.js";
import { h } from "../lib/dom.js";

/** `proposed` takes the place of some of the run's own values. */
export function settingsFields(settings, proposed) {
  const shown = { ...settings, ...proposed };
  const budget = budgetFields(null, shown);
  const text = (name, placeholder) =>
    h("input", { value: shown[name] || null, required: Boolean(shown[name]), placeholder });
  const boxes = {
    model: text("model", "default"),
    count: h("input", { type: "number", min: 1, value: settings.count, required: true }),
    setup: text("setup", settings.setup === false ? "none" : "detected"),
    check: text("check", settings.check === false ? "none" : "detected"),
  };
  const read = () => {
    const filled = Object.entries(boxes).filter(([, box]) => box.value.trim());
    const value = (box) => (box.type === "number" ? box.valueAsNumber : box.value.trim());
    return { ...Object.fromEntries(filled.map(([n, box]) => [n, value(box)])), ...budget.read() };
  };
  return {
    limits: [
      h("div.field-row", field("Model", boxes.model), field("Workers", boxes.count)),
      budget.element,
    ],
    commands: [field("Setup command", boxes.setup), field("Check command", boxes.check)],
    readChanges: () =>
      Object.fromEntries(Object.entries(read()).filter(([name, now]) => now !== settings[name])),
  };
}

export const moreSettings = (fields, open = false) =>
  h("details.more-settings", { open }, h("summary", "More settings"), h("div", fields));
