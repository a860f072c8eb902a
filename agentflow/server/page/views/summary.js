// The head of a run: its goal, its counters, and whether its result can be trusted.

import { disclosure, h, redraw } from "../lib/dom.js";
import { icon, stateIcon } from "../lib/icons.js";
import { link } from "../lib/route.js";
import { capitalise, clock, compact, count, dollars, headline } from "../lib/format.js";
import { SUCCEEDED } from "../run/run.js";
import { inline } from "../text/markdown.js";

const STATE_NAMES = { waiting: "Needs you", queued: "Merging" };
const FLAGS = {
  rewritten: "Passing only because the test was changed",
  already_failing: "Failing before this run",
  flaky: "Flaky",
  removed: "Removed",
  skipped: "Newly skipped",
};
const CHANGES = {
  fails: "fails in its old form",
  removed: "was removed",
  skipped: "is now skipped",
  added_skipped: "is new, and skipped or expected to fail",
};
const NAMED_AT_ONCE = 4;

export const stateName = (state) => STATE_NAMES[state] ?? capitalise(state);

export function badge(state) {
  return h("span.badge", { "data-state": state }, stateIcon(state), stateName(state));
}

export class Summary {
  #state = h("span.run-state", { role: "status" });
  #about = h("div.about");
  #counters = h("dl.counters");
  #goal = h("div.goal");
  #readOnly;

  verdict = h("section.verdict", { "aria-label": "Result" });

  /** `actions` is the element with the run's buttons. A read-only view has none. */
  constructor(actions) {
    this.#readOnly = !actions;
    const top = h("div.run-top", this.#state, this.#about, actions);
    this.element = h("header.run-head", top, h("div.run-title", this.#goal, this.#counters));
  }

  update(run, offline) {
    redraw(this.#state, [run.state, offline], () => [
      badge(run.state),
      offline && h("span.offline", "Reconnecting…"),
    ]);
    redraw(this.#about, true, () => this.#describe(run));
    redraw(this.#goal, true, () => goalView(run.goal));
    const counters = countersOf(run);
    redraw(this.#counters, counters, () =>
      counters.map(([name, value, title]) => h("div", { title }, h("dt", name), h("dd", value))),
    );
    const verdict = verdictOf(run);
    const caveats = caveatsOf(run);
    this.verdict.hidden = !verdict && !caveats.length;
    this.verdict.dataset.state = verdict?.state ?? "idle";
    redraw(this.verdict, [verdict, caveats], () => [
      verdict &&
        h(
          "p.verdict-line",
          icon(verdict.state),
          h("strong", verdict.title),
          h("span", inline(verdict.detail)),
        ),
      caveats.map(caveatView),
    ]);
  }

  #describe({ run, branch, model, follows }) {
    const earlier = this.#readOnly ? follows : h("a", { href: link({ run: follows }) }, follows);
    return [
      h("span.mono", branch && icon("branch"), branch ?? run),
      model && h("span", model),
      follows && h("span", "follows ", earlier),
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
  const done = [...run.tasks.values()].filter((task) => SUCCEEDED.has(task.status)).length;
  const [read, cached, written] = [input_tokens, cached_tokens, output_tokens].map(compact);
  const tokens = `${read} in (${cached} cached), ${written} out`;
  return [
    ["Tasks", `${done}/${run.tasks.size}`, "Merged or answered"],
    [
      "Tokens",
      compact(input_tokens + output_tokens),
      `${tokens}, in ${count(requests, "request")}`,
    ],
    ["Cost", cost == null ? "–" : dollars(cost), cost == null ? "No price is known" : "US dollars"],
    ["Time", clock(run.elapsed), "Without the pauses before a resume"],
  ];
}

function verdictOf(run) {
  const { verified, reason, tip } = run;
  const check = run.check ? `\`${headline(run.check.command)}\`` : "The check";
  const verdict = (state, title, detail) => ({ state, title, detail });
  if (run.status === "running") return null;
  if (run.status === "interrupted")
    return verdict(
      "interrupted",
      "Interrupted",
      reason || "Its process has ended. The work so far is saved.",
    );
  if (run.status === "failed")
    return verdict(
      "failed",
      "Run failed",
      verified ? `${reason} ${check} passes on what did merge.` : reason,
    );
  if (run.stale) return verdict("unverified", "Not verified", reason);
  if (verified)
    return verdict(
      "verified",
      "Verified",
      `${check} passes on the branch's tip, \`${tip.slice(0, 7)}\`. ${evidenceOf(run)}`,
    );
  if (verified === false && !(run.checks.length && run.checks.every(({ passed }) => passed)))
    return verdict(
      "unverified",
      "Not verified",
      `${check} still fails, as it did before this run. ${evidenceOf(run)}`,
    );
  if (verified === false || (run.changed && run.caveats.length))
    return verdict("unverified", "Not verified", `${check} does not show that this change works.`);
  if (run.changed) return verdict("unverified", "Not verified", "No tests ran on this change.");
  return verdict(
    "done",
    "Finished",
    run.branch ? "No file was changed." : "Every task ran in place.",
  );
}

function evidenceOf(run) {
  const counts = run.checks.map(({ tests }) =>
    tests
      ? `${tests.passed} passed, ${tests.failed} failed, ${tests.skipped} skipped.`
      : "Only an exit status is known.",
  );
  const proving = run.tests.proving?.length;
  return [...counts, proving ? `The change is shown by ${count(proving, "test")}.` : ""].join(" ");
}

function caveatsOf(run) {
  const failures = [...run.tasks.values()].filter((task) => task.status === "failed");
  const { files, tests } = run;
  // The report lists removed and skipped tests twice: by name, and with their reasons as changed.
  const flagged = tests.changed ? { ...tests, removed: [], skipped: [] } : tests;
  const caveats = [
    {
      label: "Changed tests",
      items: (tests.changed ?? []).map(
        ({ test, change, reason }) =>
          `\`${test}\` ${CHANGES[change]}. ${reason || "No reason was given."}`,
      ),
    },
    ...Object.entries(FLAGS).map(([kind, label]) => ({
      label,
      items: flagged[kind] ?? [],
      tests: true,
    })),
    {
      label: "Assumed, as nobody answered",
      items: run.assumptions.map(({ question, assumption }) => `${question} ${assumption}`),
    },
    { label: "Not shown by the check", items: run.caveats },
    {
      label: "Written, but not committed",
      items: files
        .filter(({ kind }) => kind === "saved")
        .flatMap(({ files, place }) => files.map((file) => `\`${file}\`, saved in \`${place}\``)),
    },
    {
      label: "Very large files",
      items: files.filter(({ kind }) => kind === "large").flatMap(({ files }) => files),
    },
    {
      label: "Why tasks failed",
      items: failures.map((task) => `${task.id}: ${headline(task.summary)}`),
    },
    { label: "Declined", items: run.declined.map(headline) },
    { label: "Warnings", items: run.warnings },
  ];
  return caveats.filter(({ items }) => items.length);
}

function caveatView({ label, items, tests }) {
  const list = (some) =>
    h(
      "ul",
      some.map((item) => h("li", tests ? h("code", item) : inline(item))),
    );
  const rest = items.slice(NAMED_AT_ONCE);
  const more = rest.length > 0 && disclosure("details", `${rest.length} more`, () => list(rest));
  const title = tests ? `${label} (${count(items.length, "test")})` : label;
  return h(
    tests ? "div.caveat.tests" : "div.caveat",
    h("strong", title),
    h("div", list(items.slice(0, NAMED_AT_ONCE)), more),
  );
}
