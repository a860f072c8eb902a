// A lane for each worker. Steps are painted on a canvas, as a run may have tens of thousands.

import { h, place, redraw, useArrowKeys, setAttribute } from "../lib/dom.js";
import { clock, count } from "../lib/format.js";

// In the order of painting.
const KINDS = {
  model: "Model",
  tool: "Tool",
  check: "Check",
  queue: "Queued",
  failure: "Failed",
  approval: "Approval",
};
// Up to `most` lanes: a lane's height, where a worker's bar starts in it, and the bar's height.
const SIZES = [
  { most: 6, lane: 48, top: 29, bar: 10 },
  { most: 12, lane: 36, top: 23, bar: 7 },
  { most: Infinity, lane: 18, top: 5, bar: 8 },
];
const TICK_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400];
const TICK_PIXELS = 64;
const NAMES_WIDTH = 96;
const RIGHT_MARGIN = 16;

export class Timeline {
  #swatches = Object.keys(KINDS).map((kind) => h("i.swatch", { "data-kind": kind }));
  #axis = h("div.axis", { "aria-hidden": "true" });
  #names = h("div.lane-names");
  #canvas = h("canvas", { "aria-hidden": "true" });
  #now = h("div.now");
  #tracks = h("div.tracks", this.#canvas, this.#now);
  #total = h("span.muted");
  #taskBars = [];
  #painted = "";
  #select;

  element = h(
    "section.panel.timeline",
    { "aria-label": "Timeline" },
    h("header", h("h2", "Timeline"), this.#total),
    this.#axis,
    h("div.lanes", this.#names, this.#tracks),
    h(
      "ul.legend",
      Object.values(KINDS).map((name, at) => h("li", this.#swatches[at], name)),
    ),
  );

  constructor(select) {
    this.#select = select;
    useArrowKeys(this.#tracks, ".task-bar");
  }

  update(run, selection, panelWidth) {
    const width = panelWidth - NAMES_WIDTH - RIGHT_MARGIN;
    if (width <= 0) return;
    const lanes = run.activity.lanes.all;
    const size = SIZES.find(({ most }) => lanes.length <= most);
    const now = run.elapsed;
    const scale = width / axisSeconds(now, run.status === "running");
    this.element.classList.toggle("dense", size === SIZES.at(-1));
    this.element.style.setProperty("--lane", `${size.lane}px`);
    this.#now.hidden = run.status !== "running";
    this.#now.style.left = `${Math.round(now * scale)}px`;
    redraw(this.#total, run.activity.seq, () => count(run.activity.seq, "event"));
    redraw(this.#names, lanes.length, () => lanes.map((lane) => h("span", lane.name)));
    redraw(this.#axis, [scale, width], () => ticks(width, scale));
    this.#placeTaskBars(run, selection, { lanes, size, now, scale });
    const colours = this.#swatches.map((swatch) => getComputedStyle(swatch).backgroundColor);
    const stamp = [run.activity.seq, Math.round(now * scale), scale, colours].join();
    if (stamp !== this.#painted) this.#paint(width, colours, { lanes, size, now, scale });
    this.#painted = stamp;
  }

  #placeTaskBars(run, selection, { lanes, size, now, scale }) {
    const rows = new Map(lanes.map((lane, row) => [lane, row]));
    run.activity.lanes.taskBars.forEach(({ task, lane, from, to }, at) => {
      const button = (this.#taskBars[at] ??= this.#addTaskBar(task));
      const [x, end] = [from, to ?? now].map((time) => Math.round(time * scale));
      place(button, {
        x,
        y: rows.get(lane) * size.lane + 2,
        width: Math.max(end - x, 3),
        height: size.lane - 5,
      });
      setAttribute(button, "aria-current", task === selection.task && "true");
    });
  }

  #addTaskBar(id) {
    const attributes = {
      title: id,
      tabindex: this.#taskBars.length ? -1 : 0,
      onclick: () => this.#select({ task: id }),
    };
    return this.#tracks.appendChild(h("button.task-bar", attributes, h("span", id)));
  }

  #paint(width, colours, { lanes, size, now, scale }) {
    const canvas = this.#canvas;
    const height = lanes.length * size.lane;
    place(canvas, { x: 0, y: 0, width, height });
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.keys(KINDS).forEach((kind, at) => {
      pen.fillStyle = colours[at];
      lanes.forEach((lane, row) => {
        const top = row * size.lane + (lane.worker ? size.top : (size.lane - size.bar) / 2);
        for (const [from, to] of pixelRuns(lane.spans, kind, now, scale))
          pen.fillRect(from, top, to - from, size.bar);
      });
    });
  }
}

/** The spans of one kind in whole pixels, with those that touch joined. */
function pixelRuns(spans, kind, now, scale) {
  const runs = [];
  for (const span of spans) {
    if (span.kind !== kind) continue;
    const from = Math.round(span.from * scale);
    const to = Math.max(Math.round((span.to ?? now) * scale), from + 1);
    const last = runs.at(-1);
    if (last && from <= last[1]) last[1] = Math.max(last[1], to);
    else runs.push([from, to]);
  }
  return runs;
}

/** The seconds that the axis covers. In a live run it grows in steps, so that bars keep still. */
function axisSeconds(now, live) {
  return live
    ? 10 * 1.25 ** Math.ceil(Math.log(Math.max(now, 10) / 10) / Math.log(1.25))
    : Math.max(now, 0.1);
}

function ticks(width, scale) {
  const step = TICK_SECONDS.find((seconds) => seconds * scale >= TICK_PIXELS) ?? width / scale;
  return Array.from({ length: Math.floor((width - RIGHT_MARGIN) / scale / step) + 1 }, (_, at) => {
    const tick = h("span", clock(at * step));
    tick.style.left = `${at * step * scale}px`;
    return tick;
  });
}
