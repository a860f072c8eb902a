// The user's comments on a run's lines, from the first key that is typed until they are sent.

import { draftsUnder, readDraft, writeDraft } from "../../lib/drafts.js";

const PLACE = ["path", "side", "line", "code"];

/** A comment is {task, path, side, line, code, text}. Without `text`, that is a place. */
export class Comments {
  removals = 0; // It grows when comments go other than by an edit of their own box.
  #key;
  #all;

  constructor(run) {
    this.#key = `${run}.comments`;
    this.#all = readDraft(this.#key) ?? [];
  }

  get all() {
    return this.#all;
  }

  at(place) {
    return this.#all.find((comment) => PLACE.every((name) => comment[name] === place[name]));
  }

  /** An empty text removes the comment. */
  write(place, text) {
    const comment = this.at(place) ?? { ...place };
    comment.text = text;
    this.#all = [...new Set([...this.#all, comment])].filter((one) => one.text.trim());
    writeDraft(this.#key, this.#all);
  }

  remove(...comments) {
    for (const comment of comments) this.write(comment, "");
    this.removals += 1;
  }
}

/** Whether this tab holds comments, on any run, that would go with it. */
export const hasUnsentComments = () =>
  draftsUnder("").some(([key, value]) => key.endsWith(".comments") && value.length);

export const describePlace = ({ path, side, line }) =>
  `${side === "old" ? "removed line" : "line"} ${line} of ${path}`;
