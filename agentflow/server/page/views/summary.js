// The head of a run: its state, its settings, its goal and its counters.

import { disclosure, h, redraw } from "../lib/dom.js";
import { icon, stateIcon } from "../lib/icons.js";
import { link } from "../lib/route.js";
import { capitalise, clock, compact, count, dollars, headline } from "../lib/format.js";
import { SUCCEEDED } from "../run/run.js";
import { anchor } from "../text/markdown.js";

const STATE_NAMES = { waiting: "Needs you", queued: "Merging" };

export const stateName = (state) => STATE_NAMES[state] ?? capitalise(state);

export function badge(state) {
  return h("span.badge", { "data-state": state }, stateIcon(state), stateName(state));
}

export class Summary {
  #state = h("span.run-state", { role: "status" });
  #applied = h("span", badge("applied"));
  #about = h("div.about");
  #counters = h("dl.counters");
  #goal = h("div.goal");
  #readOnly;

  /** `actions` is the element with the run's buttons. A read-only view has none. */
  constructor(actions) {
    this.#readOnly = !actions;
    const top = h("div.run-top", this.#state, this.#applied, actions);
    const title = h("div.run-title", h("div", this.#goal, this.#about), this.#counters);
    this.element = h("header.run-head", top, title);
  }

  update(run, offline) {
    redraw(this.#state, [run.state, offline], () => [
      badge(run.state),
      offline && h("span.offline", "Reconnecting…"),
    ]);
    this.#applied.hidden = run.result !== "applied";
    redraw(this.#about, [run.settings, run.sandboxed, run.pr], () => this.#describe(run));
    redraw(this.#goal, true, () => goalView(run.goal));
    const counters = countersOf(run);
    redraw(this.#counters, counters, () =>
      counters.map(({ name, value, limit, title }) =>
        h("div", { title }, h("dt", name), h("dd", value, limit && h("small", ` of ${limit}`))),
      ),
    );
  }

  #describe({ run, branch, model, settings, sandboxed, follows, issue, pr }) {
    const earlier = this.#readOnly ? follows : h("a", { href: link({ run: follows }) }, follows);
    const numbered = (noun, address) =>
      /^https?:/.test(address) && anchor(address, `${noun} ${address.split("/").at(-1)}`);
    return [
      h("span.mono", branch && icon("branch"), branch ?? run),
      model && h("span", settings.model ?? model),
      settings.review_plan && h("span", "plans wait for approval"),
      !sandboxed && h("span.offline", "no sandbox"),
      follows && h("span", "follows ", earlier),
      issue && numbered("issue", issue),
      pr && numbered("pull request", pr),
    ];
  }
}

function goalView(goal) {
  const title = h("h1", headline(goal) || "Untitled flow");
  if (goal.trim() === headline(goal) && goal.length < 140) return title;
  return [title, disclosure("details.whole-goal", "The whole task", () => h("p", goal))];
}

function countersOf(run) {
  const { requests, input_tokens, output_tokens, cached_tokens, cost } = run.usage;
  const { max_cost, max_tokens } = run.settings;
  const done = [...run.tasks.values()].filter((task) => SUCCEEDED.has(task.status)).length;
  const [read, cached, written] = [input_tokens, cached_tokens, output_tokens].map(compact);
  const unpriced = run.unpriced.join(", ");
  return [
    { name: "Tasks", value: `${done}/${run.tasks.size}`, title: "Merged or answered" },
    {
      name: "Tokens",
      value: compact(input_tokens + output_tokens),
      limit: max_tokens && compact(max_tokens),
      title: `${read} in (${cached} cached), ${written} out, in ${count(requests, "request")}`,
    },
    {
      name: "Cost",
      value: cost == null ? "–" : `${unpriced && "≥ "}${dollars(cost)}`,
      limit: max_cost && `$${max_cost}`,
      title: unpriced ? `No price is known for ${unpriced}` : "US dollars",
    },
    { name: "Time", value: clock(run.elapsed), title: "Without the pauses before a resume" },
  ];
}
