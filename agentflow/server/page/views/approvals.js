// The questions and plans that wait for the user.

import { actionButton, actionForm } from "../lib/controls.js";
import { h, redraw, setText } from "../lib/dom.js";
import { deleteDraft, withDraft } from "../lib/drafts.js";
import { clock, count } from "../lib/format.js";
import { icon } from "../lib/icons.js";

export class Approvals {
  element = h("section.approvals", { "aria-label": "Approvals", "aria-live": "polite" });
  #cards = new Map();
  #commands;

  /** A read-only view has no `commands`. */
  constructor({ commands }) {
    this.#commands = commands;
  }

  update(run) {
    for (const [id, { element }] of this.#cards) {
      if (!run.questions[id] && this.#cards.delete(id)) element.remove();
    }
    for (const question of run.approvals) {
      const asked = { ...question, ...run.questions[question.id] };
      if (!this.#cards.has(asked.id)) this.#add(asked);
      const { controls, deadline } = this.#cards.get(asked.id);
      // An interrupted run lists a question until it is resumed and reads the answer.
      const answered = run.status !== "running" && run.answered.includes(asked.id);
      setText(deadline, run.status === "running" ? describeDeadline(asked) : "");
      redraw(controls, answered, () =>
        answered
          ? h("p.muted", "Answered. The run goes on with that when it is resumed.")
          : this.#commands && this.#form(run, asked),
      );
    }
  }

  #add({ id, task, subject, assumption, plan }) {
    const who = task ? `Task ${task}` : "The supervisor";
    const title = plan
      ? `A plan of ${count(plan.tasks.length, "task")} waits for your approval`
      : `${who} ${assumption ? "has a question" : "asks for approval"}`;
    const [controls, deadline] = [h("div.controls"), h("span.muted", { "aria-live": "off" })];
    const element = h(
      "div.approval",
      { "data-state": "waiting" },
      h("header", icon("waiting"), h("strong", title), deadline),
      plan ? planView(plan) : h("pre", { tabindex: 0 }, subject),
      assumption && h("p.muted", `It would assume: ${assumption}`),
      controls,
    );
    this.#cards.set(id, { element: this.element.appendChild(element), controls, deadline });
  }

  #form(run, { id: approval, assumption, plan }) {
    const draft = `${run.run}.answer.${approval}`;
    const send = async (answer) => {
      await this.#commands.post("approve", { approval, ...answer });
      deleteDraft(draft);
    };
    const yesOrNo = assumption
      ? [actionButton("button", "Assume that", () => send({ granted: true }))]
      : [
          actionButton("button", "Decline", () => send({ granted: false })),
          actionButton("button.primary", "Approve", () => send({ granted: true })),
        ];
    // A flow has no supervisor to revise it.
    if (plan && !plan.yaml) return h("div.buttons", yesOrNo);
    const label = plan ? "How should the plan change?" : "Your answer";
    const attributes = { required: true, "aria-label": label, placeholder: label, rows: 1 };
    const text = withDraft(draft, h("textarea", attributes));
    const edit = plan && actionButton("button", "Edit as YAML", () => fillIn(plan.yaml));
    // Any of these would drop what was typed.
    const guard = () => {
      for (const button of [...yesOrNo, edit || {}]) button.disabled = text.value !== "";
    };
    const fillIn = (yaml) => {
      Object.assign(text, { value: yaml, rows: 12 }).focus();
      text.dispatchEvent(new Event("input"));
    };
    text.addEventListener("input", guard);
    guard();
    const answer = h("button", plan ? "Revise" : "Answer");
    return actionForm(
      "form.buttons",
      () => send({ text: text.value }),
      text,
      answer,
      edit,
      yesOrNo,
    );
  }
}

function describeDeadline({ deadline, plan, assumption }) {
  const then = plan ? "the run pauses" : assumption ? "it goes on" : "it is not done";
  return `With no answer in ${clock(deadline - Date.now() / 1000)}, ${then}.`;
}

function planView({ tasks, check, notes }) {
  const code = (texts) => [texts].flat().flatMap((text) => (text ? [h("code", text), " "] : []));
  const facts = (pairs) =>
    h(
      "dl",
      Object.entries(pairs).map(([name, it]) => it.length > 0 && [h("dt", name), h("dd", it)]),
    );
  const items = tasks.map(({ id, goal, needs, files, agent, check }) =>
    h(
      "li",
      h("strong", id),
      h("p", goal),
      facts({ After: code(needs), Files: code(files), Role: code(agent), Check: code(check) }),
    ),
  );
  return h("div.plan", facts({ Notes: notes, Check: code(check) }), h("ol", items));
}
