// The repository's runs, and the ways to the other views.

import { iconButton } from "../lib/controls.js";
import { h, redraw, useArrowKeys, setAttribute, setChildren } from "../lib/dom.js";
import { icon, stateIcon } from "../lib/icons.js";
import { link } from "../lib/route.js";
import { ago, count } from "../lib/format.js";
import { stateName } from "./summary.js";

const POLL_MILLISECONDS = 4000;
const PAGE = 50;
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
  #more = h("button.more", { onclick: () => this.#showMore() }, "Show older runs");
  #limit = PAGE;
  #links = new Map();
  #current;
  #noted;
  #api;
  #inbox;
  #onLockedOut;

  static fetchInbox(api, limit = PAGE) {
    return api.get(`/inbox?limit=${limit}`);
  }

  constructor(api, inbox, onLockedOut) {
    [this.#api, this.#inbox, this.#onLockedOut] = [api, inbox, onLockedOut];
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
      this.#list,
    );
    this.element = h("aside.sidebar", head, nav);
    useArrowKeys(this.#list, "a");
    this.#pollSoon();
    this.#describeProject();
    addEventListener("focus", () => this.#describeProject()); // The user may have switched branch.
  }

  /** The run that most needs the user, or else the newest. */
  get first() {
    return this.#inbox.runs[0]?.run;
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

  #describeProject() {
    const describe = ({ name, branch }) =>
      setChildren(this.#project, h("strong", name), branch && [icon("branch"), h("span", branch)]);
    this.#api.get("/project").then(describe, () => {}); // The view says why the server fails.
  }

  async #showMore() {
    const shown = this.#inbox.runs.length;
    this.#limit = shown + PAGE;
    await this.#refresh();
    this.#links.get(this.#inbox.runs[shown]?.run)?.focus();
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
      const limit = this.#limit;
      const inbox = await Sidebar.fetchInbox(this.#api, limit);
      if (limit === this.#limit) this.#inbox = inbox;
      this.#draw();
    } catch (error) {
      // After any other failure, the next poll tries again.
      if (error.status === 401) this.#onLockedOut(error);
    }
  }

  #draw() {
    const { runs, total } = this.#inbox;
    const focused = this.#list.querySelector(":focus");
    const linkTo = (run) => this.#links.get(run) ?? h("a.run-link", { href: link({ run }) });
    this.#links = new Map(runs.map(({ run }) => [run, linkTo(run)]));
    const ids = (waits) => runs.filter((row) => row.waits === waits).map(({ run }) => run);
    const [waiting, others] = [ids(true), ids(false)];
    redraw(this.#list, [waiting, others], () => [
      waiting.length > 0 && [h("h2", "Waiting for you"), waiting.map(linkTo)],
      others.length > 0 && [h("h2", "Runs"), others.map(linkTo)],
      !runs.length && h("p.muted", "No runs yet."),
      this.#more,
    ]);
    focused?.focus({ preventScroll: true });
    this.#more.hidden = runs.length >= total;
    const stop = this.#links.has(this.#current) ? this.#current : this.first;
    for (const row of runs) {
      const [node, { state, label }] = [linkTo(row.run), describe(row)];
      const facts = [label, row.pr ? "PR" : count(row.tasks, "task"), ago(row.started)].join(" · ");
      setAttribute(node, "aria-current", row.run === this.#current && "page");
      setAttribute(node, "data-state", state);
      if (!focused?.matches("a")) node.tabIndex = row.run === stop ? 0 : -1;
      redraw(node, facts, () => [
        stateIcon(state),
        h("span", row.goal || row.run),
        h("small", facts),
      ]);
    }
  }
}

function describe({ status, waits, verified, stale, applied }) {
  const as = (state, label = stateName(state)) => ({ state, label });
  if (waits) return as("waiting");
  if (applied && stale !== "changed")
    return status === "succeeded" ? as("applied") : as("applied", "Part applied");
  if (stale) return as("unverified", stale === "gone" ? "Branch gone" : "Not verified");
  return status === "succeeded" && verified ? as(status, "Verified") : as(status);
}
