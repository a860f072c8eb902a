// Keeps a Run in step with its journal, through reconnections, restarts and resumes.

import { runPath } from "../lib/api.js";
import { Run } from "./state.js";

const RETRY_MILLISECONDS = 1500;
const FOLD_MILLISECONDS = 12;
const FINAL = new Set(["succeeded", "failed"]); // Only an interrupted run can go on.
const REFUSALS = new Set([400, 401, 403, 404]);

export class Feed {
  run = new Run();
  offline = false;
  refusal = null;
  #api;
  #id;
  #onChange;
  #stop = new AbortController();

  constructor(api, id, onChange) {
    this.#api = api;
    this.#id = id;
    this.#onChange = onChange;
    this.#follow();
  }

  close() {
    this.#stop.abort();
  }

  async #follow() {
    while (!this.#stop.signal.aborted && !this.refusal && !FINAL.has(this.run.status)) {
      try {
        if (this.run.status === "running") await this.#read();
        await this.#compare();
        this.offline = false;
      } catch (error) {
        if (REFUSALS.has(error.status)) this.refusal = error;
        else this.offline = true;
      }
      this.#onChange();
      await sleep(RETRY_MILLISECONDS);
    }
  }

  async #read() {
    let rested = performance.now();
    for await (const events of this.#api.stream(this.#id, this.run.seq, this.#stop.signal)) {
      this.offline = false;
      for (const event of events) this.run.apply(event);
      this.#onChange();
      // A long journal arrives faster than it folds. Let the browser paint and take input.
      if (performance.now() - rested > FOLD_MILLISECONDS && !document.hidden) {
        await sleep(0);
        rested = performance.now();
      }
    }
  }

  /** Only the report tells of a process that died, a resume, or a branch that has changed. */
  async #compare() {
    const { run } = this;
    const report = await this.#api.get(runPath(this.#id));
    const { stale, verified, checks, reason } = report;
    if (stale && run.end) Object.assign(run.end, { stale, verified, checks, reason });
    if (FINAL.has(run.status)) return;
    const behind = !run.start || report.started + report.seconds > run.updated + 0.01;
    if (behind) await this.#read();
    else if (report.status === "interrupted" && run.status === "running") run.interrupt();
  }
}

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
