// The engine's commands, each with the dialog that asks for what it needs.

import { runPath } from "../lib/api.js";
import { dialog, field, iconButton, toast } from "../lib/controls.js";
import { forPage } from "../lib/cures.js";
import { h } from "../lib/dom.js";
import { deleteDraft, withDraft } from "../lib/drafts.js";
import { count, dollars, whole } from "../lib/format.js";
import { go } from "../lib/route.js";
import { SUCCEEDED } from "../run/run.js";
import { Comments, describePlace } from "./review/comments.js";
import { tally } from "./review/file.js";
import { moreSettings, settingsFields } from "./settings-fields.js";

// With the same settings, a resume would stop in the same way.
const NEED_SETTINGS = new Set(["budget_limit", "unknown_model", "no_tool_calls"]);

export class Commands {
  #api;
  #feed;
  #comments;

  constructor(api, feed) {
    [this.#api, this.#feed] = [api, feed];
  }

  get #run() {
    return this.#feed.run;
  }

  get comments() {
    return (this.#comments ??= new Comments(this.#run.run));
  }

  post(verb, body) {
    const path = `${runPath(this.#run.run)}/${verb}`;
    return this.#api.send(path, body).finally(() => this.#feed.refresh());
  }

  resume() {
    return NEED_SETTINGS.has(this.#run.code) ? this.resumeWithSettings() : this.post("resume");
  }

  resumeWithSettings() {
    const { code, usage, settings } = this.#run;
    const twice = (name) => settings[name] && settings[name] * 2;
    const spent = code === "budget_limit";
    const higher = spent ? { max_cost: twice("max_cost"), max_tokens: twice("max_tokens") } : {};
    const fields = settingsFields(settings, higher);
    const cost = usage.cost == null ? "" : ` and ${dollars(usage.cost)}`;
    const used = `${whole(usage.input_tokens + usage.output_tokens)} tokens${cost}`;
    dialog({
      title: "Resume",
      body: [
        h("p", `The run has used ${used}, which count towards its limits.`),
        fields.limits,
        moreSettings(fields.commands),
      ],
      verb: "Resume",
      work: () => {
        const changes = fields.readChanges();
        if (spent && !Object.keys(higher).some((name) => changes[name] > settings[name]))
          throw new Error("With no higher limit, the run would stop again.");
        return this.post("resume", changes);
      },
    });
  }

  /** With null, all tasks that have failed or were skipped. */
  retry(id) {
    const isCorrection = SUCCEEDED.has(this.#run.tasks.get(id)?.status);
    const draft = `${this.#run.run}.retry.${id}`;
    const text = withDraft(draft, h("textarea", { rows: 3, required: isCorrection }));
    const hint = "The worker goes on with its conversation, and with its files as they now are.";
    this.#reopen("retry", {
      title: isCorrection ? `Correct ${id}` : `Retry ${id ?? "what failed"}`,
      body: field(isCorrection ? "What should change?" : "A hint, if you have one", text, hint),
      verb: isCorrection ? "Send" : "Retry",
      read: () => ({ tasks: id ? [id] : [], text: text.value.trim() || null }),
      done: () => deleteDraft(draft),
    });
  }

  correct() {
    const { comments } = this;
    const item = (comment) => {
      const remove = () => {
        comments.remove(comment);
        row.remove();
      };
      const place = describePlace(comment);
      const row = h(
        "li",
        h("div", h("span.muted", place), h("code", comment.code), h("p", comment.text)),
        iconButton("close", `Delete the comment on ${place}`, remove),
      );
      return row;
    };
    this.#reopen("correct", {
      title: "Send your comments",
      body: [
        h(
          "p",
          "Each goes to the worker that wrote its line, or to another of this run if none did.",
        ),
        // Otherwise the first Delete would get the focus, and with it the next Enter.
        h("ul.comment-list", { tabindex: 0 }, comments.all.map(item)),
      ],
      verb: "Send",
      read: () => {
        if (!comments.all.length) throw new Error("No comment is left to send.");
        return { comments: structuredClone(comments.all) };
      },
      // What was written or changed meanwhile has not been sent.
      done: (sent) =>
        comments.remove(...sent.comments.filter((one) => comments.at(one)?.text === one.text)),
    });
  }

  drop(id) {
    const others = this.#run.dependentsOf(id).join(", ");
    this.#reopen("drop", {
      title: `Drop ${id}`,
      body: [
        h("p", "This takes the task off the branch. Its work stays under a ref."),
        others && h("p", `These need it, and go too: ${others}.`),
      ],
      verb: "Drop",
      read: () => ({ task: id }),
    });
  }

  async rebase() {
    const { branch } = await this.#api.get("/project");
    const onto = h("input", { placeholder: branch ?? "HEAD" });
    const hint = "Each commit is checked again. A conflict goes to the worker that wrote it.";
    this.#reopen("rebase", {
      title: "Rebase",
      body: field("Onto this branch or commit", onto, hint),
      verb: "Rebase",
      read: () => ({ onto: onto.value.trim() || null }),
    });
  }

  #reopen(verb, { body, read, done, ...form }) {
    const fields = settingsFields(this.#run.settings);
    const more = moreSettings([fields.limits, fields.commands], this.#run.noTestsRan);
    const work = async () => {
      const request = { ...read(), ...fields.readChanges() };
      const { has_work, message } = await this.post(verb, request);
      if (!has_work) toast(forPage(message));
      done?.(request);
    };
    dialog({ ...form, body: [body, more], work });
  }

  async followUp() {
    const { run, pr } = this.#run;
    const { settings, sandboxed, kept, model } = await this.#api.get(`${runPath(run)}/follow-up`);
    const draft = `${run}.follow-up`;
    const task = withDraft(draft, h("textarea", { rows: 3, required: true }));
    const onchange = () => (task.required = !fromPr.checked);
    const fromPr = h("input", { type: "checkbox", onchange });
    const review = h("input", { type: "checkbox", checked: settings.review_plan });
    const branch = h("input", { placeholder: "default" });
    const fields = settingsFields(settings, model && { model });
    dialog({
      title: "Follow up",
      body: [
        field(
          "What next?",
          task,
          "A new run starts from this one's result, and knows what it did.",
        ),
        pr && h("label.inline", fromPr, "Answer the pull request's comments and failed checks"),
        fields.limits,
        h("label.inline", review, "Approve the plan first"),
        kept.length > 0 && h("p.hint", `Also kept from this run: ${kept.join(", ")}.`),
        !sandboxed && h("p.offline", "It will have no sandbox."),
        moreSettings([fields.commands, field("Branch", branch)]),
      ],
      verb: "Start run",
      work: async () => {
        const started = await this.#api.send("/runs", {
          ...fields.readChanges(),
          task: task.value,
          follows: run,
          from_pr: fromPr.checked,
          review_plan: review.checked === settings.review_plan ? null : review.checked,
          branch: branch.value.trim() || null,
          ask: true,
        });
        deleteDraft(draft);
        go({ run: started.run });
      },
    });
  }

  async apply() {
    const run = this.#run;
    const [{ branch }, { files, note }] = await Promise.all(
      ["/project", `${runPath(run.run)}/files`].map((path) => this.#api.get(path)),
    );
    const into = branch ? h("code", branch) : "your checkout";
    const unfinished = [...run.tasks.values()].filter(
      ({ status }) => !SUCCEEDED.has(status) && status !== "dropped",
    );
    const cautions = [
      forPage(note),
      unfinished.length && `Not finished: ${unfinished.map(({ id }) => id).join(", ")}.`,
      !run.verified && "The change is not verified.",
      this.comments.all.length && "You have comments that are not sent.",
    ];
    const check = h("input", { type: "checkbox", checked: true });
    dialog({
      title: run.status === "succeeded" ? "Apply this run" : "Apply the part that merged",
      body: [
        h("p", "This merges ", h("code", run.branch), " into ", into, "."),
        h("p.diff-total", `${count(files.length, "file")} changed`, tally(files)),
        cautions.map((text) => text && h("p.offline", text)),
        h("label.inline", check, "Run the check first, if either branch has moved"),
      ],
      verb: "Apply",
      progress: "Merging, after any check that is needed…",
      work: async () => toast((await this.post("apply", { check: check.checked })).message),
    });
  }

  pullRequest() {
    const { pr, branch, verified, confidential } = this.#run;
    const draft = h("input", { type: "checkbox", checked: !verified, disabled: !verified });
    dialog({
      title: pr ? "Update the pull request" : "Open a pull request",
      body: [
        h("p", "This pushes the commits of ", h("code", branch), " to your remote."),
        confidential && h("p.offline", "The issue is confidential, and a pull request is not."),
        h("label.inline", draft, verified ? "As a draft" : "As a draft, since it is not verified"),
      ],
      verb: "Push",
      progress: "Pushing…",
      work: async () =>
        toast((await this.post("pr", { draft: draft.checked && !draft.disabled })).message),
    });
  }

  /** With null, the worktree of the whole result. */
  async open(task) {
    const { path, warnings } = await this.post("open", { task });
    const hint = this.#run.tasks.get(task)?.work
      ? "A retry goes on from what you change there."
      : "What you change there is not part of the result.";
    copyDialog("Worktree", "Its folder", path, [hint, ...warnings.map(forPage)].join(" "));
  }

  async embed() {
    const { snippet } = await this.post("widget");
    const hint = "Its token can read this run, with its code, and do nothing else.";
    copyDialog("Embed this run", "Paste this tag into a page", snippet, hint);
  }
}

function copyDialog(title, label, text, hint) {
  const box = h("textarea.mono", { rows: 4, readonly: true, onfocus: () => box.select() }, text);
  dialog({
    title,
    body: field(label, box, hint),
    verb: "Copy",
    work: async () => {
      await navigator.clipboard.writeText(text);
      toast("Copied.");
    },
  });
}
