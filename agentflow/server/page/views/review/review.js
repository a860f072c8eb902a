// A run's or a task's change, as on a pull request: files, lines, comments and the evidence.

import { runPath } from "../../lib/api.js";
import { empty, problem } from "../../lib/controls.js";
import { forPage } from "../../lib/cures.js";
import { h, redraw, setChildren, setText, useArrowKeys } from "../../lib/dom.js";
import { count } from "../../lib/format.js";
import { evidenceOf, evidenceView } from "../evidence.js";
import { FileView, tally } from "./file.js";

const FILES_AT_ONCE = 300;

export class Review {
  #total = h("h3");
  #names = h("nav.file-list", { "aria-label": "Changed files" });
  #evidence = h("section.evidence", { "aria-label": "Evidence" });
  #files = h("div.files", empty("Loading…"));
  #pending = h("span.muted");
  #send = h("button.primary", { onclick: () => this.#context.commands.correct() }, "Send comments");
  #context;
  #run;
  #task;
  #stamp;
  #views = new Map(); // Those of unchanged files are kept, with what is open in them.
  #loading = false;

  /** `context` is {api, commands}. A read-only view has no `commands`. */
  constructor(context, run, task) {
    [this.#context, this.#run, this.#task] = [context, run, task];
    const aside = h("div.review-aside", this.#total, this.#names, this.#evidence);
    this.element = h(
      "div.review",
      { oninput: () => this.#drawFooter() },
      h("div.review-body", aside, this.#files),
      context.commands && h("footer", this.#pending, this.#send),
    );
    useArrowKeys(this.#names, "button");
  }

  update() {
    const evidence = evidenceOf(this.#run);
    redraw(this.#evidence, evidence, () => [h("h3", "Evidence"), evidenceView(evidence)]);
    if (this.#context.commands) this.#drawFooter();
    this.#load();
  }

  #drawFooter() {
    const written = this.#context.commands.comments.all.length;
    const live = this.#run.status === "running";
    const hint = written
      ? `${count(written, "comment")}.${live ? " Send when the run has stopped." : ""}`
      : "Choose a line's number to comment on it.";
    setText(this.#pending, hint);
    this.#send.disabled = live || !written;
  }

  /** Fetches the change again whenever a commit may have altered it. */
  async #load() {
    const [run, task] = [this.#run, this.#run.tasks.get(this.#task)];
    const removals = this.#context.commands?.comments.removals;
    const progress = task ? [run.stateOf(task), task.rounds] : [run.status, run.merged.length];
    const stamp = [run.version, progress, removals].join();
    if (stamp === this.#stamp || this.#loading) return;
    [this.#stamp, this.#loading] = [stamp, true];
    const change = await this.#get("files").catch((error) => {
      if (!error.status) this.#stamp = null; // The server may be back at the next try.
      return { files: [], error: error.message };
    });
    this.#draw(change);
    this.#loading = false;
  }

  #get(route, query = {}) {
    const parameters = new URLSearchParams({ ...query, ...(this.#task && { task: this.#task }) });
    return this.#context.api.get(`${runPath(this.#run.run)}/${route}?${parameters}`);
  }

  #draw({ files, note = "", error }) {
    const keys = files.map((file) => this.#keyOf(file));
    const [shown, focused] = [this.#views, this.element.querySelector(":focus")];
    redraw(this.#total, [keys, note, error], () => {
      const nothing = error ? problem(error) : empty(forPage(note) || "No file has changed.");
      setChildren(this.#files, files.length ? note && h("p.note", forPage(note)) : nothing);
      setChildren(this.#names);
      this.#views = new Map();
      this.#addFiles(files, 0, shown);
      return !error && [`${count(files.length, "file")} changed`, tally(files)];
    });
    focused?.focus({ preventScroll: true });
  }

  #keyOf({ path, id, modes }) {
    return [path, id, modes, this.#context.commands?.comments.removals].join();
  }

  #addFiles(files, from, shown = new Map()) {
    const context = {
      task: this.#task,
      comments: this.#context.commands?.comments,
      readPage: (file, start) => this.#get("lines", { file, start }),
    };
    const next = from + Math.max(FILES_AT_ONCE, shown.size);
    for (const file of files.slice(from, next)) {
      const view = shown.get(this.#keyOf(file)) ?? new FileView(file, context);
      const attributes = { tabindex: file === files[0] ? 0 : -1, onclick: () => view.reveal() };
      this.#names.append(h("button", attributes, h("span", file.path), tally([file])));
      this.#files.append(view.element);
      this.#views.set(this.#keyOf(file), view);
    }
    if (next >= files.length) return;
    const onclick = () => {
      for (const button of buttons) button.remove();
      this.#addFiles(files, next);
      this.#views.get(this.#keyOf(files[next])).reveal();
    };
    const label = `Show more (${count(files.length - next, "file")} left)`;
    const buttons = [this.#names, this.#files].map((list) =>
      list.appendChild(h("button.more", { onclick }, label)),
    );
  }
}
