// What each node of the graph says.

import { h, redraw, setAttribute, setText } from "../lib/dom.js";
import { icon, stateIcon } from "../lib/icons.js";
import { capitalise, clock, count, headline } from "../lib/format.js";
import { SUCCEEDED } from "../run/run.js";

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
  show({ name, state, symbol, aside = "", line, needs = [], lit, chips = [], commits = [] }) {
    setAttribute(this.element, "data-state", state);
    setAttribute(this.element, "data-lit", lit);
    setAttribute(this.#icon, "aria-label", state);
    const after = needs.length ? `, after ${needs.join(", ")}` : "";
    setAttribute(this.element, "title", `${name}${after}: ${line}`);
    redraw(this.#icon, symbol ?? state, () => (symbol ? icon(symbol) : stateIcon(state)));
    setText(this.#name, name);
    setText(this.#aside, aside);
    setText(this.#line, line);
    redraw(this.#foot, [chips, commits], () => [
      chips.map(([text, look]) => h("span.chip", { "data-look": look }, text)),
      commits.map(([id, commit]) => h("span.commit", h("code", commit.slice(0, 7)), id)),
    ]);
  }
}

export function taskContent(run, task, dense) {
  const { id: name, needs } = task;
  const content = { name, needs, state: run.stateOf(task), line: taskLine(run, task) };
  const chips = toolChips(run, task.id);
  if (dense) return { ...content, lit: chips.some(([, look]) => look === "lit") };
  const aside = task.started == null ? "" : clock((task.finished ?? run.elapsed) - task.started);
  return { ...content, aside, chips: chips.length || !task.agent ? chips : [[task.agent]] };
}

function taskLine(run, task) {
  switch (run.stateOf(task)) {
    case "waiting":
      return "Waits for you";
    case "queued":
      return "In the merge queue";
    case "running":
      return capitalise(task.action) || "Working";
    case "pending": {
      const needs = task.needs.filter((id) => !SUCCEEDED.has(run.tasks.get(id)?.status));
      return needs.length ? `Waits for ${needs.join(", ")}` : "Not started";
    }
    default:
      return headline(task.summary) || capitalise(task.status);
  }
}

function toolChips(run, task) {
  const since = run.status === "running" ? run.elapsed - GLOW_SECONDS : Infinity;
  const calls = [...run.activity.transcript(task).lastCalls.values()];
  const latest = calls.toSorted((one, other) => other.at - one.at).slice(0, MOST_TOOLS);
  return calls
    .filter((call) => latest.includes(call))
    .map(({ start, end, open }) => [start.name, open || end?.at > since ? "lit" : null]);
}

export function supervisorContent(run) {
  const { size } = run.tasks;
  // The run's action is the merge queue's while that runs a check.
  const action = run.activity.queueCheck ? "" : run.action;
  const working = run.status === "running" && (action || !size);
  const doing =
    action && action !== "thinking" ? capitalise(action) : size ? "Reviewing" : "Planning";
  const resting = size ? `${count(size, "task")} in the plan` : "No tasks";
  return {
    name: "Supervisor",
    symbol: "supervisor",
    state: run.waits(null) ? "waiting" : working ? "running" : "idle",
    line: run.waits(null) ? "Waits for you" : working ? doing : resting,
    chips: toolChips(run, null),
  };
}

export function queueContent(run) {
  const waiting = [...run.tasks.values()].filter((task) => run.stateOf(task) === "queued").length;
  const check = run.activity.queueCheck;
  const doing = {
    setup: "Installing",
    baseline: "Checking the base",
    final: "Checking the result",
    repeat: "Repeating tests",
    old_tests: "Running the old tests",
    old_code: "Testing the old code",
    empty: "Trying the check without code",
  };
  const resting = waiting ? `${waiting} waiting` : `${run.merged.length} merged`;
  return {
    name: "Merge queue",
    symbol: "queue",
    state: check || waiting ? "queued" : "idle",
    line: check ? (doing[check.kind] ?? `Checking ${check.tasks.join(", ")}`) : resting,
    chips: [[run.check?.command ?? "no check", check ? "lit" : null]],
  };
}

export function branchContent(run) {
  const { verified, stale } = run;
  if (stale) {
    const line = { gone: "Deleted", changed: "Changed since the run" }[stale] ?? "Cannot be read";
    return { name: "Branch", symbol: "branch", state: "unverified", line };
  }
  const doubted = run.status !== "running" && run.changed;
  const commits = count(run.merged.length, "commit");
  const latest = run.merged.slice(-MOST_COMMITS).reverse();
  return {
    name: "Branch",
    symbol: "branch",
    state: verified ? "verified" : doubted ? "unverified" : "idle",
    line: verified || doubted ? `${commits}, ${verified ? "" : "not "}verified` : commits,
    commits: latest.map(({ id, commit }) => [id, commit]),
  };
}
