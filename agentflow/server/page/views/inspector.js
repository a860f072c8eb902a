// The details of the run, or of one task.

import { actionForm, iconButton } from "../lib/controls.js";
import { h, redraw, useArrowKeys, setAttribute, setChildren, setText } from "../lib/dom.js";
import { deleteDraft, withDraft } from "../lib/drafts.js";
import { capitalise, compact, dollars } from "../lib/format.js";
import { markdown } from "../text/markdown.js";
import { TaskActions } from "./actions.js";
import { EntryList } from "./entries.js";
import { Review } from "./review/review.js";
import { badge } from "./summary.js";

const TABS = ["answer", "conversation", "diff", "checks", "notices"];

export class Inspector {
  #title = h("div.inspector-title");
  #goal = h("p.task-goal", { tabindex: 0 });
  #tabs = new Map(TABS.map((name) => [name, this.#tab(name)]));
  #body = h("div.tab-panel", { role: "tabpanel" });
  #steering = h("div");
  #actions;
  #context;
  #run;
  #taskId;
  #showing;
  #pane;

  /** `context` is {api, select, commands}. A read-only view has no `commands`. */
  constructor(context) {
    this.#context = context;
    this.#actions = context.commands && new TaskActions(context);
    const tabs = h("div.tabs", { role: "tablist", "aria-label": "Details" }, [
      ...this.#tabs.values(),
    ]);
    useArrowKeys(tabs, "[role=tab]:not([hidden])", (tab) => tab.click());
    const widen = iconButton("widen", "Widen", () => {
      widen.ariaPressed = String(this.element.classList.toggle("wide"));
    });
    const head = h("header", this.#title, widen);
    this.element = h(
      "section.panel.inspector",
      { "aria-label": "Details" },
      head,
      this.#goal,
      tabs,
      this.#body,
      this.#steering,
      this.#actions?.element,
    );
  }

  update(run, selection) {
    const task = run.tasks.get(selection.task);
    const id = task?.id ?? null;
    const transcript = run.activity.transcript(id);
    const absent = { answer: task || !run.answer, diff: !run.branch };
    const offered = TABS.filter((name) => !absent[name]);
    const tab = offered.includes(selection.tab) ? selection.tab : offered[0];
    if (id !== this.#taskId || tab !== this.#showing) {
      this.#pane = this.#open(tab, run, id);
      setChildren(this.#body, this.#pane.element);
      this.#body.ariaLabel = capitalise(tab);
    }
    [this.#run, this.#taskId, this.#showing] = [run, id, tab];
    this.#drawHead(task);
    for (const [name, button] of this.#tabs) {
      button.hidden = !offered.includes(name);
      button.tabIndex = name === tab ? 0 : -1;
      setAttribute(button, "aria-selected", String(name === tab));
      setText(button.lastChild, String(transcript[name]?.length || ""));
    }
    const steers = this.#context.commands && run.listens(id) && tab !== "diff";
    redraw(this.#steering, [steers, id], () => steers && this.#messageForm(run, id));
    this.#actions?.update(run, task);
    this.#pane.update?.();
  }

  /** A review fills the window, so it takes the focus too. */
  reveal() {
    const tab = this.#tabs.get(this.#showing);
    if (this.#showing !== "diff") return tab.parentNode.scrollIntoView({ block: "nearest" });
    this.element.scrollIntoView({ block: "start" });
    tab.focus({ preventScroll: true });
  }

  #tab(name) {
    const onclick = () => this.#context.select({ task: this.#taskId, tab: name });
    return h("button.tab", { role: "tab", onclick }, capitalise(name), h("span.count"));
  }

  #drawHead(task) {
    this.#goal.hidden = !task;
    const after = task?.needs.length ? `After ${task.needs.join(", ")}: ` : "";
    setText(this.#goal, after + (task?.goal ?? ""));
    redraw(this.#title, [task?.id], () => {
      if (!task) return h("h2", "Run");
      const back = h("button.crumb", { onclick: () => this.#context.select({}) }, "Run");
      return [back, h("h2", task.id), h("span.facts")];
    });
    if (!task) return;
    const { input_tokens, output_tokens, cost } = task.usage;
    const tokens = input_tokens + output_tokens;
    const facts = [
      task.agent,
      tokens && `${compact(tokens)} tokens`,
      cost != null && dollars(cost),
    ].filter(Boolean);
    const state = this.#run.stateOf(task);
    redraw(this.#title.lastChild, [state, facts], () => [
      badge(state),
      h("span.muted", facts.join(" · ")),
    ]);
  }

  #open(tab, run, id) {
    const { entries, checks, notices } = run.activity.transcript(id);
    switch (tab) {
      case "answer":
        return answerPane(run);
      case "diff":
        return new Review(this.#context, run, id);
      case "checks":
        return new EntryList(checks, "No check has run.");
      case "notices":
        return new EntryList(notices, "No notices.");
      default:
        return new EntryList(entries, "Nothing has been said yet.");
    }
  }

  #messageForm(run, task) {
    const draft = `${run.run}.message.${task ?? ""}`;
    const [label, placeholder] = task
      ? ["Message to this worker", "Tell this worker something…"]
      : ["Message to the supervisor", "Add to the request…"];
    const attributes = { required: true, rows: 1, "aria-label": label, placeholder };
    const text = withDraft(draft, h("textarea", attributes));
    const send = async () => {
      await this.#context.commands.post("send", { task: task ?? "supervisor", text: text.value });
      text.value = "";
      deleteDraft(draft);
    };
    return actionForm("form.steering", send, text, h("button", "Send"));
  }
}

/** A retry or a drop gives the run another answer. */
function answerPane(run) {
  const element = h("div.scroll.answer", { tabindex: 0 });
  return { element, update: () => redraw(element, run.answer, () => markdown(run.answer)) };
}
