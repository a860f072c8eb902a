// A unified diff from git, as one table for each file.

import { disclosure, h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { extension, highlight } from "./highlight.js";

const LINES_AT_ONCE = 1000;
const HUNK = /^@@ -(\d+)(?:,\d+)? \+(\d+)/;
const FACT = /^(new file|deleted file|rename from .*|new mode .*|Binary)/;

export function diffView(text) {
  const files = text
    .split(/(?<=\n)(?=diff --git )/)
    .filter((part) => part.startsWith("diff"))
    .map(parseFile);
  let shown = 0;
  const sections = files.map((file) => {
    const open = shown + file.rows.length <= LINES_AT_ONCE;
    if (open) shown += file.rows.length;
    const summary = [
      h("span.path", file.path),
      h("span.muted", file.facts.join(", ")),
      tally([file]),
    ];
    return disclosure("details.file", summary, () => rowsFrom(file, 0), open);
  });
  return h(
    "div.diff",
    h("p.diff-total", `${count(files.length, "file")} changed`, tally(files)),
    sections,
  );
}

function parseFile(text) {
  const lines = text.replace(/\n$/, "").split("\n");
  const firstHunk = lines.findIndex((line) => HUNK.test(line));
  const header = lines.splice(0, firstHunk < 0 ? lines.length : firstHunk);
  let [before, after] = [0, 0];
  const rows = lines.map((line) => {
    const hunk = line.match(HUNK);
    if (hunk) [before, after] = [Number(hunk[1]), Number(hunk[2])];
    if (hunk || line.startsWith("\\")) return { kind: "hunk", text: line };
    const [sign, text] = [line[0], line.slice(1)];
    if (sign === "+") return { kind: "added", sign, text, after: after++ };
    if (sign === "-") return { kind: "removed", sign, text, before: before++ };
    return { kind: "same", text, before: before++, after: after++ };
  });
  const facts = header
    .map((line) => line.match(FACT)?.[1].replace("Binary", "binary"))
    .filter(Boolean);
  return { path: pathOf(header), facts, rows };
}

function pathOf(header) {
  const renamed = header.find((line) => line.startsWith("rename to "));
  if (renamed) return renamed.slice("rename to ".length);
  // The line holds the same path twice, and a path may hold spaces.
  const both = header[0].slice("diff --git ".length);
  return both.slice((both.length + 1) / 2).replace(/^("?)b\//, "$1");
}

function tally(files) {
  const total = (kind) =>
    files.flatMap((file) => file.rows).filter((row) => row.kind === kind).length;
  return h(
    "span.tally",
    h("span.added", `+${total("added")}`),
    h("span.removed", `−${total("removed")}`),
  );
}

function rowsFrom(file, from) {
  const to = from + LINES_AT_ONCE;
  const language = extension(file.path);
  const rows = file.rows.slice(from, to).map(({ kind, sign, text, before, after }) =>
    h(
      `tr.${kind}`,
      [before, after].map((number) => h("td.number", number && String(number))),
      h("td.sign", sign),
      h("td", kind === "hunk" ? text : highlight(text, language)),
    ),
  );
  const onclick = ({ target }) => target.replaceWith(rowsFrom(file, to));
  const more =
    to < file.rows.length &&
    h("button.more", { onclick }, `Show more of ${count(file.rows.length, "line")}`);
  return h("div", h("table", h("tbody", rows)), more);
}
