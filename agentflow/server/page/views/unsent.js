// Words that the user was typing when whoever they were for stopped listening.

import { iconButton } from "../lib/controls.js";
import { h, redraw } from "../lib/dom.js";
import { deleteDraft, draftsUnder } from "../lib/drafts.js";

export class Unsent {
  element = h("section.approvals", { "aria-label": "Not sent", "aria-live": "polite" });

  update(run) {
    const left = (kind, isWanted, title) =>
      draftsUnder(`${run.run}.${kind}.`)
        .filter(([id, text]) => text.trim() && !isWanted(id))
        .map(([id, text]) => ({ key: `${run.run}.${kind}.${id}`, text, title: title(id) }));
    const drafts = [
      ...left(
        "answer",
        (id) => run.questions[id],
        () => "The question was closed before you sent this answer",
      ),
      ...left(
        "message",
        (id) => run.listens(id),
        (id) => `${id || "The supervisor"} stopped before you sent this message`,
      ),
    ];
    redraw(this.element, drafts, () => drafts.map(card));
  }
}

function card({ key, text, title }) {
  const discard = iconButton("close", "Discard this text", () => deleteDraft(key));
  return h(
    "div.approval",
    h("header", h("strong", title), discard),
    h("pre", { tabindex: 0 }, text),
  );
}
