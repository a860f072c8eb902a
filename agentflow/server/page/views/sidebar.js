// The repository's runs, and the ways to the other views.

import { iconButton } from "../lib/controls.js";
import { h, redraw, useArrowKeys, setAttribute, setChildren } from "../lib/dom.js";
import { icon, stateIcon } from "../lib/icons.js";
import { link } from "../lib/route.js";
import { ago, count, headline } from "../lib/format.js";
import { runState } from "../run/run.js";
import { stateName } from "./summary.js";

const POLL_MILLISECONDS = 4000;
const THEME = "agentflow.theme";

export function restoreTheme() {
  setAttribute(document.documentElement, "data-theme", localStorage.getItem(THEME));
}

/** Going back to the system's theme follows the system again. */
function switchTheme() {
  const other = matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
  if (localStorage.getItem(THEME) === other) localStorage.removeItem(THEME);
  else localStorage.setItem(THEME, other);
  restoreTheme();
}

export class Sidebar {
  #project = h("p.project");
  #list = h("div.run-list");
  #views = {
    new: h("a.nav-link", { href: link({ view: "new" }) }, icon("plus"), "New run"),
    team: h("a.nav-link", { href: link({ view: "team" }) }, icon("team"), "Team builder"),
  };
  #menu = iconButton("menu", "Menu", () => this.#unfold(this.#menu.ariaExpanded !== "true"));
  #links = new Map();
  #current;
  #noted;
  #api;
  #runs;
  #onLockedOut;

  static fetchRuns(api) {
    return api.get("/runs?limit=50");
  }

  constructor(api, runs, onLockedOut) {
    [this.#api, this.#runs, this.#onLockedOut] = [api, runs, onLockedOut];
    const brand = h(
      "div.brand",
      h("img", { src: "/static/icon.svg", alt: "" }),
      h("strong", "agentflow"),
    );
    const head = h("header", brand, iconButton("theme", "Switch theme", switchTheme), this.#menu);
    const nav = h(
      "nav",
      { "aria-label": "Main" },
      this.#project,
      Object.values(this.#views),
      h("h2", "Runs"),
      this.#list,
    );
    this.element = h("aside.sidebar", head, nav);
    useArrowKeys(this.#list, "a");
    this.#pollSoon();
    const describe = ({ name, branch }) =>
      setChildren(this.#project, h("strong", name), branch && [icon("branch"), h("span", branch)]);
    api.get("/project").then(describe, () => {}); // The view says why the server fails.
  }

  get newest() {
    return this.#runs[0]?.run;
  }

  mark({ run, view }) {
    this.#current = run;
    for (const [name, node] of Object.entries(this.#views))
      setAttribute(node, "aria-current", name === view && "page");
    this.#unfold(false);
    this.#draw();
  }

  /** The open run's state is known before the next poll. */
  note(run, state) {
    if (this.#noted === `${run} ${state}`) return;
    this.#noted = `${run} ${state}`;
    this.#refresh();
  }

  /** The wait starts after the answer, so requests do not pile up on a slow server. */
  #pollSoon() {
    setTimeout(async () => {
      if (!document.hidden) await this.#refresh();
      if (this.element.isConnected) this.#pollSoon();
    }, POLL_MILLISECONDS);
  }

  #unfold(open) {
    this.#menu.ariaExpanded = String(open);
  }

  async #refresh() {
    try {
      this.#runs = await Sidebar.fetchRuns(this.#api);
      this.#draw();
    } catch (error) {
      // After any other failure, the next poll tries again.
      if (error.status === 401) this.#onLockedOut(error);
    }
  }

  #draw() {
    const ids = this.#runs.map(({ run }) => run);
    this.#links = new Map(
      ids.map((run) => [run, this.#links.get(run) ?? h("a.run-link", { href: link({ run }) })]),
    );
    redraw(this.#list, ids, () =>
      ids.length ? [...this.#links.values()] : h("p.muted", "No runs yet."),
    );
    const stop = this.#links.has(this.#current) ? this.#current : this.newest;
    for (const report of this.#runs) {
      const node = this.#links.get(report.run);
      const state = runState(report);
      const label = state === "succeeded" && report.verified ? "Verified" : stateName(state);
      const facts = [label, count(report.tasks.length, "task"), ago(report.started)].join(" · ");
      setAttribute(node, "aria-current", report.run === this.#current && "page");
      setAttribute(node, "data-state", state);
      if (!this.#list.matches(":focus-within")) node.tabIndex = report.run === stop ? 0 : -1;
      redraw(node, facts, () => [
        stateIcon(state),
        h("span", headline(report.goal) || report.run),
        h("small", facts),
      ]);
    }
  }
}
