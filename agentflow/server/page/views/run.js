// One run, live or past. The page and the widget both show it.

import { empty, problem } from "../lib/controls.js";
import { h, redraw } from "../lib/dom.js";
import { Feed } from "../run/feed.js";
import { RunActions } from "./actions.js";
import { Approvals } from "./approvals.js";
import { Commands } from "./commands.js";
import { Graph } from "./graph.js";
import { Inspector } from "./inspector.js";
import { Result } from "./result.js";
import { Summary } from "./summary.js";
import { Timeline } from "./timeline.js";
import { Unsent } from "./unsent.js";

const DRAW_MILLISECONDS = 100;
const TICK_MILLISECONDS = 500;
// A browser hides another origin's refusal, so a widget cannot tell these two apart.
const UNREACHABLE = "The server does not answer, or no longer accepts this token.";

export class RunView {
  element = h("div.run");
  #widths = new Map();
  #resizes = new ResizeObserver((entries) => this.#resized(entries));
  #ticker = setInterval(() => this.#drawSoon(), TICK_MILLISECONDS);
  #due = false;
  #closed = false;
  #selection;
  #listeners;
  #parts;
  #feed;

  /** A selection is {task, tab}, and either may be missing. */
  constructor(api, id, { readOnly = false, selection = {}, ...listeners } = {}) {
    const select = (chosen) => this.#select(chosen);
    this.#feed = new Feed(api, id, () => this.#changed());
    const context = { api, select, commands: readOnly ? null : new Commands(api, this.#feed) };
    const actions = readOnly ? null : new RunActions(context);
    this.#selection = selection;
    this.#listeners = listeners;
    this.#parts = {
      actions,
      summary: new Summary(actions?.element),
      approvals: new Approvals(context),
      unsent: readOnly ? null : new Unsent(),
      result: new Result(context),
      graph: new Graph(select),
      timeline: new Timeline(select),
      inspector: new Inspector(context),
    };
    this.#resizes.observe(this.#parts.graph.element);
    this.#resizes.observe(this.#parts.timeline.element);
  }

  close() {
    this.#closed = true;
    this.#feed.close();
    this.#resizes.disconnect();
    clearInterval(this.#ticker);
  }

  #changed() {
    if (this.#closed) return;
    // This runs in a background tab too, where no frame is drawn.
    if (this.#feed.run.loaded) this.#listeners.onChange?.(this.#feed.run);
    this.#drawSoon();
  }

  #select({ task, tab }) {
    this.#selection = { ...(task && { task }), ...(tab && { tab }) };
    this.#listeners.onSelect?.(this.#selection);
    this.#draw();
    this.#parts.inspector.reveal();
  }

  #resized(entries) {
    for (const { target, contentRect } of entries) this.#widths.set(target, contentRect.width);
    this.#drawSoon(0);
  }

  #drawSoon(delay = DRAW_MILLISECONDS) {
    if (this.#due) return;
    this.#due = true;
    const draw = () => {
      this.#due = false;
      if (!this.#closed) this.#draw();
    };
    setTimeout(() => requestAnimationFrame(draw), delay);
  }

  #draw() {
    const { run, offline, refusal } = this.#feed;
    const { actions, summary, approvals, unsent, result, graph, timeline, inspector } = this.#parts;
    redraw(this.element, [run.loaded || { offline }, refusal?.message], () => {
      if (refusal) return problem(refusal.message);
      if (!run.loaded) return offline ? problem(UNREACHABLE) : empty("Loading…");
      const lower = h("div.lower", timeline.element, inspector.element);
      return [
        summary.element,
        approvals.element,
        unsent?.element,
        result.element,
        graph.element,
        lower,
      ];
    });
    if (!run.loaded) return;
    inspector.update(run, this.#selection);
    for (const part of [timeline, graph]) {
      const width = this.#widths.get(part.element);
      if (width) part.update(run, this.#selection, width);
    }
    summary.update(run, offline);
    approvals.update(run);
    unsent?.update(run);
    result.update(run);
    actions?.update(run);
  }
}
