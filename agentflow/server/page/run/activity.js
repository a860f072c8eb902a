// The views of a run's events: transcripts, tool activity and the timeline's lanes.

import { Lanes } from "./lanes.js";
import { Transcript } from "./transcript.js";

export class Activity {
  seq = 0;
  lanes = new Lanes();
  #transcripts = new Map([[null, new Transcript()]]); // By task id. The supervisor's is null.
  #lastAt = 0;

  /** A task's transcript. With no such task, that of the supervisor and the merge queue. */
  transcript(task) {
    return this.#transcripts.get(task) ?? this.#transcripts.get(null);
  }

  /** The check that the merge queue is running now, if any. */
  get queueCheck() {
    return this.transcript(null).checks.findLast((check) => check.open)?.start;
  }

  apply(event) {
    if (event.seq <= this.seq) return;
    [this.seq, this.#lastAt] = [event.seq, event.at];
    if (event.type === "RunResumed") this.close();
    for (const { id } of event.type === "TasksAdded" ? event.tasks : []) {
      if (!this.#transcripts.has(id)) this.#transcripts.set(id, new Transcript());
    }
    for (const transcript of new Set(readersOf(event).map((id) => this.transcript(id)))) {
      transcript.apply(event);
    }
    this.lanes.apply(event);
  }

  /** The run's process has ended, so nothing that is under way will finish. */
  close() {
    this.lanes.close(this.#lastAt);
    for (const transcript of this.#transcripts.values()) transcript.close();
  }
}

/** The tasks in whose transcripts the event belongs. */
function readersOf({ type, task, to, tasks }) {
  return type.startsWith("Check") && tasks ? [task, ...tasks] : [to ?? task];
}
