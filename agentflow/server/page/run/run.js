// The page's copy of a run's state, which the server sends (see server/page_state.py).

import { Activity } from "./activity.js";

export const SUCCEEDED = new Set(["merged", "answered"]);

/** It has the fields of the run's report, and a few more, once it is `loaded`. */
export class Run {
  tasks = new Map();
  merged = []; // The tasks whose commits are on the branch, oldest first.
  planVersion = 0;
  version = null; // The server's, from just before the latest stream.
  activity = new Activity();

  update({ events, run, tasks = [] }, version) {
    for (const event of events) this.activity.apply(event);
    if (!run) return;
    Object.assign(this, run, { version });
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

  /** The status, or "waiting" if the run waits for the user. */
  get state() {
    return this.status === "running" && this.approvals.length ? "waiting" : this.status;
  }

  /** Whether its branch holds work to read and take. */
  get hasResult() {
    return Boolean(this.result) && this.stale !== "gone";
  }

  /** The tasks that have work both on the branch and off it, so that the branch cannot move. */
  get unfinishedCorrections() {
    return [...this.tasks.values()].filter((task) => task.on_branch && !SUCCEEDED.has(task.status));
  }

  get noTestsRan() {
    return this.code === "setup_failed" || this.code === "no_test_passed";
  }

  get canRetry() {
    return this.noTestsRan || this.withStatus("failed", "skipped").length > 0;
  }

  canDrop({ id, status, in_place, on_branch }) {
    const isOutOfReach = in_place ? SUCCEEDED.has(status) : on_branch && this.result === "applied";
    const unfinished = this.rewrite ? [this.rewrite.repairing] : [];
    unfinished.push(...this.unfinishedCorrections.map((task) => task.id));
    const dropped = [id, ...this.dependentsOf(id)];
    return status !== "dropped" && !isOutOfReach && unfinished.every((it) => dropped.includes(it));
  }

  withStatus(...statuses) {
    return [...this.tasks.values()].filter(({ status }) => statuses.includes(status));
  }

  /** The ids of the tasks that need this one or came from it, directly or not. */
  dependentsOf(id) {
    const found = new Set([id]);
    for (const name of found) {
      for (const task of this.tasks.values()) {
        const builds = task.needs.includes(name) || task.parent === name;
        if (builds && task.status !== "dropped") found.add(task.id);
      }
    }
    return [...found].slice(1);
  }

  /** Whether the task, or with null the supervisor, would read a message now. */
  listens(id) {
    const task = this.tasks.get(id);
    if (this.status !== "running") return false;
    return id ? task?.status === "running" && task.takes_words : !this.is_flow;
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
