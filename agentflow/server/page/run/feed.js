// Keeps a Run in step with the server, through reconnections, restarts and resumes.

import { runPath } from "../lib/api.js";
import { Run } from "./run.js";

const RETRY_MILLISECONDS = 1500;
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
        if (this.run.status !== "interrupted" || (await this.#wasResumed())) await this.#read();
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
    const path = `${runPath(this.#id)}/state`;
    for await (const update of this.#api.stream(path, this.run.activity.seq, this.#stop.signal)) {
      this.offline = false;
      this.run.update(update);
      this.#onChange();
    }
  }

  /** The stream ends with the run's process. The report is cached, so it is cheaper to poll. */
  async #wasResumed() {
    const { status, seconds } = await this.#api.get(runPath(this.#id));
    return status !== "interrupted" || seconds > this.run.seconds;
  }
}

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
