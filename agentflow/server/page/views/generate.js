// Has the model draft a team from a sentence.

import { actionForm } from "../lib/controls.js";
import { explain } from "../lib/cures.js";
import { h, setChildren } from "../lib/dom.js";
import { withDraft } from "../lib/drafts.js";
import { icon } from "../lib/icons.js";

/** `onTeam` takes the drafted team, and gives the words that say what became of it. */
export function generateForm(api, onTeam) {
  const sentence = withDraft(
    "builder.description",
    h("textarea.line", {
      rows: 1,
      required: true,
      maxlength: 4000,
      "aria-label": "Describe the team",
      placeholder: "A team that fixes security bugs",
    }),
  );
  const status = h("p.muted", { role: "status" });
  const cancel = h("button", { type: "button", hidden: true }, "Cancel");

  async function generate() {
    const request = new AbortController();
    cancel.onclick = () => request.abort();
    addEventListener("hashchange", cancel.onclick, { signal: request.signal });
    cancel.hidden = false;
    setChildren(status, icon("running"), h("span", "Starting…"));
    try {
      const asking = { body: { description: sentence.value }, signal: request.signal };
      for await (const update of api.stream("/team/design/stream", asking)) {
        if (update.problem) throw new Error(explain(update.problem));
        if (update.team) return setChildren(status, onTeam(update.team));
        if (status.textContent !== update.status) status.lastChild.textContent = update.status;
      }
      throw new Error("The server stopped before the team was ready. Try again.");
    } catch (error) {
      setChildren(status, request.signal.aborted && "Cancelled. Nothing was changed.");
      throw error;
    } finally {
      request.abort();
      if (document.activeElement === cancel) sentence.focus();
      cancel.hidden = true;
    }
  }

  const form = actionForm("form", generate, sentence, h("button", "Generate"));
  // Cancel stands outside the form, which is dimmed while it works.
  return h("div.generate", form, h("div.generating", status, cancel));
}
