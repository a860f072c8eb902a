// Starts a run of one of the repository's teams or flows.

import { budgetFields } from "../lib/budget.js";
import { actionForm, problem } from "../lib/controls.js";
import { explain } from "../lib/cures.js";
import { h, redraw, setChildren } from "../lib/dom.js";
import { deleteDraft, readDraft, withDraft, writeDraft } from "../lib/drafts.js";
import { headline } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { go, link } from "../lib/route.js";
import { inputFields } from "./flow-inputs.js";
import { keepingFocus, recheck } from "./recheck.js";

export async function startView(api) {
  return new StartForm(api, await api.get("/project")).element;
}

/** The task and the options are made once, so that they stay whichever team is picked. */
class StartForm {
  #task = withDraft(
    "start.task",
    h("textarea", {
      name: "task",
      rows: 4,
      required: true,
      autofocus: true,
      "aria-label": "Task",
      placeholder: "Describe a feature, a fix or a refactoring…",
    }),
  );
  #count = withDraft(
    "start.count",
    h("input", { type: "number", min: 1, max: 256, placeholder: "default" }),
  );
  #review = withDraft("start.review", h("input", { type: "checkbox" }));
  #model = h("select", { oninput: () => writeDraft("start.model", this.#model.value) });
  #budget = budgetFields("start.budget");
  #start = h("button.primary", icon("play"), "Start run");
  #problems = h("div");
  #subject = h("div.request-fields");
  #examples = h("div.examples");
  #options = h("div.options", { role: "radiogroup", "aria-label": "Team or flow" });
  #roster = h("div.roster");
  #form;
  #api;
  #project;
  #inputs;

  constructor(api, project) {
    [this.#api, this.#project] = [api, project];
    const limits = h("details.limits", h("summary", "Budget"), this.#budget.element);
    limits.open = [...limits.querySelectorAll("input")].some((input) => input.value);
    const foot = h(
      "div.composer-foot",
      h("label.inline", "Workers", this.#count),
      h("label.inline", this.#review, "Approve the plan first"),
      h("label.inline.model", "Model", this.#model),
      this.#start,
    );
    const composer = h("div.panel.composer", this.#subject, limits, foot);
    this.#form = actionForm("form", () => this.#submit(), this.#problems, composer);
    this.element = h(
      "div.start",
      h("h1", "What should the team do?"),
      h(
        "p.lead",
        "Workers start from the last commit of ",
        h("strong", project.name),
        ". You get one tested branch.",
      ),
      this.#form,
      this.#examples,
      h(
        "div.section-head",
        h("h2", "Teams and flows"),
        h("a", { href: link({ view: "team" }) }, "Build a team"),
      ),
      this.#options,
      this.#roster,
    );
    this.#draw();
    const hasFault = () => this.#project.problem || this.#teams.some(({ error }) => error);
    recheck(this.element, hasFault, () => this.#refresh());
  }

  /** A picked team that has gone stays, since the default one may have more tools. */
  get #teams() {
    const { teams } = this.#project;
    const picked = readDraft("start.team");
    return teams.some(({ path }) => path === picked) ? teams : [...teams, missingTeam(picked)];
  }

  get #team() {
    return this.#teams.find(({ path }) => path === readDraft("start.team"));
  }

  async #refresh() {
    const project = await this.#api.get("/project").catch(() => this.#project);
    if (JSON.stringify(project) === JSON.stringify(this.#project)) return this.#drawRoster();
    this.#project = project;
    keepingFocus(this.element, () => this.#draw());
  }

  #draw() {
    const { model, models } = this.#project;
    const others = models.filter((name) => name !== model);
    setChildren(
      this.#model,
      h("option", { value: "" }, "default"),
      others.map((name) => h("option", name)),
    );
    this.#model.value = readDraft("start.model") ?? "";
    this.#model.selectedIndex = Math.max(this.#model.selectedIndex, 0);
    setChildren(
      this.#options,
      this.#teams.map((team) => this.#option(team)),
    );
    this.#drawTeam();
  }

  #option(team) {
    const onchange = () => {
      writeDraft("start.team", team.path);
      this.#drawTeam();
    };
    const checked = team.path === this.#team.path;
    const words =
      team.description || team.path || "The supervisor plans, and workers share the work.";
    return h(
      "label.option",
      h("input", { type: "radio", name: "team", value: team.path ?? "", checked, onchange }),
      h("strong", team.name),
      team.error
        ? h("span.badge", { "data-state": "failed" }, icon("waiting"), "error")
        : h("span.chip", team.kind),
      h("span.muted", team.error ? headline(this.#local(team.error_details.error)) : words),
    );
  }

  #drawTeam() {
    const team = this.#team;
    const faults = [this.#project.problem_details, team.error_details].filter(Boolean);
    const texts = [...new Set(faults.map((fault) => this.#local(explain(fault))))];
    redraw(this.#problems, texts, () => texts.map(problem));
    setChildren(this.#form.querySelector(".outcome"));
    this.#start.disabled = Boolean(team.error);
    this.#model.options[0].textContent = team.path
      ? "the team's default"
      : `default: ${this.#project.model ?? "none"}`;
    this.#inputs = inputFields(team);
    const flow = team.kind === "flow";
    const goal = h("p.flow-goal", h("strong", team.name), team.description);
    setChildren(this.#subject, flow ? goal : this.#task, this.#inputs.elements);
    setChildren(this.#examples, !flow && team.examples.map((text) => this.#example(text)));
    this.#drawRoster();
  }

  /** Paths from the repository's top folder are easier to read. */
  #local(text) {
    return text.replaceAll(`${this.#project.folder}/`, "");
  }

  #example(text) {
    const onclick = () => {
      this.#task.focus();
      this.#task.select();
      document.execCommand("insertText", false, text); // Only this way can it be undone.
    };
    return h("button.example", { type: "button", onclick }, text);
  }

  async #drawRoster() {
    const { path } = this.#team;
    const query = path ? `?${new URLSearchParams({ path })}` : "";
    // The form says what is wrong with a team that does not load.
    const graph = await this.#api.get(`/graph${query}`).catch(() => null);
    if (path !== this.#team.path) return;
    redraw(this.#roster, graph, () => graph && roster(graph));
    // A new run cannot turn off a review that the settings ask for.
    const isFixed = Boolean(graph?.review_plan);
    this.#review.checked = isFixed || Boolean(readDraft("start.review"));
    this.#review.disabled = isFixed;
    this.#review.parentElement.title = isFixed ? "The settings have review_plan: true." : "";
  }

  async #submit() {
    const { path, kind } = this.#team;
    const request = {
      ...(kind === "flow" ? { flow: path } : { team: path, task: this.#task.value }),
      inputs: this.#inputs.read(),
      count: this.#count.valueAsNumber || null,
      model: this.#model.value || null,
      review_plan: this.#review.checked,
      ask: true,
      ...this.#budget.read(),
    };
    const { run, error } = await this.#api.send("/runs", request).catch((error) => ({ error }));
    if (error) {
      // A fault of a file is shown above the form, where it goes away once it is fixed.
      await this.#refresh();
      const text = this.#local(error.message);
      if (this.#problems.textContent.includes(text)) return this.#problems.scrollIntoView();
      throw new Error(text);
    }
    if (kind !== "flow") deleteDraft("start.task");
    this.#inputs.forget();
    go({ run });
  }
}

function missingTeam(path) {
  const error = `${path} is gone, or is no longer a team or a flow.`;
  const details = { error, cure: "Bring it back, or pick another." };
  return {
    path,
    name: path,
    kind: "team",
    examples: [],
    inputs: {},
    error,
    error_details: details,
  };
}

function roster({ agents, tasks }) {
  const row = (name, text, chips) =>
    h(
      "li",
      h("strong", name),
      h("span.muted", text),
      h(
        "span.chips",
        chips.map((chip) => h("span.chip", chip)),
      ),
    );
  const section = (title, rows) =>
    rows.length > 0 && [h("div.section-head", h("h2", title)), h("ul.panel", rows)];
  const isCommand = (name) => agents.some((role) => role.name === name && role.kind === "command");
  const workers = ({ roles }) => roles.filter((name) => !isCommand(name));
  const taskRows = tasks.map((task) =>
    row(task.id, headline(task.goal), [
      ...task.needs.map((need) => `after ${need}`),
      ...workers(task).map((name) => `by ${name}`),
    ]),
  );
  const inUse = ({ name }) => !tasks.length || tasks.flatMap(workers).includes(name);
  const roleRows = agents.filter(inUse).map((role) => {
    const duty = role.default && h("em", " Takes tasks that name no role.");
    return row(role.name, [role.description, duty], role.tools);
  });
  return [section("Its tasks", taskRows), section("Its roles", roleRows)];
}
