// One file of a review: its name, its lines, and a box for a comment under any of them.

import { actionButton, iconButton } from "../../lib/controls.js";
import { disclosure, h, useArrowKeys } from "../../lib/dom.js";
import { count, whole } from "../../lib/format.js";
import { patchParser } from "../../text/diff.js";
import { extension, highlight } from "../../text/highlight.js";
import { describePlace } from "./comments.js";

const NO_FILE = "000000";
const KINDS = { 100644: "a file", 100755: "executable", 120000: "a link", 160000: "a submodule" };

export class FileView {
  #rows = h("tbody");
  #more = h("div");
  #parse = patchParser();
  #linesRead = 0;
  #file;
  #context;

  /** `context` is {task, comments, readPage}. With no `comments`, the view is read-only. */
  constructor(file, context) {
    [this.#file, this.#context] = [file, context];
    const summary = [h("span.path", file.path), h("span.muted", factsOf(file)), tally([file])];
    this.element = disclosure("details.file", summary, () => this.#body(), Boolean(file.page));
    useArrowKeys(this.#rows, "button.line");
  }

  reveal() {
    this.element.open = true;
    this.element.scrollIntoView({ block: "start" });
    this.element.firstChild.focus({ preventScroll: true });
  }

  #body() {
    const { page, id } = this.#file;
    const read = async () => this.#add(await this.#context.readPage(id, this.#linesRead));
    const button = actionButton("button.more", "Show the lines", read);
    this.#more.append(button);
    if (page) this.#add(page);
    else button.click();
    return [h("table", this.#rows), this.#more];
  }

  #add({ lines, left }) {
    const hadFocus = this.#more.matches(":focus-within");
    const rows = this.#parse(lines).flatMap((row) => this.#row(row));
    this.#rows.append(...rows);
    const first = rows.map((row) => row.querySelector("button.line")).find(Boolean);
    if (first && !this.#linesRead) first.tabIndex = 0;
    if (hadFocus) first?.focus();
    this.#linesRead += lines.length;
    this.#more.hidden = !left;
    this.#more.firstChild.textContent = `Show more (${count(left, "line")} left)`;
  }

  #row({ kind, sign, text, before, after }) {
    const { task, comments } = this.#context;
    const { path } = this.#file;
    const side = kind === "removed" ? "old" : "new";
    const place = { task, path, side, line: after ?? before, code: text };
    const button =
      comments &&
      kind !== "hunk" &&
      h("button.line", {
        tabindex: -1,
        "aria-label": `Comment on ${describePlace(place)}`,
        onclick: () => this.#openComment(row, place),
      });
    const row = h(
      `tr.${kind}`,
      [before, after].map((number) => h("td.number", number && String(number))),
      h("td.sign", sign, button),
      h("td", kind === "hunk" ? text : highlight(text, extension(path))),
    );
    return button && comments.at(place) ? [row, this.#commentRow(row, place)] : [row];
  }

  #openComment(row, place) {
    if (!row.nextSibling?.matches(".comment")) row.after(this.#commentRow(row, place));
    row.nextSibling.querySelector("textarea").focus();
  }

  #commentRow(row, place) {
    const { comments } = this.#context;
    const leave = (keep) => {
      row.querySelector("button.line").focus();
      if (keep) return;
      comments.write(place, "");
      box.remove();
    };
    const text = h(
      "textarea",
      {
        rows: 2,
        placeholder: "What should change here?",
        "aria-label": `Your comment on ${describePlace(place)}`,
        oninput: () => comments.write(place, text.value),
        onkeydown: ({ key }) => key === "Escape" && leave(text.value.trim()),
      },
      comments.at(place)?.text,
    );
    const remove = iconButton("close", "Delete this comment", () => leave(false));
    const box = h("tr.comment", h("td", { colspan: 4 }, h("div", text, remove)));
    return box;
  }
}

function factsOf({ path, old_path, modes: [before, after], binary }) {
  const modeChanged = before !== after && ![before, after].includes(NO_FILE);
  return [
    before === NO_FILE && "new file",
    after === NO_FILE && "deleted",
    old_path !== path && `renamed from ${old_path}`,
    modeChanged && `was ${KINDS[before]}`,
    (modeChanged || (before === NO_FILE && after !== "100644")) && KINDS[after],
    binary && "binary",
  ]
    .filter(Boolean)
    .join(", ");
}

export function tally(files) {
  const total = (kind) => whole(files.reduce((sum, file) => sum + file[kind], 0));
  return h(
    "span.tally",
    h("span.added", `+${total("added")}`),
    h("span.removed", `−${total("removed")}`),
  );
}
