// Edits the team in agentflow.yaml. The server joins the edits with the file as it is by then.

import { actionButton, dialog, empty, field, iconButton, problem, toast } from "../lib/controls.js";
import { explain } from "../lib/cures.js";
import { h, redraw, setChildren } from "../lib/dom.js";
import { deleteDraft, readDraft, writeDraft } from "../lib/drafts.js";
import { count } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { codeBlock } from "../text/highlight.js";
import { generateForm } from "./generate.js";
import { keepingFocus, recheck } from "./recheck.js";
import { DUTIES, boundControl, roleCard } from "./role-card.js";

const PREVIEW_MILLISECONDS = 250;
const DRAFT = "builder.edit";

const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);

export async function builderView(api) {
  const builder = new Builder(api, await api.get("/catalogue"));
  await builder.refresh();
  return builder.element;
}

class Builder {
  #editor = h("div.editor", { oninput: () => this.#changed() });
  #notices = h("div.notices");
  #preview = h("div.preview-text");
  #unreadable = h("div");
  #discard = actionButton("button.quiet", "Discard edits", () => this.#discardEdits());
  #columns;
  #api;
  #catalogue;
  #edit = readDraft(DRAFT) ?? {}; // {before, after, keep}, once the file has been read.
  #asked = 0; // An answer counts only if nothing has been edited or asked since.
  #hasFault = false;
  #isRefused = false;
  #timer;

  constructor(api, catalogue) {
    [this.#api, this.#catalogue] = [api, catalogue];
    const save = actionButton("button.primary", "Save", () => this.#save());
    this.#columns = h(
      "div.builder-columns",
      h(
        "div",
        generateForm(api, (team) => this.#addDrafted(team)),
        this.#editor,
      ),
      h(
        "section.panel.preview",
        { "aria-label": "Preview" },
        h("header", h("h2.mono", "agentflow.yaml"), h("div.buttons", this.#discard, save)),
        this.#notices,
        this.#preview,
      ),
    );
    this.element = h(
      "div.builder",
      h("h1", "Team builder"),
      h("p.lead", "Pick roles and tools, or describe the team. Save changes only what you edit."),
      this.#unreadable,
      this.#columns,
    );
    if (this.#edit.after) this.#draw();
    recheck(
      this.element,
      () => this.#hasFault,
      () => this.refresh(),
    );
  }

  get #team() {
    return this.#edit.after;
  }

  async refresh() {
    const asked = ++this.#asked;
    const answer = await this.#api.send("/team/edit", this.#edit).catch((error) => ({ error }));
    if (asked !== this.#asked) return;
    const { error, saved, team, conflicts } = answer;
    this.#hasFault = Boolean(error || answer.problem || conflicts.length);
    this.#isRefused &&= this.#hasFault;
    if (!error && !conflicts.length && !same(saved, this.#edit.before)) this.#load(saved, team);
    this.#show(answer);
  }

  #show({ error, conflicts = [], problem: fault, text, defaults }) {
    const inFile = error?.status === 400;
    const unreadable = !inFile
      ? error?.message
      : `${error.message}\nMend the file in an editor. Until then, nothing can be saved.`;
    this.#columns.hidden = !this.#team;
    redraw(this.#unreadable, [unreadable, !this.#team], () => !this.#team && problem(unreadable));
    const words = this.#team && (unreadable || (fault && explain(fault)));
    redraw(this.#notices, [words, conflicts, defaults, this.#isRefused], () => [
      this.#isRefused && h("strong", { role: "alert" }, "Nothing was saved."),
      conflicts.map((conflict) => this.#conflict(conflict)),
      words && problem(words),
      defaults && defaultRoles(defaults),
    ]);
    redraw(this.#preview, text ?? null, () =>
      text === "" ? empty("Add a role to see the file.") : text && codeBlock(text, "yaml"),
    );
  }

  #load(before, after) {
    this.#edit = { before, after: structuredClone(after), keep: {} };
    this.#store();
    keepingFocus(this.#editor, () => this.#draw());
  }

  #store() {
    this.#discard.hidden = same(this.#edit.before, this.#team);
    if (this.#discard.hidden) deleteDraft(DRAFT);
    else writeDraft(DRAFT, this.#edit);
  }

  #changed() {
    this.#asked += 1;
    this.#store();
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.refresh(), PREVIEW_MILLISECONDS);
  }

  async #save() {
    // An edit that is made meanwhile would be lost when the saved team is drawn.
    this.#editor.inert = true;
    try {
      const { message, team } = await this.#api.send("/team", this.#edit, "PATCH");
      this.#load(team, team);
      toast(message);
    } catch (error) {
      // The preview says why, and stops saying so once that is fixed.
      this.#isRefused = true;
      setChildren(document.querySelector(".toasts")); // It may still say "Saved".
      await this.refresh();
      if (this.#hasFault) return;
      throw error;
    } finally {
      this.#editor.inert = false;
    }
    await this.refresh();
  }

  #discardEdits() {
    const work = () => {
      this.#load(this.#edit.before, this.#edit.before);
      return this.refresh();
    };
    const body = h("p", "The builder will show agentflow.yaml as it is saved.");
    dialog({ title: "Discard your edits?", body, verb: "Discard", work });
  }

  #conflict({ id, what, mine, file }) {
    const version = (side, title, text) => {
      const choose = async () => {
        this.#edit.keep[id] = side;
        this.#store();
        await this.refresh();
        (this.#notices.querySelector("button") ?? this.#discard.nextSibling).focus();
      };
      return h(
        "div.version",
        h("pre", { tabindex: 0 }, text || h("span.muted", "Removed")),
        actionButton("button", title, choose),
      );
    };
    return h(
      "div.conflict",
      { role: "group", "aria-label": what },
      problem(`${what} has also changed in the file. Choose which version to keep.`),
      version("mine", "Keep mine", mine),
      version("file", "Keep the file's", file),
    );
  }

  #draw() {
    const team = this.#team;
    const offer = (role, ...label) => {
      const onclick = () => {
        this.#addRole(role);
        this.#redraw(".role:last-of-type input");
      };
      return h("button.offer", { onclick, title: role.description }, icon("plus"), label);
    };
    const addExample = () => {
      const index = team.examples.push("") - 1;
      this.#redraw(`[name="/${index}"]`);
    };
    setChildren(
      this.#editor,
      h(
        "div.pair",
        field("Team name", boundControl("input", team, "name")),
        field("What it is for", boundControl("textarea.line", team, "description")),
      ),
      h("div.section-head", h("h2", "Roles"), h("span.muted", "Add one from the catalogue")),
      h(
        "div.offers",
        this.#catalogue.roles.map((role) => offer(role, role.name, h("span.muted", role.template))),
        offer({ name: "role" }, "A blank role"),
      ),
      team.roles.map((role) =>
        roleCard(team, role, this.#catalogue.tools, () => this.#removeRole(role)),
      ),
      h("div.section-head", h("h2", "Supervisor")),
      field("How it should plan", boundControl("textarea", team, "supervisor_prompt")),
      h("div.section-head", h("h2", "Examples"), h("span.muted", "Tasks that New run offers")),
      team.examples.map((_, index) => this.#example(index)),
      h("div.offers", h("button.offer", { onclick: addExample }, icon("plus"), "An example")),
      team.guardrails.length > 0 && [
        h("div.section-head", h("h2", "Guardrails")),
        h(
          "ul.panel.guardrails",
          team.guardrails.map((rule) => this.#guardrail(rule)),
        ),
      ],
    );
  }

  #example(index) {
    const { examples } = this.#team;
    const remove = () => {
      examples.splice(index, 1);
      this.#redraw(".example-field button", '[name="/supervisor_prompt"]');
    };
    const box = boundControl("textarea.line", examples, index);
    box.setAttribute("aria-label", `Example ${index + 1}`);
    return h("div.example-field", box, iconButton("close", "Remove this example", remove));
  }

  #guardrail(rule) {
    const remove = () => {
      this.#team.guardrails = this.#team.guardrails.filter((one) => one !== rule);
      this.#redraw(".guardrails button", ".offer");
    };
    return h(
      "li",
      h("span", h("q", rule.excuse), " ", h("span.muted", rule.rebuttal)),
      iconButton("close", "Remove this guardrail", remove),
    );
  }

  /** After an edit that adds or removes controls. The first selector that matches gets the focus. */
  #redraw(...selectors) {
    this.#draw();
    this.#changed();
    selectors
      .map((one) => this.#editor.querySelector(one))
      .find(Boolean)
      ?.focus();
  }

  /** It returns the new role's id. */
  #addRole({ name: wanted, description = "", prompt = "", tools = null }) {
    const { roles } = this.#team;
    let name = wanted;
    for (let number = 2; roles.some((one) => one.name === name); number += 1)
      name = `${wanted}-${number}`;
    const id = `+${crypto.randomUUID()}`;
    const shown = { kind: "builtin", needs_trust: false, other: {} };
    roles.push({ id, name, description, prompt, tools, ...shown });
    return id;
  }

  #removeRole(role) {
    const team = this.#team;
    team.roles = team.roles.filter((one) => one !== role);
    for (const duty in DUTIES) if (team[duty] === role.id) team[duty] = null;
    this.#redraw(".offer");
  }

  /** A drafted team adds to what there is, and replaces nothing. */
  #addDrafted(drafted) {
    const team = this.#team;
    const isFirst = team.roles.length === 0;
    const roles = drafted.roles.filter((role) => role.kind === "builtin");
    const ids = new Map(roles.map((role) => [role.id, this.#addRole(role)]));
    if (isFirst) for (const duty in DUTIES) team[duty] ??= ids.get(drafted[duty]) ?? null;
    for (const key of ["name", "description", "examples", "supervisor_prompt"])
      if (!team[key].length) team[key] = drafted[key];
    const isNew = (rule) => !team.guardrails.some((one) => same(one, rule));
    team.guardrails.push(...drafted.guardrails.filter(isNew));
    keepingFocus(this.#editor, () => this.#redraw());
    const kept = isFirst ? "" : " beside those that you had";
    return `Added ${count(roles.length, "role")}${kept}.`;
  }
}

function defaultRoles(roles) {
  const described = roles.map(({ name, kind, tools }, index) => {
    const who = name === "builtin" ? "the built-in worker" : h("strong", name);
    const allowed = tools ? `only these tools: ${tools.join(", ")}` : "every tool, bash included";
    const limits = kind === "builtin" && `, with ${tools?.length === 0 ? "no tools" : allowed}`;
    return [index > 0 && "; and also to ", who, limits];
  });
  const helpers =
    roles.every(({ name }) => name === "builtin") &&
    ` A role that only reads is a helper, and gets such tasks only if you tick “${DUTIES.agent}”.`;
  return h("p.default-role", "A task that names no role goes to ", described, ".", helpers);
}
