// How a run has ended, whether that can be trusted, and what to do about a failure.

import { actionButton } from "../lib/controls.js";
import { forPage } from "../lib/cures.js";
import { h, redraw } from "../lib/dom.js";
import { capitalise, count, headline } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { inline } from "../text/markdown.js";
import { caveatsOf, describeCounts, evidenceView } from "./evidence.js";

const MOST_FAILURES = 10;
const NEXT_BY_CODE = {
  budget_limit: "The work so far is saved. Resume asks for the new limit.",
  key_refused:
    "Put the right key in `.env`, and resume. If the wrong one is exported in the shell that " +
    "started this dashboard, restart the dashboard too.",
  plan_unanswered: "Answer the plan above, and resume.",
  declined: "Nothing of that plan was done. Follow up to say what you want in its place.",
  setup_failed: "Fix the setup, and retry. There you can also give the commands to use.",
  no_test_passed: "Retry, and give a check that works.",
};

export class Result {
  element = h("section.verdict", { "aria-label": "Result" });
  #context;

  /** `context` is {select, commands}. A read-only view has no `commands`. */
  constructor(context) {
    this.#context = context;
  }

  update(run) {
    const [verdict, caveats] = [verdictOf(run), caveatsOf(run)];
    const failures = run.status === "running" ? [] : run.withStatus("failed");
    const next = this.#context.commands && nextStep(run);
    this.element.hidden = !verdict && !caveats.length;
    this.element.dataset.state = verdict?.state ?? "idle";
    redraw(this.element, [verdict, next, failures, caveats, run.result], () => [
      verdict &&
        h(
          "p.verdict-line",
          icon(verdict.state),
          h("strong", verdict.title),
          h("span", inline(verdict.detail)),
        ),
      next && this.#nextView(next, run),
      failures.slice(0, MOST_FAILURES).map((task) => this.#failureView(run, task)),
      failures.length > MOST_FAILURES &&
        h("p.caveat", `${failures.length - MOST_FAILURES} more are in the graph.`),
      evidenceView(caveats),
    ]);
  }

  #nextView(text, { status }) {
    const resume = () => this.#context.commands.resumeWithSettings();
    const button = status === "interrupted" && actionButton("button", "Change settings", resume);
    const buttons = button && h("div.buttons", button);
    return h("div.caveat.neutral.next", h("strong", "Next"), h("p", inline(text)), buttons);
  }

  #failureView(run, task) {
    const { id, summary, work } = task;
    const { select, commands } = this.#context;
    const button = (text, label, run) =>
      Object.assign(actionButton("button", text, run), { ariaLabel: label });
    const place = work ? ["Its work is in ", h("code", work), "."] : "No branch holds work of it.";
    return h(
      "div.caveat.next",
      { "data-state": "failed" },
      h("strong", `${id} failed`),
      h("div", h("p", inline(forPage(headline(summary)))), h("p.muted", place)),
      h(
        "div.buttons",
        work && button("Diff", `Diff of ${id}`, () => select({ task: id, tab: "diff" })),
        commands && work && button("Worktree", `Worktree of ${id}`, () => commands.open(id)),
        commands && button("Retry", `Retry ${id}`, () => commands.retry(id)),
        commands && run.canDrop(task) && button("Drop", `Drop ${id}`, () => commands.drop(id)),
      ),
    );
  }
}

function nextStep(run) {
  if (run.status === "interrupted") {
    const isLost = run.withStatus("interrupted").some(({ branch, work }) => branch && !work);
    if (isLost || run.stale === "gone") return "Work has been deleted. Resume does it again.";
    return NEXT_BY_CODE[run.code] ?? "The work so far is saved. Resume goes on from there.";
  }
  if (run.status !== "failed") return null;
  if (NEXT_BY_CODE[run.code]) return NEXT_BY_CODE[run.code];
  if (!run.canRetry) return "Comment on the diff, or follow up to say what should change.";
  const partly = run.result === "unapplied" ? " You can also apply the part that merged." : "";
  return `Retry with a hint or after edits of your own, or drop what failed.${partly}`;
}

function verdictOf(run) {
  const { verified, tip } = run;
  const reason = forPage(run.reason);
  const check = run.check ? `\`${headline(run.check.command)}\`` : "The check";
  const verdict = (state, title, detail) => ({ state, title, detail });
  if (run.status === "running") return null;
  if (run.status === "interrupted")
    return verdict("interrupted", "Interrupted", reason || "Its process has ended.");
  if (run.status === "failed")
    return verdict(
      "failed",
      "Run failed",
      verified ? `${reason} ${check} passes on what did merge.` : reason,
    );
  if (run.stale === "gone" && run.applied)
    return verdict("done", "Applied", "Your branch has this result. The run's own is deleted.");
  if (run.stale) return verdict("unverified", "Not verified", reason);
  if (verified)
    return verdict(
      "verified",
      "Verified",
      `${check} passes on the branch's tip, \`${tip.slice(0, 7)}\`. ${countsOf(run)}`,
    );
  if (verified === false && !(run.checks.length && run.checks.every(({ passed }) => passed)))
    return verdict(
      "unverified",
      "Not verified",
      `${check} still fails, as it did before this run. ${countsOf(run)}`,
    );
  if (verified === false || (run.changed && run.caveats.length))
    return verdict("unverified", "Not verified", `${check} does not show that this change works.`);
  if (run.changed) return verdict("unverified", "Not verified", "No tests ran on this change.");
  if (run.result)
    return verdict(
      "done",
      "Finished",
      "It changed no file. Its branch has the earlier run's work.",
    );
  return verdict(
    "done",
    "Finished",
    run.branch ? "No file was changed." : "Every task ran in place.",
  );
}

function countsOf(run) {
  const counts = run.checks.map(({ tests }) => `${capitalise(describeCounts(tests))}.`);
  const proving = run.tests.proving?.length;
  return [...counts, proving ? `The change is shown by ${count(proving, "test")}.` : ""].join(" ");
}
