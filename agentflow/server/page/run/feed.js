// Keeps a Run in step with the server, through restarts, resumes and changes to its branch.

import { runPath } from "../lib/api.js";
import { Run } from "./run.js";

const POLL_MILLISECONDS = 1500;
const REFUSALS = new Set([400, 401, 403, 404]);

export class Feed {
  run = new Run();
  offline = false;
  refusal = null;
  #api;
  #path;
  #onChange;
  #stop = new AbortController();
  #wake = () => {};

  constructor(api, id, onChange) {
    this.#api = api;
    this.#path = runPath(id);
    this.#onChange = onChange;
    this.#follow();
  }

  close() {
    this.#stop.abort();
  }

  /** Ask now, and not at the next poll. */
  refresh() {
    this.#wake();
  }

  /** The stream ends with the run's process, and is opened again when the version changes. */
  async #follow() {
    let shown;
    while (!this.#stop.signal.aborted && !this.refusal) {
      try {
        const { version } = await this.#api.get(`${this.#path}/version`);
        if (version !== shown) await this.#read(version);
        [shown, this.offline] = [version, false];
      } catch (error) {
        if (REFUSALS.has(error.status)) this.refusal = error;
        else this.offline = true;
      }
      this.#onChange();
      await new Promise((resolve) => setTimeout((this.#wake = resolve), POLL_MILLISECONDS));
    }
  }

  async #read(version) {
    const { run } = this;
    const options = { after: run.activity.seq, signal: this.#stop.signal };
    for await (const update of this.#api.stream(`${this.#path}/state`, options)) {
      this.offline = false;
      run.update(update, version);
      this.#onChange();
    }
  }
}
