// What the tests show of a run's result, and what a reader must not miss.

import { forPage } from "../lib/cures.js";
import { disclosure, h } from "../lib/dom.js";
import { count, headline, whole } from "../lib/format.js";
import { inline } from "../text/markdown.js";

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

export const describeCounts = (tests) =>
  tests
    ? ["passed", "failed", "skipped"].map((how) => `${whole(tests[how])} ${how}`).join(", ")
    : "only an exit status is known";

/** Groups of {label, items}. The items of `tests` are names, and `neutral` ones are no warning. */
export function evidenceOf(run) {
  const counts = run.checks.map(
    ({ command, passed, tests }) =>
      `\`${headline(command)}\` ${passed ? "passes" : "fails"}: ${describeCounts(tests)}.`,
  );
  const untested = run.status === "running" ? "The run has not ended." : "None ran on this tree.";
  // Runs of the first format have a verdict and no counts.
  if (!counts.length && run.verified != null)
    counts.push(`The check ${run.verified ? "passes" : "fails"}. Its counts were not stored.`);
  const proving = counts.length ? (run.tests.proving ?? []) : [];
  const groups = [
    { label: "Checks", items: counts.length ? counts : [untested], neutral: counts.length > 0 },
    { label: "Fail without the change", items: proving, tests: true, neutral: true },
    ...caveatsOf(run),
  ];
  return groups.filter(({ items }) => items.length);
}

export function caveatsOf(run) {
  const { files, tests } = run;
  // The report lists removed and skipped tests twice: by name, and with their reasons as changed.
  const flagged = tests.changed ? { ...tests, removed: [], skipped: [] } : tests;
  const refused = (silently) =>
    run.refusals
      .filter(({ reason }) => Boolean(reason) === silently)
      .map(({ subject }) => headline(subject.replace(/\s+/g, " ")));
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
    { label: "Not shown by the check", items: run.caveats.map(forPage) },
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
    { label: "Declined", items: refused(false) },
    { label: "Not done, as nobody answered", items: refused(true) },
    { label: "Warnings", items: run.warnings.map(forPage) },
  ];
  return caveats.filter(({ items }) => items.length);
}

export const evidenceView = (groups) => groups.map(groupView);

function groupView({ label, items, tests, neutral }) {
  const list = (some) =>
    h(
      "ul",
      some.map((item) => h("li", tests ? h("code", item) : inline(item))),
    );
  const rest = items.slice(NAMED_AT_ONCE);
  const more = rest.length > 0 && disclosure("details", `${rest.length} more`, () => list(rest));
  const title = tests ? `${label} (${count(items.length, "test")})` : label;
  return h(
    `div.caveat${tests ? ".tests" : ""}${neutral ? ".neutral" : ""}`,
    h("strong", title),
    h("div", list(items.slice(0, NAMED_AT_ONCE)), more),
  );
}
