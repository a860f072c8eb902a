// The details of the run, or of one task.

import { runPath } from "../lib/api.js";
import { actionForm, empty, iconButton, problem } from "../lib/controls.js";
import { h, redraw, useArrowKeys, setAttribute, setChildren, setText } from "../lib/dom.js";
import { capitalise, compact, dollars } from "../lib/format.js";
import { diffView } from "../text/diff.js";
import { markdown } from "../text/markdown.js";
import { EntryList } from "./entries.js";
import { badge } from "./summary.js";

const TABS = ["answer", "conversation", "diff", "checks", "notices"];

export class Inspector {
  #title = h("div.inspector-title");
  #goal = h("p.task-goal", { tabindex: 0 });
  #tabs = new Map(TABS.map((name) => [name, this.#tab(name)]));
  #body = h("div.tab-panel", { role: "tabpanel" });
  #message = h("input", {
    required: true,
    "aria-label": "Message to this worker",
    placeholder: "Tell this worker something…",
  });
  #messageForm = actionForm(
    "form.steering",
    () => this.#send(),
    this.#message,
    h("button", "Send"),
  );
  #context;
  #run;
  #taskId;
  #showing;
  #pane;

  /** `context` is {api, select, readOnly}. */
  constructor(context) {
    this.#context = context;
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
      this.#messageForm,
    );
  }

  update(run, selection) {
    const task = run.tasks.get(selection.task);
    const id = task?.id ?? null;
    const transcript = run.activity.transcript(id);
    const answered = !task && Boolean(run.answer);
    const offered = TABS.filter((name) => name !== "answer" || answered);
    const tab = offered.includes(selection.tab) ? selection.tab : offered[0];
    if (id !== this.#taskId) this.#messageForm.reset();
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
    this.#messageForm.hidden = this.#context.readOnly || task?.status !== "running";
    this.#pane.update?.();
  }

  #tab(name) {
    const onclick = () => this.#context.select({ task: this.#taskId, tab: name });
    return h("button.tab", { role: "tab", onclick }, capitalise(name), h("span.count"));
  }

  #drawHead(task) {
    this.#goal.hidden = !task;
    setText(this.#goal, task?.goal ?? "");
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
        return { element: h("div.scroll.answer", { tabindex: 0 }, markdown(run.answer)) };
      case "diff":
        return new DiffPane(this.#context.api, run, id);
      case "checks":
        return new EntryList(checks, "No check has run.");
      case "notices":
        return new EntryList(notices, "No notices.");
      default:
        return new EntryList(entries, "Nothing has been said yet.");
    }
  }

  async #send() {
    const message = { task: this.#taskId, text: this.#message.value };
    await this.#context.api.send(`${runPath(this.#run.run)}/send`, message);
    this.#messageForm.reset();
  }
}

/** Fetches the diff again whenever a commit may have changed it. */
class DiffPane {
  element = h("div.scroll", { tabindex: 0 }, empty("Loading…"));
  #source;
  #stamp;
  #loading = false;

  constructor(api, run, id) {
    this.#source = { api, run, id };
  }

  async update() {
    const { api, run, id } = this.#source;
    const task = run.tasks.get(id);
    const stamp = (
      task ? [run.stateOf(task), task.rounds] : [run.status, run.merged.length]
    ).join();
    if (stamp === this.#stamp || this.#loading) return;
    [this.#stamp, this.#loading] = [stamp, true];
    try {
      const query = id ? `?task=${encodeURIComponent(id)}` : "";
      const answer = await api.get(`${runPath(run.run)}/diff${query}`);
      redraw(this.element, answer, () => [
        answer.truncated && problem("This diff is cut short. `agentflow diff` prints all of it."),
        answer.diff && answer.note && problem(answer.note),
        answer.diff ? diffView(answer.diff) : empty(answer.note || "No change has been committed."),
      ]);
    } catch (error) {
      redraw(this.element, error.message, () => problem(error.message));
    }
    this.#loading = false;
    this.update();
  }
}
