// A transcript's entries as a list that follows its end.

import { empty } from "../lib/controls.js";
import { disclosure, h } from "../lib/dom.js";
import { icon, stateIcon } from "../lib/icons.js";
import { clock, duration } from "../lib/format.js";
import { codeBlock, extension } from "../text/highlight.js";
import { markdown } from "../text/markdown.js";

const PAGE = 100;
const NEAR_END = 40;
const CHECK_NAMES = {
  setup: "setup",
  baseline: "base",
  task: "check",
  hook: "hook",
  merge: "merge",
  final: "final",
  repeat: "repeat",
  old_tests: "old tests",
  old_code: "old code",
  empty: "no code",
};

/** Only the last pages are in the DOM. */
export class EntryList {
  #rows = h("div.entries");
  #earlier = h("button.more", { onclick: () => this.#showEarlier() }, "Show earlier");
  #shown = new Map();
  #entries;
  #nothing;
  #first = 0;
  #wanted = PAGE;

  constructor(entries, nothing) {
    this.#entries = entries;
    this.#nothing = empty(nothing);
    this.element = h("div.scroll", { tabindex: 0 }, this.#nothing, this.#earlier, this.#rows);
  }

  update() {
    const { scrollHeight, scrollTop, clientHeight } = this.element;
    const following = scrollHeight - scrollTop - clientHeight < NEAR_END;
    if (following) this.#first = Math.max(this.#first, this.#entries.length - this.#wanted);
    if (this.#draw() && following) this.element.scrollTop = this.element.scrollHeight;
  }

  #showEarlier() {
    const below = this.element.scrollHeight - this.element.scrollTop;
    this.#wanted += PAGE;
    this.#first = Math.max(this.#first - PAGE, 0);
    this.#draw();
    this.element.scrollTop = this.element.scrollHeight - below;
  }

  /** Returns whether anything changed. */
  #draw() {
    this.#nothing.hidden = this.#entries.length > 0;
    this.#earlier.hidden = this.#first === 0;
    for (const [index, { node }] of this.#shown) {
      if (index < this.#first && this.#shown.delete(index)) node.remove();
    }
    let changed = false;
    for (let index = this.#entries.length - 1; index >= this.#first; index -= 1) {
      const [entry, before] = [this.#entries[index], this.#shown.get(index)];
      if (before?.version === entry.version) continue;
      const node = VIEWS[entry.kind](entry, before?.node.open);
      const focused = before?.node.matches(":focus-within");
      this.#rows.insertBefore(node, this.#shown.get(index + 1)?.node ?? null);
      before?.node.remove();
      if (focused) node.querySelector("summary")?.focus();
      this.#shown.set(index, { node, version: entry.version });
      changed = true;
    }
    return changed;
  }
}

const VIEWS = {
  reply: ({ text, open }) => h(open ? "div.reply.streaming" : "div.reply", markdown(text)),
  user: ({ text }) => h("div.from-user", h("strong", "You"), h("p", text)),

  tool(entry, open) {
    const { start, end } = entry;
    const summary = stepSummary(entry, end?.failed, start.name, start.brief);
    return disclosure(
      "details.step",
      summary,
      () => [argumentsView(start.arguments), output(end)],
      open,
    );
  },

  check(entry, open) {
    const { start, end } = entry;
    const failed = end && !end.passed;
    const subject = [start.command, start.tasks.join(", ")].filter(Boolean).join(" · ");
    const summary = stepSummary(entry, failed, CHECK_NAMES[start.kind], subject);
    return disclosure("details.step", summary, () => output(end), open);
  },

  notice({ title, text, output: evidence, tone, at }) {
    const head = h(
      "p.notice-head",
      tone && stateIcon(tone),
      h("span", title),
      h("time", clock(at)),
    );
    return h(
      "div.notice",
      { "data-state": tone },
      head,
      text && markdown(text),
      evidence && codeBlock(evidence),
    );
  },
};

function stepSummary({ end, open }, failed, name, subject) {
  const state = open ? "running" : !end ? "interrupted" : failed ? "failed" : "done";
  return [
    h("span.step-state", { "data-state": state, role: "img", "aria-label": state }, icon(state)),
    h("strong", name),
    h("span.subject", subject),
    end && h("time", duration(end.seconds)),
  ];
}

function output(end) {
  return end && [h("p.caption", "Output"), codeBlock(end.output || "(none)")];
}

function argumentsView(text = "") {
  let values;
  try {
    values = Object.entries(JSON.parse(text));
  } catch {
    return text && codeBlock(text); // The model's JSON was broken, or the journal shortened it.
  }
  const language = extension(String(values.find(([name]) => name === "path")?.[1]));
  return values.map(([name, value]) => [
    h("p.caption", name),
    typeof value === "string"
      ? codeBlock(value, name === "path" ? "" : language)
      : codeBlock(JSON.stringify(value, null, 2), "json"),
  ]);
}
