// The Markdown that models write, as DOM nodes. HTML stays text, and an image is only a link.

import { h } from "../lib/dom.js";
import { codeBlock } from "./highlight.js";

const DEEPEST = 8;
const FENCE = /^\s*(`{3,9}|~{3,9}) ?([\w+-]{0,20})[^`]*$/;
const HEADING = /^(#{1,6}) +(.*)/;
const RULE = /^ {0,3}(-{3,}|\*{3,}|_{3,}) *$/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)]) +/;
const QUOTE = /^ {0,3}> ?/;
const TABLE_RULE = /^(?=.*\|)(?=.*-)[ :|-]+$/;
// Every repeat is bounded, so that no text takes quadratic time.
const INLINE = new RegExp(
  [
    /\\(?<escaped>[\\`*_[\]|#<>~])/,
    /(?<ticks>`{1,3})(?<code>[^`].{0,999}?)\k<ticks>/,
    /!?\[(?<label>[^[\]]{1,500})\]\((?<target>(?:[^\s()]|\([^\s()]{0,200}\)){1,2000})\)/,
    /(?<address>https?:\/\/[^\s<>]{0,2000}[^\s<>.,;:!?)'"*])/,
    /\*\*(?<strong>\S.{0,999}?)\*\*(?!\*)/,
    /~~(?<del>\S.{0,999}?)~~/,
    /(?<![\w*])(?<mark>[*_])(?<em>[^\s*_].{0,499}?)(?<!\s)\k<mark>(?![\w*])/,
  ]
    .map((form) => form.source)
    .join("|"),
  "gs",
);

export function markdown(text) {
  return h("div.markdown", blocks(text.split(/\r?\n/), 0));
}

export function inline(text, depth = 0) {
  if (depth > DEEPEST) return [text];
  const parts = [];
  let done = 0;
  for (const match of text.matchAll(INLINE)) {
    parts.push(text.slice(done, match.index), span(match, depth + 1));
    done = match.index + match[0].length;
  }
  return [...parts, text.slice(done)];
}

function span(match, depth) {
  const { escaped, code, label, target, address } = match.groups;
  if (escaped) return escaped;
  if (code) return h("code", code);
  if (address) return anchor(address, address);
  if (label) return /^https?:\/\//i.test(target) ? anchor(target, label) : match[0];
  const tag = ["strong", "del", "em"].find((name) => match.groups[name]);
  return h(tag, inline(match.groups[tag], depth));
}

export function anchor(href, label) {
  return h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, label);
}

/** Each reader takes the lines and a position, and gives a node and the position after it. */
function blocks(lines, depth) {
  if (depth > DEEPEST) return [h("p", lines.join("\n"))];
  const nodes = [];
  for (let at = 0; at < lines.length;) {
    const [node, next] = lines[at].trim()
      ? (readerAt(lines, at) ?? paragraph)(lines, at, depth)
      : [null, at + 1];
    nodes.push(node);
    at = next;
  }
  return nodes;
}

function readerAt(lines, at) {
  const line = lines[at];
  if (FENCE.test(line)) return fence;
  if (HEADING.test(line)) return heading;
  if (RULE.test(line)) return () => [h("hr"), at + 1];
  if (QUOTE.test(line)) return quote;
  if (ITEM.test(line)) return list;
  if (line.includes("|") && TABLE_RULE.test(lines[at + 1]?.slice(0, 500) ?? "")) return table;
}

function endOf(lines, from, belongs) {
  let at = from;
  while (at < lines.length && belongs(lines[at], at)) at += 1;
  return at;
}

function paragraph(lines, at) {
  const end = endOf(lines, at + 1, (line, index) => line.trim() && !readerAt(lines, index));
  return [h("p", inline(lines.slice(at, end).join("\n"))), end];
}

function fence(lines, at) {
  const [, marks, language] = lines[at].match(FENCE);
  const end = endOf(lines, at + 1, (line) => !line.trim().startsWith(marks));
  return [codeBlock(lines.slice(at + 1, end).join("\n"), language.toLowerCase()), end + 1];
}

function heading(lines, at) {
  const [, marks, text] = lines[at].match(HEADING);
  return [h(`h${Math.min(marks.length + 2, 6)}`, inline(text)), at + 1];
}

function quote(lines, at, depth) {
  const end = endOf(lines, at, (line) => QUOTE.test(line));
  const inner = lines.slice(at, end).map((line) => line.replace(QUOTE, ""));
  return [h("blockquote", blocks(inner, depth + 1)), end];
}

function list(lines, from, depth) {
  const [, indent, start] = lines[from].match(ITEM);
  const inside = (line) => !line.trim() || line.startsWith(`${indent}  `);
  const items = [];
  let at = from;
  for (let item; (item = lines[at]?.match(ITEM)) && !item[2] === !start;) {
    const end = endOf(lines, at + 1, inside);
    const margin = new RegExp(`^ {0,${item[0].length}}`);
    const rest = lines.slice(at + 1, end).map((line) => line.replace(margin, ""));
    items.push(h("li", blocks([lines[at].slice(item[0].length), ...rest], depth + 1)));
    at = end;
  }
  return [h(start ? "ol" : "ul", { start }, items), at];
}

function table(lines, at) {
  const end = endOf(lines, at + 2, (line) => line.includes("|"));
  const cells = (line) =>
    line
      .trim()
      .replace(/^\||\|$/g, "")
      .split(/(?<!\\)\|/);
  const row = (tag, line) =>
    h(
      "tr",
      cells(line).map((cell) => h(tag, inline(cell.trim()))),
    );
  const body = lines.slice(at + 2, end).map((line) => row("td", line));
  return [h("table", h("thead", row("th", lines[at])), h("tbody", body)), end];
}
