// Who did what, when. The journal names no workers, so a task takes the first lane that is free.

import { stepKey } from "./transcript.js";

const newLane = (name, worker = false) => ({ name, worker, spans: [], task: null });

// The tests are meant to fail on the old code, and on none.
const hasFailed = ({ failed, passed, kind }) =>
  failed || (passed === false && kind !== "old_code" && kind !== "empty");

export class Lanes {
  supervisor = newLane("Supervisor");
  queue = newLane("Merge queue");
  workers = [];
  taskBars = []; // The time that a task holds a worker's lane: {task, lane, from, to}.
  #current = new Map();
  #open = new Map(); // Unfinished spans: by task, then by the key of the event that ends them.
  #workerless = new Set(); // A task with `for_each` only waits for its items.

  get all() {
    return [this.supervisor, this.queue, ...this.workers];
  }

  apply(event) {
    const { task, at } = event;
    const checker = task ? undefined : this.queue;
    switch (event.type) {
      case "TasksAdded":
        return event.tasks.forEach(({ id, for_each }) => for_each && this.#workerless.add(id));
      case "TaskStarted":
        return this.#enter(task, at);
      case "TaskFinished":
        return this.#leave(task, at);
      case "ModelStarted":
        return this.#begin(task, "model", "model", at);
      case "ModelReplied":
        return this.#end(task, "model", at);
      case "ToolStarted":
        return this.#begin(task, stepKey(event), "tool", at);
      case "CheckStarted":
        return this.#begin(task, stepKey(event), "check", at, checker);
      case "ToolFinished":
      case "CheckFinished":
        return this.#end(task, stepKey(event), at, hasFailed(event));
      case "TaskQueued":
        return this.#begin(task, "queue", "queue", at);
      case "TaskSentBack":
        return this.#end(task, "queue", at);
      case "ApprovalAsked":
        return this.#begin(task, `approval ${event.approval}`, "approval", at);
      case "ApprovalAnswered":
        return this.#end(task, `approval ${event.approval}`, at);
    }
  }

  close(at) {
    for (const task of [...this.#open.keys(), ...this.#current.keys()]) this.#leave(task, at);
  }

  #enter(task, at) {
    if (this.#current.has(task) || this.#workerless.has(task)) return;
    let lane = this.workers.find((worker) => !worker.task);
    if (!lane) this.workers.push((lane = newLane(`Worker ${this.workers.length + 1}`, true)));
    lane.task = task;
    this.taskBars.push({ task, lane, from: at, to: null });
    this.#current.set(task, this.taskBars.at(-1));
  }

  #leave(task, at) {
    for (const span of this.#open.get(task)?.values() ?? []) span.to = at;
    this.#open.delete(task);
    const taskBar = this.#current.get(task);
    if (taskBar) [taskBar.to, taskBar.lane.task] = [at, null];
    this.#current.delete(task);
  }

  #begin(task, key, kind, at, lane = this.#current.get(task)?.lane ?? this.supervisor) {
    this.#end(task, key, at);
    if (!this.#open.has(task)) this.#open.set(task, new Map());
    lane.spans.push({ kind, from: at, to: null });
    this.#open.get(task).set(key, lane.spans.at(-1));
  }

  #end(task, key, at, failed = false) {
    const span = this.#open.get(task)?.get(key);
    if (!span) return;
    span.to = at;
    if (failed) span.kind = "failure";
    this.#open.get(task).delete(key);
  }
}
