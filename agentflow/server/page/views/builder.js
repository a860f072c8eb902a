// Builds agentflow.yaml from the catalogue's roles and tools, or from a sentence.

import {
  actionButton,
  actionForm,
  dialog,
  empty,
  field,
  iconButton,
  problem,
  toast,
} from "../lib/controls.js";
import { disclosure, h, setChildren } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { codeBlock } from "../text/highlight.js";

const PREVIEW_MILLISECONDS = 250;
// A generated team replaces these, and the file's other settings stay.
const TEAM_KEYS = [
  "name",
  "description",
  "examples",
  "supervisor",
  "agent",
  "review",
  "agents",
  "guardrails",
];
const SPECIAL_ROLES = { agent: "Takes tasks that name no role", review: "Reviews each change" };

export async function builderView(api) {
  const [catalogue, file] = await Promise.all([api.get("/catalogue"), api.get("/team")]);
  return new Builder(api, catalogue, file).element;
}

class Builder {
  #editor = h("div.editor");
  #preview = h("div.preview-text");
  #api;
  #catalogue;
  #exists;
  #settings; // All but the roles.
  #roles; // Each is {name, role}.
  #duties; // One of #roles for each duty. The role, unlike its name, survives a rename.
  #timer;

  constructor(api, catalogue, file) {
    [this.#api, this.#catalogue, this.#exists] = [api, catalogue, file.text != null];
    const sentence = h("input", {
      required: true,
      "aria-label": "Describe the team",
      placeholder: "A team that fixes security bugs and reviews each fix",
    });
    const save = actionButton("button.primary", "Save", () => this.#save());
    this.element = h(
      "div.builder",
      h("h1", "Team builder"),
      h("p.lead", "Pick roles and tools, or describe the team. Nothing is written until you save."),
      h(
        "div.builder-columns",
        h(
          "div",
          actionForm(
            "form.generate",
            () => this.#generate(sentence.value),
            sentence,
            h("button", "Generate"),
          ),
          this.#editor,
        ),
        h(
          "section.panel.preview",
          { "aria-label": "Preview" },
          h("header", h("h2.mono", "agentflow.yaml"), save),
          this.#preview,
        ),
      ),
    );
    this.#load(file.team ?? {});
  }

  #load({ agents, ...settings }) {
    this.#settings = settings;
    this.#roles = Object.entries(agents ?? {}).map(([name, role]) => ({ name, role: role ?? {} }));
    this.#duties = {};
    for (const duty in SPECIAL_ROLES) {
      this.#duties[duty] = this.#roles.find(({ name }) => name === settings[duty]);
      if (this.#duties[duty]) delete settings[duty];
    }
    this.#draw();
  }

  async #generate(description) {
    const { team } = await this.#api.send("/team/design", { description });
    const kept = Object.entries(this.#settings).filter(([key]) => !TEAM_KEYS.includes(key));
    this.#load({ ...team, ...Object.fromEntries(kept) });
  }

  async #text() {
    const names = this.#roles.map(({ name }) => name);
    const twice = names.find((name, at) => names.indexOf(name) !== at);
    if (twice != null) throw new Error(`Two roles are named "${twice}". Rename one.`);
    const duties = Object.entries(this.#duties).filter(([, one]) => this.#roles.includes(one));
    const team = {
      ...this.#settings,
      ...Object.fromEntries(duties.map(([duty, { name }]) => [duty, name])),
      agents: Object.fromEntries(this.#roles.map(({ name, role }) => [name, role])),
    };
    return (await this.#api.send("/team/preview", { team })).text;
  }

  #previewSoon() {
    clearTimeout(this.#timer);
    const timer = setTimeout(async () => {
      const view = this.#roles.length
        ? await this.#text().then(
            (text) => codeBlock(text, "yaml"),
            (error) => problem(error.message),
          )
        : empty("Add a role to see the file.");
      if (timer === this.#timer) setChildren(this.#preview, view);
    }, PREVIEW_MILLISECONDS);
    this.#timer = timer;
  }

  async #save() {
    const text = await this.#text();
    const write = async () => {
      toast((await this.#api.send("/team", { text, overwrite: this.#exists }, { method: "PUT" })).message);
      this.#exists = true;
    };
    if (!this.#exists) return write();
    const body = h(
      "p",
      "The file will hold exactly what the preview shows. Its comments are not kept.",
    );
    dialog({ title: "Replace agentflow.yaml?", body, verb: "Replace", work: write });
  }

  #draw() {
    const offers = this.#catalogue.roles.map(({ name, template, description, prompt, tools }) => {
      const onclick = () =>
        this.#add(name, { description, prompt, ...(tools && { tools: [...tools] }) });
      return h(
        "button.offer",
        { onclick, title: description },
        icon("plus"),
        name,
        h("span.muted", template),
      );
    });
    setChildren(
      this.#editor,
      h(
        "div.pair",
        field("Team name", this.#bound("input", this.#settings, "name")),
        field("What it is for", this.#bound("input", this.#settings, "description")),
      ),
      h("div.section-head", h("h2", "Roles"), h("span.muted", "Add one from the catalogue")),
      h(
        "div.offers",
        offers,
        h("button.offer", { onclick: () => this.#add("role", {}) }, icon("plus"), "A blank role"),
      ),
      this.#roles.map((one) => this.#card(one)),
    );
    this.#previewSoon();
  }

  #add(wanted, role) {
    let name = wanted;
    for (let number = 2; this.#roles.some((one) => one.name === name); number += 1)
      name = `${wanted}-${number}`;
    this.#roles.push({ name, role });
    this.#draw();
    [...this.#editor.querySelectorAll(".role")].at(-1).querySelector("input").focus();
  }

  #remove(one) {
    this.#roles.splice(this.#roles.indexOf(one), 1);
    this.#draw();
    this.#editor.querySelector(".offer").focus();
  }

  #card(one) {
    const { role } = one;
    const duties = Object.entries(SPECIAL_ROLES).map(([duty, label]) => {
      const onchange = ({ target }) => {
        for (const box of this.#editor.querySelectorAll(`[name=${duty}]`))
          box.checked &&= box === target;
        this.#duties[duty] = target.checked && one;
        this.#previewSoon();
      };
      return h(
        "label.inline",
        h("input", { type: "checkbox", name: duty, checked: this.#duties[duty] === one, onchange }),
        label,
      );
    });
    return h(
      "fieldset.panel.role",
      { "aria-label": `Role ${one.name}` },
      h(
        "div.pair",
        field("Name", this.#bound("input", one, "name")),
        field("Description", this.#bound("input", role, "description")),
      ),
      field("Prompt", this.#bound("textarea", role, "prompt")),
      disclosure("details", "Tools", () => this.#toolPicker(role), Boolean(role.tools)),
      h(
        "div.duties",
        duties,
        iconButton("close", "Remove this role", () => this.#remove(one)),
      ),
    );
  }

  /** With no list, a role may call every tool. */
  #toolPicker(role) {
    const described = new Map([
      ...(role.tools ?? []).map((name) => [name, ""]),
      ...this.#catalogue.tools.map((tool) => [tool.name, tool.description]),
    ]);
    const boxes = [...described.keys()].map((value) =>
      h("input", { type: "checkbox", value, checked: role.tools?.includes(value) ?? true }),
    );
    const all = h("input", { type: "checkbox", checked: !role.tools });
    const onchange = ({ target }) => {
      if (target === all) for (const box of boxes) box.checked = all.checked;
      else all.checked = false;
      role.tools = all.checked
        ? undefined
        : boxes.filter((box) => box.checked).map((box) => box.value);
      this.#previewSoon();
    };
    const toggles = boxes.map((box) =>
      h("label.toggle", { title: described.get(box.value) }, box, box.value),
    );
    return h("div.toggles", { onchange }, h("label.toggle", all, "all tools"), toggles);
  }

  #bound(tag, owner, key) {
    const oninput = () => {
      owner[key] = control.value;
      this.#previewSoon();
    };
    const control = h(tag, { oninput });
    control.value = owner[key] ?? "";
    return control;
  }
}
