import { svg } from "./dom.js";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5 6.25 6.25 0 0 0 0-12.5Z";
const SHIELD = "M8 1.5 2.75 3.5v4c0 3.3 2.2 5.7 5.25 7 3.05-1.3 5.25-3.7 5.25-7v-4Z";
const PATHS = {
  pending: RING,
  running: "M8 1.75A6.25 6.25 0 1 1 1.75 8",
  queued: `${RING}M5.25 8h5.5M8.75 6l2 2-2 2`,
  waiting: `${RING}M8 4.75v3.75M8 11v.1`,
  done: `${RING}M5.25 8.25l2 2 3.5-4.25`,
  failed: `${RING}M6 6l4 4M10 6l-4 4`,
  skipped: `${RING}M5.5 8h5`,
  dropped: `${RING}M3.6 12.4l8.8-8.8`,
  interrupted: `${RING}M6.5 6v4M9.5 6v4`,
  verified: `${SHIELD}M5.75 8l1.6 1.6 3-3.4`,
  unverified: `${SHIELD}M8 5v3.25M8 10.75v.1`,
  supervisor: `${RING}M10.5 5.5 9 9l-3.5 1.5L7 7Z`,
  queue: "M2 3.5h2c4 0 3 4.5 7 4.5M2 12.5h2c4 0 3-4.5 7-4.5M2 8h12M12 6l2 2-2 2",
  branch: "M4.5 2v8.5a1.75 1.75 0 1 0 .01 0M11.5 6a1.75 1.75 0 1 0-.01 0c0 3-4 2-7 4",
  team: "M6 7.5a2.25 2.25 0 1 0-.01 0M1.75 13.5c.5-4.7 8-4.7 8.5 0M10.5 3.2a2.25 2.25 0 0 1 0 4.1M12.25 10.2c1.1.6 1.8 1.7 2 3.3",
  plus: "M8 3v10M3 8h10",
  close: "M4 4l8 8M12 4l-8 8",
  play: "M4.5 2.75v10.5L13 8Z",
  stop: "M4 4h8v8H4Z",
  reply: "M3 3v3.5a3 3 0 0 0 3 3h7M10 6.5l3 3-3 3",
  embed: "M5.5 4.5 2 8l3.5 3.5M10.5 4.5 14 8l-3.5 3.5",
  widen: "M9.5 2.5h4v4M13.5 2.5 9 7M6.5 13.5h-4v-4M2.5 13.5 7 9",
  theme: "M13.75 9.5A6 6 0 1 1 6.5 2.25a4.75 4.75 0 0 0 7.25 7.25Z",
  applied: "M1.5 8.5l3 3 6.5-7.5M8 11l.5.5L15 4",
  retry: "M13.5 8a5.5 5.5 0 1 1-1.9-4.15M12 1.5v2.75H9.25",
  rebase: "M4.5 13.5v-11M2 5l2.5-2.5L7 5M11.5 2.5v11M9 11l2.5 2.5L14 11",
  pull: "M4 5.5v8M4 5.5a1.6 1.6 0 1 0-.01 0M12 10.5a1.6 1.6 0 1 0 .01 0V6a2 2 0 0 0-2-2H8M9.5 2.25 7.75 4 9.5 5.75",
  folder: "M2 3.5h4l1.5 2H14v7H2Z",
  diff: "M8 2.5v6M5 5.5h6M5 12.5h6",
  menu: "M2.5 4h11M2.5 8h11M2.5 12h11",
};
const SUCCESSES = new Set(["merged", "answered", "succeeded"]);

export function icon(name) {
  const attributes = { viewBox: "0 0 16 16", "aria-hidden": "true", "data-icon": name };
  return svg("svg.icon", attributes, svg("path", { d: PATHS[name] }));
}

/** Each state has its own shape, so that colour is never the only sign. */
export function stateIcon(state) {
  return icon(SUCCESSES.has(state) ? "done" : state);
}
