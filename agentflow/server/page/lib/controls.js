// Buttons, forms, messages and dialogs that every view shares.

import { h, setChildren } from "./dom.js";
import { icon } from "./icons.js";

const TOAST_MILLISECONDS = 6000;

export const problem = (text) =>
  h("p.problem", { role: "alert" }, icon("waiting"), h("span", text));
export const empty = (text) => h("p.empty", text);

export function field(label, control, hint) {
  return h("label.field", h("span.label", label), control, hint && h("span.hint", hint));
}

export function iconButton(name, label, onclick) {
  return h(
    "button.quiet.square",
    { type: "button", "aria-label": label, title: label, onclick },
    icon(name),
  );
}

/** Run `work` unless it is under way already. The control keeps its focus meanwhile. */
async function busy(control, work, onFailure) {
  if (control.ariaBusy) return;
  control.ariaBusy = "true";
  try {
    await work();
  } catch (error) {
    if (error.name !== "AbortError") onFailure(error.message);
  } finally {
    control.ariaBusy = null;
  }
}

export function actionButton(selector, label, work) {
  // The second half of a double click may land on the next approval, which nobody has read.
  const onclick = ({ detail }) =>
    detail > 1 || busy(button, work, (text) => toast(text, { failure: true }));
  const button = h(selector, { type: "button", onclick }, label);
  return button;
}

/** A form that shows why its work failed, until it is edited. Ctrl-Enter or Cmd-Enter submits it. */
export function actionForm(selector, work, ...children) {
  const outcome = h("div.outcome");
  const onsubmit = (event) => {
    event.preventDefault();
    setChildren(outcome);
    busy(form, work, (text) => setChildren(outcome, problem(text)));
  };
  const onkeydown = (event) => {
    // A box of one row is like an input, but keeps the lines of what is pasted into it.
    const isOneRow = event.target.rows === 1 && !event.shiftKey && !event.isComposing;
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey || isOneRow)) return;
    event.preventDefault();
    form.requestSubmit();
  };
  const form = h(
    selector,
    { onsubmit, onkeydown, oninput: () => setChildren(outcome) },
    children,
    outcome,
  );
  return form;
}

/** A failure stays until it is dismissed or replaced. */
export function toast(text, { failure = false } = {}) {
  const dismiss = () => note.remove();
  const note = h(
    "div.toast",
    { "data-state": failure ? "failed" : "succeeded" },
    icon(failure ? "failed" : "done"),
    h("span", text),
    iconButton("close", "Dismiss", dismiss),
  );
  setChildren(document.querySelector(".toasts"), note);
  if (!failure) setTimeout(dismiss, TOAST_MILLISECONDS);
}

/** A modal form. It shows `progress` while `work` runs, and closes once that has succeeded. */
export function dialog({ title, body, verb, progress, work }) {
  const close = () => box.close();
  const buttons = h(
    "div.buttons",
    h("span.progress", progress),
    h("button", { type: "button", onclick: close }, "Close"),
    h("button.primary", verb),
  );
  const submit = async () => {
    try {
      await work();
    } catch (error) {
      if (!box.open) toast(error.message, { failure: true }); // The form is gone.
      throw error;
    }
    close();
  };
  const form = actionForm("form", submit, h("h2", title), body, buttons);
  const box = h("dialog", { "aria-label": title, onclose: () => box.remove() }, form);
  document.body.append(box);
  box.showModal();
}
