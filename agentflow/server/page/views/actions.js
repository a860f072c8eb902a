// What the user can do to a run.

import { runPath } from "../lib/api.js";
import { actionButton, dialog, field, toast } from "../lib/controls.js";
import { h, redraw, setText } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { go } from "../lib/route.js";

export class Actions {
  element = h("div.buttons");
  #api;
  #run;

  constructor(api) {
    this.#api = api;
  }

  update(run) {
    this.#run = run;
    const { status, changed } = run;
    const button = (selector, symbol, label, work) =>
      actionButton(selector, [icon(symbol), label], work);
    redraw(this.element, [status, status === "succeeded" && changed], () => [
      button("button.quiet", "embed", "Embed", () => this.#embed()),
      status === "running" && button("button", "stop", "Cancel", () => this.#post("cancel")),
      status !== "running" && button("button", "reply", "Follow up", () => this.#followUp()),
      status === "interrupted" &&
        button("button.primary", "play", "Resume", () => this.#post("resume")),
      status === "succeeded" &&
        changed &&
        button("button.primary", "branch", "Apply", () => this.#apply()),
    ]);
  }

  #post(verb, body) {
    return this.#api.send(`${runPath(this.#run.run)}/${verb}`, body);
  }

  async #apply() {
    const { branch } = await this.#api.get("/project");
    const into = branch ? h("code", branch) : "your checkout";
    const caution = !this.#run.verified && " The change is not verified.";
    const check = h("input", { type: "checkbox", checked: true });
    const progress = h("p.muted", { role: "status" });
    dialog({
      title: "Apply this run",
      body: [
        h("p", "This merges ", h("code", this.#run.branch), " into ", into, ".", caution),
        h("label.inline.field", check, "Run the check first, if either branch has moved"),
        progress,
      ],
      verb: "Apply",
      work: async () => {
        setText(progress, check.checked ? "Merging, and running the check if needed…" : "Merging…");
        const applying = this.#post("apply", { check: check.checked });
        toast((await applying.finally(() => setText(progress, ""))).message);
      },
    });
  }

  #followUp() {
    const task = h("textarea", { rows: 4, required: true });
    dialog({
      title: "Follow up",
      body: field(
        "What next?",
        task,
        "A new run starts from this one's result, and knows what it did.",
      ),
      verb: "Start run",
      work: async () => {
        const { run } = await this.#api.send("/runs", {
          task: task.value,
          follows: this.#run.run,
          ask: true,
        });
        go({ run });
      },
    });
  }

  async #embed() {
    const { snippet } = await this.#post("widget");
    const tag = h(
      "textarea.mono",
      { rows: 4, readonly: true, onfocus: () => tag.select() },
      snippet,
    );
    dialog({
      title: "Embed this run",
      body: field(
        "Paste this tag into a page",
        tag,
        "Its token can read this run, with its code, and do nothing else.",
      ),
      verb: "Copy",
      work: async () => {
        await navigator.clipboard.writeText(snippet);
        toast("Copied.");
      },
    });
  }
}
