// The questions that wait for the user.

import { runPath } from "../lib/api.js";
import { actionButton, actionForm } from "../lib/controls.js";
import { h, redraw } from "../lib/dom.js";
import { icon } from "../lib/icons.js";

export class Approvals {
  element = h("section.approvals", { "aria-label": "Approvals", "aria-live": "polite" });
  #cards = new Map();
  #sent = new Set(); // The questions that were answered from this page.
  #context;

  constructor(context) {
    this.#context = context;
  }

  update(run) {
    for (const [id, card] of this.#cards) {
      if (!run.approvals.some((asked) => asked.id === id) && this.#cards.delete(id)) card.remove();
    }
    for (const asked of run.approvals) {
      const { id } = asked;
      if (!this.#cards.has(id)) this.#cards.set(id, this.element.appendChild(card(asked)));
      // An interrupted run lists a question until it is resumed and reads the answer.
      const answered =
        run.status !== "running" && (this.#sent.has(id) || run.answered.includes(id));
      redraw(this.#cards.get(id).lastChild, answered, () =>
        answered
          ? h("p.muted", "Answered. The run goes on with that when it is resumed.")
          : !this.#context.readOnly && this.#form(run, asked),
      );
    }
  }

  #form(run, { id: approval, assumption }) {
    const send = async (answer) => {
      await this.#context.api.send(`${runPath(run.run)}/approve`, { approval, ...answer });
      this.#sent.add(approval);
    };
    const yesOrNo = assumption
      ? [actionButton("button", "Assume that", () => send({ granted: true }))]
      : [
          actionButton("button", "Decline", () => send({ granted: false })),
          actionButton("button.primary", "Approve", () => send({ granted: true })),
        ];
    const text = h("input", {
      required: true,
      "aria-label": "Answer in words",
      placeholder: "Answer in words…",
      // A yes or a no would drop what was typed.
      oninput: () => yesOrNo.forEach((button) => (button.disabled = text.value !== "")),
    });
    const submit = () => send({ text: text.value });
    return actionForm("form.buttons", submit, text, h("button", "Answer"), yesOrNo);
  }
}

function card({ task, subject, assumption }) {
  const who = task ? `Task ${task}` : "The supervisor";
  const title = h("strong", `${who} ${assumption ? "has a question" : "asks for approval"}`);
  const otherwise = assumption && h("p.muted", `With no answer: ${assumption}`);
  const question = h("div", title, h("pre", { tabindex: 0 }, subject), otherwise);
  return h(
    "div.approval",
    { "data-state": "waiting" },
    icon("waiting"),
    question,
    h("div.controls"),
  );
}
