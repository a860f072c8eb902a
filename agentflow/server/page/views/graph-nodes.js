// What each node of the graph says.

import { h, redraw, setAttribute, setText } from "../lib/dom.js";
import { icon, stateIcon } from "../lib/icons.js";
import { capital, clock, count, headline } from "../lib/words.js";
import { SUCCEEDED } from "../run/state.js";

const GLOW_SECONDS = 3; // Most tools finish before an eye could catch them.
const MOST_TOOLS = 4;
const MOST_COMMITS = 4;

export class GraphNode {
  #icon = h("span.node-icon", { role: "img" });
  #name = h("span.node-name");
  #aside = h("span.node-aside");
  #line = h("span.node-line");
  #foot = h("span.node-foot");

  constructor(onclick) {
    const head = h("span.node-head", this.#icon, this.#name, this.#aside);
    this.element = h("button.node", { onclick, tabindex: -1 }, head, this.#line, this.#foot);
  }

  /** `chips` are [text, look] pairs. A dense node has no room for them, and is `lit` instead. */
  show({ name, state, symbol, aside = "", line, lit, chips = [], commits = [] }) {
    setAttribute(this.element, "data-state", state);
    setAttribute(this.element, "data-lit", lit);
    setAttribute(this.#icon, "aria-label", state);
    setAttribute(this.element, "title", `${name}: ${line}`);
    redraw(this.#icon, symbol ?? state, () => (symbol ? icon(symbol) : stateIcon(state)));
    setText(this.#name, name);
    setText(this.#aside, aside);
    setText(this.#line, line);
    redraw(this.#foot, [chips, commits], () => [
      chips.map(([text, look]) => h("span.chip", { "data-look": look }, text)),
      commits.map(({ task, commit }) => h("span.commit", h("code", commit.slice(0, 7)), task)),
    ]);
  }
}

export function taskFace(run, task, dense) {
  const face = { name: task.id, state: task.state, line: taskLine(run, task) };
  const chips = toolChips(run, task);
  if (dense) return { ...face, lit: chips.some(([, look]) => look === "lit") };
  const aside = task.started == null ? "" : clock((task.finished ?? run.elapsed) - task.started);
  const role = task.agent ?? task.plan.agent;
  return { ...face, aside, chips: chips.length || !role ? chips : [[role]] };
}

function taskLine(run, task) {
  switch (task.state) {
    case "waiting":
      return "Needs your approval";
    case "queued":
      return "In the merge queue";
    case "running":
      return task.action || "Working";
    case "pending": {
      const needs = task.plan.needs.filter((id) => !SUCCEEDED.has(run.tasks.get(id)?.status));
      return needs.length ? `Waits for ${needs.join(", ")}` : "Not started";
    }
    default:
      return headline(task.summary) || capital(task.status);
  }
}

function toolChips(run, actor) {
  const since = run.status === "running" ? Date.now() / 1000 - GLOW_SECONDS : Infinity;
  const tools = [...actor.tools];
  const latest = new Set(
    tools.toSorted(([, one], [, other]) => other.used - one.used).slice(0, MOST_TOOLS),
  );
  return tools
    .filter((tool) => latest.has(tool))
    .map(([name, { open, used }]) => [name, open || used > since ? "lit" : null]);
}

export function supervisorFace(run) {
  const { supervisor, tasks } = run;
  const working = run.status === "running" && (supervisor.action || !tasks.size);
  const doing =
    supervisor.action === "Thinking" ? (tasks.size ? "Reviewing" : "Planning") : supervisor.action;
  const resting = tasks.size ? `${count(tasks.size, "task")} in the plan` : "No tasks";
  return {
    name: "Supervisor",
    symbol: "supervisor",
    state: supervisor.questions ? "waiting" : working ? "running" : "idle",
    line: supervisor.questions ? "Needs your approval" : working ? doing || "Starting" : resting,
    chips: toolChips(run, supervisor),
  };
}

export function queueFace(run) {
  const waiting = [...run.tasks.values()].filter((task) => task.queued).length;
  const check = run.gateChecks.at(-1);
  const doing = {
    setup: "Installing",
    baseline: "Checking the base",
    final: "Checking the result",
    repeat: "Repeating tests",
    old_tests: "Running the old tests",
    old_code: "Testing the old code",
    empty: "Trying the check without code",
  };
  const resting = waiting ? `${waiting} waiting` : `${run.landed.length} merged`;
  return {
    name: "Merge queue",
    symbol: "queue",
    state: check || waiting ? "queued" : "idle",
    line: check ? (doing[check.kind] ?? `Checking ${check.tasks.join(", ")}`) : resting,
    chips: [[run.check?.command ?? "no check", check ? "lit" : null]],
  };
}

export function branchFace(run) {
  const verified = run.end?.verified;
  const doubted = run.end && run.changed;
  const commits = count(run.landed.length, "commit");
  return {
    name: "Branch",
    symbol: "branch",
    state: verified ? "verified" : doubted ? "unverified" : "idle",
    line: verified || doubted ? `${commits}, ${verified ? "" : "not "}verified` : commits,
    commits: run.landed.slice(-MOST_COMMITS).reverse(),
  };
}
