// One role in the team builder.

import { field, iconButton } from "../lib/controls.js";
import { disclosure, h } from "../lib/dom.js";

export const DUTIES = { agent: "Takes tasks that name no role", review: "Reviews each change" };

/** A control that edits `owner[key]`. Its form hears of that through the `input` event. */
export function boundControl(selector, owner, key) {
  const oninput = () => (owner[key] = control.value);
  const rows = selector === "textarea.line" && 1;
  const control = h(selector, { name: `${owner.id ?? ""}/${key}`, rows, oninput });
  control.value = owner[key];
  return control;
}

export function roleCard(team, role, tools, remove) {
  const others = Object.keys(role.other).join(", ");
  const note = role.needs_trust
    ? "This role runs a program that needs your trust, so change it in an editor."
    : others && `The file also sets: ${others}.`;
  const fixed = { disabled: role.needs_trust };
  return h(
    "fieldset.panel.role",
    { "aria-label": `Role ${role.name}` },
    h(
      "fieldset.role-fields",
      fixed,
      h(
        "div.pair",
        field("Name", boundControl("input", role, "name")),
        field("Description", boundControl("textarea.line", role, "description")),
      ),
      field("Prompt", boundControl("textarea", role, "prompt")),
      role.kind === "builtin" &&
        disclosure("details", "Tools", () => toolPicker(role, tools), Boolean(role.tools)),
    ),
    note && h("p.hint", note),
    h(
      "div.duties",
      Object.keys(DUTIES).map((duty) => dutyBox(team, role, duty)),
      !role.needs_trust && iconButton("close", "Remove this role", remove),
    ),
  );
}

function dutyBox(team, role, duty) {
  const oninput = () => {
    for (const other of document.getElementsByName(duty)) other.checked &&= other === box;
    team[duty] = box.checked ? role.id : null;
  };
  const checked = team[duty] === role.id;
  const box = h("input", { type: "checkbox", name: duty, value: role.id, checked, oninput });
  return h("label.inline", box, DUTIES[duty]);
}

/** With no list, a role may call every tool. */
function toolPicker(role, tools) {
  const described = new Map([
    ...(role.tools ?? []).map((name) => [name, ""]),
    ...tools.map((tool) => [tool.name, tool.description]),
  ]);
  const checkbox = (value, checked) =>
    h("input", { type: "checkbox", name: `${role.id}/tools`, value, checked });
  const boxes = [...described.keys()].map((name) =>
    checkbox(name, role.tools?.includes(name) ?? true),
  );
  const all = checkbox("", !role.tools);
  const oninput = ({ target }) => {
    if (target === all) for (const box of boxes) box.checked = all.checked;
    else all.checked = false;
    role.tools = all.checked ? null : boxes.filter((box) => box.checked).map((box) => box.value);
  };
  const toggles = boxes.map((box) =>
    h("label.toggle", { title: described.get(box.value) }, box, box.value),
  );
  return h("div.toggles", { oninput }, h("label.toggle", all, "all tools"), toggles);
}
