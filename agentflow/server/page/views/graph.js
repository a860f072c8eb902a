// The live graph: supervisor, tasks, merge queue and branch.

import { h, place, useArrowKeys, setAttribute, setChildren, svg } from "../lib/dom.js";
import { BRANCH, QUEUE, SUPERVISOR, layOut } from "./graph-layout.js";
import {
  GraphNode,
  branchContent,
  queueContent,
  supervisorContent,
  taskContent,
} from "./graph-nodes.js";

const END_TABS = { [SUPERVISOR]: "conversation", [QUEUE]: "checks", [BRANCH]: "diff" };
const END_CONTENTS = {
  [SUPERVISOR]: supervisorContent,
  [QUEUE]: queueContent,
  [BRANCH]: branchContent,
};

export class Graph {
  #wires = svg("svg.wires", { "aria-hidden": "true" });
  #pool = h("div.pool");
  #board = h("div.board", this.#pool, this.#wires);
  #nodes = new Map();
  #edges = [];
  #laidOut = "";
  #dense = false;
  #select;

  element = h("section.panel.graph", { "aria-label": "Task graph" }, this.#board);

  constructor(select) {
    this.#select = select;
    useArrowKeys(this.#board, ".node");
  }

  update(run, selection, width) {
    const stamp = `${run.planVersion} ${width}`;
    if (stamp !== this.#laidOut) this.#arrange(run, width);
    this.#laidOut = stamp;
    for (const [id, node] of this.#nodes) {
      node.show(END_CONTENTS[id]?.(run) ?? taskContent(run, run.tasks.get(id), this.#dense));
      setAttribute(node.element, "aria-current", id === selection.task && "true");
    }
    for (const edge of this.#edges) setAttribute(edge.element, "data-flow", flowOf(run, edge));
  }

  #arrange(run, width) {
    const pen = new OffscreenCanvas(0, 0).getContext("2d");
    pen.font = `600 13px ${getComputedStyle(this.element).fontFamily}`;
    const tasks = [...run.tasks.values()].map(({ id, needs }) => ({
      id,
      needs: needs.filter((need) => run.tasks.has(need)),
      nameWidth: pen.measureText(id).width,
    }));
    const { height, boxes, edges, pool, look } = layOut(tasks, width, Boolean(run.branch));
    this.#dense = look === "dense";
    this.#board.style.height = `${height}px`;
    this.#pool.hidden = !pool || !tasks.length;
    if (pool) place(this.#pool, pool);
    for (const id of [SUPERVISOR, QUEUE, BRANCH, ...run.tasks.keys()].filter((id) =>
      boxes.has(id),
    )) {
      const { element } = this.#nodes.get(id) ?? this.#add(id);
      for (const name of ["dense", "row"])
        element.classList.toggle(name, look === name && run.tasks.has(id));
      place(element, boxes.get(id));
      if (id === BRANCH) element.style.height = "auto"; // It grows with its commits.
    }
    this.#edges = edges.map((edge) => ({
      ...edge,
      element: svg(`path.${edge.kind}`, {
        d: edge.path,
        "data-from": edge.from,
        "data-lane": (edge.lane ?? 0) % 4,
      }),
    }));
    setChildren(
      this.#wires,
      this.#edges.map((edge) => edge.element),
    );
  }

  #add(id) {
    const tab = END_TABS[id];
    const node = new GraphNode(() => this.#select(tab ? { tab } : { task: id }));
    if (id === SUPERVISOR) node.element.tabIndex = 0;
    // The arrow keys follow the work: the supervisor, the tasks, the queue, the branch.
    this.#board.insertBefore(node.element, tab ? null : (this.#nodes.get(QUEUE)?.element ?? null));
    this.#nodes.set(id, node);
    return node;
  }
}

/** Whether work moves along an edge now ("live"), has done ("used"), or has not. */
function flowOf(run, { kind, tasks }) {
  if (kind === "land")
    return run.activity.queueCheck && run.tasks.size ? "live" : run.changed && "used";
  const states = tasks.map((id) => run.stateOf(run.tasks.get(id)));
  if (kind === "merge")
    return states.includes("queued") ? "live" : states.includes("merged") && "used";
  if (states.includes("running")) return "live";
  return states.some((state) => state !== "pending" && state !== "skipped") && "used";
}
