// A run as its events describe it. Statuses follow core/state.py.

import { headline } from "../lib/words.js";
import { Lanes } from "./lanes.js";
import { Transcript } from "./transcript.js";

export const SUCCEEDED = new Set(["merged", "answered"]);

const noUsage = () => ({
  requests: 0,
  input_tokens: 0,
  output_tokens: 0,
  cached_tokens: 0,
  cost: null,
});

function addUsage(total, usage) {
  for (const key in total) if (usage[key] != null) total[key] += usage[key];
}

/** The supervisor or a task: something that talks to a model and calls tools. */
class Actor {
  status = "pending";
  action = "";
  summary = "";
  usage = noUsage();
  transcript = new Transcript();
  tools = new Map(); // By name: {open, used}, the calls under way and when the last one ended.
  questions = 0;
  rounds = 0;
  queued = false;
  started = null;
  finished = null;

  constructor(plan = null) {
    this.plan = plan;
    this.id = plan?.id ?? null;
  }

  /** The status, and what a running task waits for. */
  get state() {
    if (this.questions) return "waiting";
    return this.queued ? "queued" : this.status;
  }

  rest() {
    Object.assign(this, { action: "", queued: false });
    for (const tool of this.tools.values()) tool.open = 0;
    this.transcript.close();
  }
}

export class Run {
  start = null;
  end = null;
  status = "running";
  check = null;
  seq = 0;
  updated = 0;
  planVersion = 0;
  usage = noUsage();
  supervisor = new Actor();
  tasks = new Map();
  lanes = new Lanes();
  approvals = new Map(); // Those that wait for an answer.
  declined = [];
  warnings = new Set();
  flaggedTests = {};
  changedTests = new Map();
  flaggedFiles = new Map();
  gateChecks = []; // Those that the merge queue is running now.
  landed = [];
  #pause = 0;

  /** Seconds of work up to `time`. The wait before a resume does not count. */
  at(time) {
    return time - this.start.time - this.#pause;
  }

  get elapsed() {
    return this.at(
      this.status === "running" ? Math.max(Date.now() / 1000, this.updated) : this.updated,
    );
  }

  get changed() {
    return this.landed.length > 0 || Boolean(this.end?.tip && this.end.tip !== this.start.base);
  }

  get state() {
    return this.approvals.size ? "waiting" : this.status;
  }

  apply(event) {
    if (event.seq <= this.seq) return;
    this.start ??= event;
    const actor = this.tasks.get(event.task) ?? this.supervisor;
    this[`on${event.type}`]?.(event, actor);
    [this.seq, this.updated] = [event.seq, event.time];
    const at = this.at(event.time);
    actor.action = actionOf(event) ?? actor.action;
    for (const reader of this.#readers(event, actor)) reader.transcript.apply(event, at);
    this.lanes.apply(event, actor, at);
  }

  /** Note that no process works on this run. */
  interrupt() {
    const at = this.at(this.updated);
    this.status = "interrupted";
    this.gateChecks = [];
    this.approvals.clear(); // After a resume, the work asks again.
    this.lanes.close(at);
    for (const actor of [this.supervisor, ...this.tasks.values()]) {
      if (actor.status === "running") Object.assign(actor, { status: "interrupted", finished: at });
      actor.questions = 0;
      actor.rest();
    }
  }

  #readers(event, actor) {
    if (event.type === "NotePosted" && event.to) return [this.tasks.get(event.to) ?? actor];
    if (!event.type.startsWith("Check") || !event.tasks) return [actor];
    return new Set([actor, ...event.tasks.map((id) => this.tasks.get(id) ?? actor)]);
  }

  onRunResumed(event) {
    this.interrupt();
    this.#pause += event.time - this.updated;
    [this.status, this.end] = ["running", null];
  }

  onRunFinished(event) {
    this.updated = event.time;
    this.interrupt();
    [this.status, this.end] = [event.status, event];
  }

  onRemark(event) {
    if (event.level === "warning") this.warnings.add(event.text);
  }

  onCheckChosen(event) {
    this.check = event;
  }

  onTestsFlagged({ kind, tests }) {
    this.flaggedTests[kind] = [...new Set([...(this.flaggedTests[kind] ?? []), ...tests])];
  }

  onTestsChanged({ task, tests }) {
    if (!task) this.changedTests.clear();
    for (const changed of tests) this.changedTests.set(changed.test, changed);
  }

  onFilesFlagged(event) {
    this.flaggedFiles.set(event.key || event.seq, event);
  }

  onTasksAdded(event) {
    this.planVersion += 1;
    for (const plan of event.tasks) {
      const task = this.tasks.get(plan.id) ?? new Actor(plan);
      const fresh = {
        plan,
        status: "pending",
        summary: "",
        commit: null,
        started: null,
        finished: null,
      };
      this.tasks.set(plan.id, Object.assign(task, fresh));
    }
  }

  onTaskStarted({ agent, branch, time }, task) {
    Object.assign(task, { status: "running", agent, branch, finished: null });
    task.started ??= this.at(time);
  }

  onRoundFinished({ round }, task) {
    task.rounds = round;
  }

  onTaskQueued(_, task) {
    task.queued = true;
  }

  onTaskSentBack(_, task) {
    task.queued = false;
  }

  onTaskFinished({ status, summary, commit, time }, task) {
    Object.assign(task, { status, summary, commit, finished: this.at(time) });
    task.rest();
    if (status === "merged" && commit) this.landed.push({ task: task.id, commit });
  }

  onModelReplied({ usage }, actor) {
    addUsage(this.usage, usage);
    addUsage(actor.usage, usage);
  }

  onToolStarted({ name, time }, actor) {
    actor.tools.set(name, { open: (actor.tools.get(name)?.open ?? 0) + 1, used: time });
  }

  onToolFinished({ name, time }, actor) {
    actor.tools.set(name, {
      open: Math.max((actor.tools.get(name)?.open ?? 0) - 1, 0),
      used: time,
    });
  }

  onCheckStarted(event) {
    if (!event.task) this.gateChecks.push(event);
  }

  onCheckFinished({ task, kind, command }) {
    const at = this.gateChecks.findIndex((open) => open.kind === kind && open.command === command);
    if (!task && at >= 0) this.gateChecks.splice(at, 1);
  }

  onApprovalAsked(event, actor) {
    if (!this.approvals.has(event.approval)) actor.questions += 1;
    this.approvals.set(event.approval, event);
  }

  onApprovalAnswered({ approval, granted, withdrawn }, actor) {
    const asked = this.approvals.get(approval);
    if (!asked) return;
    this.approvals.delete(approval);
    actor.questions -= 1;
    if (!granted && !withdrawn) this.declined.push(asked.subject);
  }
}

/** What the event's actor is doing now, or undefined if the event does not say. */
function actionOf(event) {
  switch (event.type) {
    case "ModelStarted":
      return "Thinking";
    case "ToolStarted":
      return `${event.name} ${event.brief}`.trim();
    case "CheckStarted":
      return event.task
        ? `${event.kind === "setup" ? "Installing" : "Checking"}: ${event.command}`
        : undefined;
    case "TaskSentBack":
      return `Repairing: ${headline(event.reason)}`;
    case "CheckFinished":
      return event.task ? "" : undefined;
    case "TasksAdded":
      return "";
  }
}
