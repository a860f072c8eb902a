// Starts a run of one of the repository's teams or flows.

import { actionForm, field, problem } from "../lib/controls.js";
import { h, setChildren } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { go, link } from "../lib/route.js";
import { headline } from "../lib/format.js";

export async function startView(api) {
  const project = await api.get("/project");
  const request = h("div");
  const roster = h("div.roster");
  const task = h("textarea", {
    rows: 4,
    required: true,
    autofocus: true,
    "aria-label": "Task",
    placeholder: "Describe a feature, a fix or a refactoring…",
  });
  let chosen;

  async function choose(team) {
    chosen = team;
    setChildren(request, requestForm(api, team, task, project.model));
    setChildren(roster);
    const query = team.path ? `?path=${encodeURIComponent(team.path)}` : "";
    // The form says what is wrong with a team that does not load.
    const graph = await api.get(`/graph${query}`).catch(() => null);
    if (graph && chosen === team) setChildren(roster, teamOverview(graph));
  }

  const options = project.teams.map((team, at) =>
    h(
      "label.option",
      h("input", { type: "radio", name: "team", checked: at === 0, onchange: () => choose(team) }),
      h("strong", team.name),
      h("span.chip", team.kind),
      h(
        "span.muted",
        team.description || team.path || "The supervisor plans, and workers share the work.",
      ),
    ),
  );
  choose(project.teams[0]);
  return h(
    "div.start",
    h("h1", "What should the team do?"),
    h(
      "p.lead",
      "Workers start from the last commit of ",
      h("strong", project.name),
      ". You get one tested branch.",
    ),
    project.problem && problem(project.problem),
    request,
    h(
      "div.section-head",
      h("h2", "Teams and flows"),
      h("a", { href: link({ view: "team" }) }, "Build a team"),
    ),
    h("div.options", { role: "radiogroup", "aria-label": "Team or flow" }, options),
    roster,
  );
}

function requestForm(api, team, task, model) {
  const flow = team.kind === "flow";
  const inputs = Object.entries(team.inputs).map(([name, spec]) => inputControl(name, spec));
  const count = h("input", { type: "number", min: 1, max: 256, placeholder: "default" });
  const review = h("input", { type: "checkbox" });

  async function submit() {
    const values = Object.fromEntries(inputs.map((input) => input.read()).filter(Boolean));
    const what = flow || inputs.length ? { flow: team.path, inputs: values } : { team: team.path };
    const how = {
      task: flow ? null : task.value,
      count: count.valueAsNumber || null,
      review_plan: review.checked,
      ask: true,
    };
    const { run } = await api.send("/runs", { ...what, ...how });
    go({ run });
  }

  const fillIn = (example) => () => {
    task.value = example;
    task.focus();
  };
  const examples = flow
    ? []
    : team.examples.map((text) =>
        h("button.example", { type: "button", onclick: fillIn(text) }, text),
      );
  const controls = h(
    "div.composer-foot",
    h("label.inline", "Workers", count),
    h("label.inline", review, "Approve the plan first"),
    h("span.muted", !team.path && model),
    h("button.primary", icon("play"), "Start run"),
  );
  const subject = flow ? h("p.flow-goal", h("strong", team.name), team.description) : task;
  return actionForm(
    "form",
    submit,
    team.error && problem(team.error),
    h(
      "div.panel.composer",
      subject,
      inputs.map((input) => input.element),
      controls,
    ),
    h("div.examples", examples),
  );
}

/** `read` gives [name, value], or nothing to keep the flow's default. */
function inputControl(name, { type, default: usual, required, description }) {
  if (type === "boolean") {
    const box = h("input", { type: "checkbox", checked: usual === true });
    return {
      element: h("label.inline.field", box, name, h("span.hint", description)),
      read: () => [name, box.checked],
    };
  }
  const numeric = type === "number" || type === "integer";
  const placeholder =
    usual == null ? "" : typeof usual === "string" ? usual : JSON.stringify(usual);
  const box = h("input", {
    required,
    placeholder,
    type: numeric ? "number" : "text",
    step: type === "number" && "any",
  });
  const example = { list: '["a", "b"]', object: '{"a": 1}' }[type];

  function parse(text) {
    if (type === "string") return text;
    if (numeric) return Number(text);
    try {
      return JSON.parse(text);
    } catch {
      if (example) throw new Error(`The input ${name} is not JSON. Write it like ${example}.`);
      return text;
    }
  }

  const hint = [description, example && `JSON, like ${example}.`].filter(Boolean).join(" ");
  return {
    element: field(name, box, hint),
    read: () => box.value !== "" && [name, parse(box.value)],
  };
}

function teamOverview({ agents, tasks }) {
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
  const rows = tasks.length
    ? tasks.map(({ id, goal, needs }) =>
        row(
          id,
          headline(goal),
          needs.map((need) => `after ${need}`),
        ),
      )
    : agents.map(({ name, description, tools }) => row(name, description, tools));
  return [
    h("div.section-head", h("h2", tasks.length ? "Its tasks" : "Its roles")),
    h("ul.panel", rows),
  ];
}
