// The page's frame, and which view it holds.

import { Api } from "./lib/api.js";
import { actionForm, field, problem } from "./lib/controls.js";
import { h, setChildren } from "./lib/dom.js";
import { currentRoute, go, replaceRoute, takeToken } from "./lib/route.js";
import { headline } from "./lib/format.js";
import { builderView } from "./views/builder.js";
import { hasUnsentComments } from "./views/review/comments.js";
import { RunView } from "./views/run.js";
import { Sidebar, restoreTheme } from "./views/sidebar.js";
import { startView } from "./views/start.js";
import { stateName } from "./views/summary.js";

const FORMS = { new: startView, team: builderView };

class Page {
  #main = h("main", { tabindex: -1 });
  #api;
  #sidebar;
  #view = null;

  constructor(api, inbox) {
    this.#api = api;
    this.#sidebar = new Sidebar(api, inbox, askForToken);
    const skip = h("button.skip", { onclick: () => this.#main.focus() }, "Skip to the content");
    setChildren(
      document.body,
      skip,
      this.#sidebar.element,
      this.#main,
      h("div.toasts", { role: "status" }),
    );
  }

  show() {
    const { run, view, ...selection } = currentRoute();
    if (!run && !Object.hasOwn(FORMS, view)) {
      replaceRoute(this.#sidebar.first ? { run: this.#sidebar.first } : { view: "new" });
      return this.show();
    }
    if (this.#view) this.#main.focus({ preventScroll: true });
    this.#view?.close?.();
    document.querySelector("dialog")?.close();
    document.title = "agentflow";
    this.#view = run ? this.#runView(run, selection) : this.#formView(FORMS[view]);
    setChildren(this.#main, this.#view.element);
    this.#sidebar.mark({ run, view });
    scrollTo(0, 0);
  }

  #runView(id, selection) {
    return new RunView(this.#api, id, {
      selection,
      onSelect: (chosen) => replaceRoute({ run: id, ...chosen }),
      onChange: (run) => {
        document.title = `${stateName(run.state)}: ${headline(run.goal)} · agentflow`;
        this.#sidebar.note(run.run, [run.state, run.applied, run.stale].join());
      },
    });
  }

  #formView(build) {
    const element = h("div.form-view");
    build(this.#api).then(
      (content) => {
        setChildren(element, content);
        if (document.activeElement === document.body || document.activeElement === this.#main) {
          element.querySelector("[autofocus]")?.focus();
        }
      },
      (error) => setChildren(element, problem(error.message)),
    );
    return { element };
  }
}

function askForToken(error) {
  const token = h("input", { type: "password", required: true, autocomplete: "off" });
  const form = actionForm(
    "form.panel.locked",
    async () => go({ ...currentRoute(), token: token.value.trim() }),
    h("h1", "This page needs its token"),
    error &&
      problem(
        error.status === 401 ? "The server does not accept this tab's token." : error.message,
      ),
    field("Token", token, "Or open the address that agentflow printed when it started."),
    h("button.primary", "Open"),
  );
  setChildren(document.body, h("main", form));
}

async function start() {
  let page;
  restoreTheme();
  addEventListener("hashchange", () => {
    if (!currentRoute().token) return page?.show();
    takeToken();
    location.reload();
  });
  addEventListener("beforeunload", (event) => hasUnsentComments() && event.preventDefault());
  const token = takeToken();
  if (!token) return askForToken();
  const api = new Api(location.origin, token);
  try {
    page = new Page(api, await Sidebar.fetchInbox(api));
  } catch (error) {
    return askForToken(error);
  }
  page.show();
}

start();
