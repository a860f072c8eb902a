// The page's copy of a run's state, which the server sends (see server/stream.py).

import { Activity } from "./activity.js";

export const SUCCEEDED = new Set(["merged", "answered"]);

/** It has the fields of the run's report, and a few more, once it is `loaded`. */
export class Run {
  tasks = new Map();
  merged = []; // The tasks whose commits are on the branch, oldest first.
  planVersion = 0;
  activity = new Activity();

  update({ events, run, tasks = [] }) {
    for (const event of events) this.activity.apply(event);
    if (!run) return;
    Object.assign(this, run);
    for (const task of tasks) {
      if (this.tasks.get(task.id)?.needs.join() !== task.needs.join()) this.planVersion += 1;
      this.tasks.set(task.id, task);
    }
    this.merged = [...this.tasks.values()]
      .filter(({ status, commit }) => status === "merged" && commit)
      .sort((one, other) => one.finished - other.finished);
    if (this.status !== "running") this.activity.close();
  }

  get loaded() {
    return Boolean(this.status);
  }

  get elapsed() {
    const now = this.status === "running" ? Date.now() / 1000 - this.started - this.downtime : 0;
    return Math.max(now, this.seconds);
  }

  get changed() {
    return this.merged.length > 0 || Boolean(this.tip && this.tip !== this.base);
  }

  get state() {
    return runState(this);
  }

  /** Whether the task, or with null the supervisor, waits for the user now. */
  waits(task) {
    return this.status === "running" && this.approvals.some((asked) => asked.task === task);
  }

  /** A task's status, or what it waits for. */
  stateOf({ id, status, queued }) {
    if (this.waits(id)) return "waiting";
    return queued && status === "running" ? "queued" : status;
  }
}

/** A report's status, or "waiting" if the run waits for the user. */
export const runState = ({ status, approvals }) =>
  status === "running" && approvals.length ? "waiting" : status;
