// The buttons for a run, and for one of its tasks. Each is there only while it can work.

import { actionButton } from "../lib/controls.js";
import { h, redraw } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { SUCCEEDED } from "../run/run.js";

/** An action is [whether it is offered, its look, its icon, its label, its work]. */
function draw(element, actions) {
  const offered = actions.filter(([fits]) => fits);
  const hadFocus = element.matches(":focus-within");
  redraw(element, offered, () =>
    offered.map(([, look, symbol, label, work]) =>
      actionButton(`button${look}`, [icon(symbol), label], work),
    ),
  );
  // The focus must not pass to another button, which the next Enter would press unread.
  if (hadFocus && !element.matches(":focus-within")) element.focus({ preventScroll: true });
}

export class RunActions {
  element = h("div.buttons", { tabindex: -1 });
  #context;

  constructor(context) {
    this.#context = context;
  }

  update(run) {
    const { commands, select } = this.#context;
    const { status, hasResult, canRetry } = run;
    const canApply = run.result === "unapplied";
    const canRebase = canApply && !run.unfinishedCorrections.length;
    const [live, whole] = [status === "running", status === "succeeded"];
    const canFollow = !live && run.branch && run.stale !== "gone" && !run.rewrite;
    const pr = run.pr ? "Update pull request" : "Pull request";
    draw(this.element, [
      [true, ".quiet", "embed", "Embed", () => commands.embed()],
      [hasResult, ".quiet", "folder", "Worktree", () => commands.open(null)],
      [canRebase, ".quiet", "rebase", "Rebase", () => commands.rebase()],
      [hasResult, ".quiet", "pull", pr, () => commands.pullRequest()],
      [canFollow, "", "reply", "Follow up", () => commands.followUp()],
      [hasResult, "", "diff", "Review", () => select({ tab: "diff" })],
      [live, "", "stop", "Cancel", () => commands.post("cancel")],
      [canApply && !whole, "", "branch", "Apply what merged", () => commands.apply()],
      [canApply && whole, ".primary", "branch", "Apply", () => commands.apply()],
      [canRetry && status === "failed", ".primary", "retry", "Retry", () => commands.retry(null)],
      [status === "interrupted", ".primary", "play", "Resume", () => commands.resume()],
    ]);
  }
}

export class TaskActions {
  element = h("div.buttons.task-actions", { tabindex: -1 });
  #commands;
  #task;

  constructor({ commands }) {
    this.#commands = commands;
  }

  update(run, task) {
    this.#task = task?.id;
    const commands = this.#commands;
    const open = Boolean(task) && run.status !== "running" && run.stale !== "gone";
    const { status, takes_words, work } = task ?? {};
    const failed = open && (status === "failed" || status === "skipped");
    const done = open && SUCCEEDED.has(status) && takes_words && !run.rewrite;
    const hasFiles = open && Boolean(status === "merged" || (work && status !== "dropped"));
    const canDrop = open && run.canDrop(task);
    draw(this.element, [
      [failed, "", "retry", "Retry task", () => commands.retry(this.#task)],
      [done, "", "retry", "Correct task", () => commands.retry(this.#task)],
      [hasFiles, "", "folder", "Task's worktree", () => commands.open(this.#task)],
      [canDrop, "", "dropped", "Drop task", () => commands.drop(this.#task)],
    ]);
  }
}
