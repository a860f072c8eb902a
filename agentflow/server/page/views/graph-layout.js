// Where the graph's nodes and edges go. Pure geometry.
//
// A layout is {width, height, boxes, edges, pool?, look?}. Boxes are keyed by task id, or by one
// of the three names below. An edge is {path, kind, tasks}: "feed" edges bring work to `tasks`,
// "merge" edges carry theirs to the queue, and the "land" edge joins the queue to the branch.
// An edge from one task to another that needs it also has `from`, and in a list a `lane`.

// These cannot clash with a task's id, since those have no spaces.
export const SUPERVISOR = "the supervisor";
export const QUEUE = "the queue";
export const BRANCH = "the branch";

const MARGIN = 20;
const CARD = { least: 140, most: 224, height: 76, gap: 14 };
const CHIP = { least: 104, height: 26, gap: 6 };
const ROW = { height: 52, line: 19, gap: 8 };
const LANE = 14; // The width that the edges from one task take beside a list.
const AROUND_NAME = 84; // A card's padding, icon and clock.
const AROUND_CHIP_NAME = 34;
const END = { width: 180, height: 76, branchHeight: 126, gap: 28 };
const LEAST_GAP = 38;
const TRACK = 2; // The height of an edge's passage through a column.
const MOST_ROWS = 5;
const MOST_CARDS = 12;
const NARROW = 700;
const IN_VIEW = 440; // In a taller graph, the ends stay near the top.

/** Each plan has the `id`, `needs` and `nameWidth` of a task. */
export function layOut(plans, width, hasBranch) {
  const layout =
    width < NARROW ? stacked(plans, width) : (layered(plans, width) ?? pooled(plans, width));
  if (hasBranch) return layout;
  layout.boxes.delete(QUEUE);
  layout.boxes.delete(BRANCH);
  return { ...layout, edges: layout.edges.filter((edge) => edge.kind === "feed") };
}

/** A column for each depth of the plan. Null if that does not fit. */
function layered(plans, width) {
  if (plans.length > MOST_ROWS * 6) return null;
  const depths = depthsOf(plans);
  const count = Math.max(0, ...depths.values());
  const room = width - 2 * (MARGIN + END.width);
  const least = Math.max(CARD.least, widestName(plans) + AROUND_NAME);
  const cardWidth = Math.min(Math.max(CARD.most, least), (room - (count + 1) * LEAST_GAP) / count);
  const columns = Array.from({ length: count }, (_, at) =>
    plans.filter(({ id }) => depths.get(id) === at + 1),
  );
  if (cardWidth < least || columns.some((column) => column.length > MOST_ROWS)) return null;

  const sources = (plan) => (plan.needs.length ? plan.needs : [SUPERVISOR]);
  const gap = (room - count * cardWidth) / (count + 1);
  const middles = new Map([[SUPERVISOR, 0]]);
  const boxes = new Map();
  const tracks = new Map(plans.map(({ id }) => [id, []]));
  let tallest = END.height + END.gap + END.branchHeight;
  columns.forEach((column, at) => {
    const pull = (plan) => mean(sources(plan).map((id) => middles.get(id)));
    const cards = column.map((plan) => ({ id: plan.id, pull: pull(plan), height: CARD.height }));
    // Earlier work passes through on its way to the queue, above or below the cards that need it.
    const passing = [...boxes.keys()].map((id) => ({
      id,
      pull: middles.get(id) - 0.01,
      height: TRACK,
    }));
    const slots = [...cards, ...passing].sort((one, other) => one.pull - other.pull);
    const height = slots.reduce((sum, slot) => sum + slot.height + CARD.gap, -CARD.gap);
    const x = MARGIN + END.width + gap + at * (cardWidth + gap);
    let y = -height / 2;
    for (const slot of slots) {
      const box = { x, y, width: cardWidth, height: slot.height };
      if (boxes.has(slot.id)) tracks.get(slot.id).push(box);
      else boxes.set(slot.id, box);
      middles.set(slot.id, y + slot.height / 2);
      y += slot.height + CARD.gap;
    }
    tallest = Math.max(tallest, height);
  });

  const height = tallest + 2 * MARGIN;
  for (const box of [...boxes.values(), ...[...tracks.values()].flat()]) box.y += height / 2;
  const land = placeEnds(boxes, width, height);
  const edges = plans.flatMap((plan) => [
    ...sources(plan).map((id) => {
      const between = tracks.get(id)?.slice(0, depths.get(plan.id) - depths.get(id) - 1) ?? [];
      return {
        kind: "feed",
        from: id === SUPERVISOR ? null : id,
        tasks: [plan.id],
        path: through([boxes.get(id), ...between, boxes.get(plan.id)]),
      };
    }),
    {
      kind: "merge",
      tasks: [plan.id],
      path: through([boxes.get(plan.id), ...tracks.get(plan.id), boxes.get(QUEUE)]),
    },
  ]);
  if (!count)
    edges.push({
      kind: "merge",
      tasks: [],
      path: through([boxes.get(SUPERVISOR), boxes.get(QUEUE)]),
    });
  return { width, height, boxes, edges: [...edges, land] };
}

/** The tasks in one frame, between the supervisor and the queue. */
function pooled(plans, width) {
  const x = MARGIN + END.width + LEAST_GAP;
  const { boxes, pool, look, edges } = framed(plans, x, MARGIN, width - 2 * x);
  const height = Math.max(pool.height, END.height + END.gap + END.branchHeight) + 2 * MARGIN;
  const land = placeEnds(boxes, width, Math.min(height, IN_VIEW));
  const tasks = plans.map(({ id }) => id);
  const top = { ...pool, height: Math.min(pool.height, IN_VIEW - 2 * MARGIN) };
  edges.push(
    { kind: "feed", tasks, path: through([boxes.get(SUPERVISOR), top]) },
    { kind: "merge", tasks, path: through([top, boxes.get(QUEUE)]) },
  );
  return { width, height, boxes, pool, look, edges: [...edges, land] };
}

/** The same from top to bottom, for a phone. */
function stacked(plans, width) {
  const end = (y, height) => ({ x: width / 2 - 110, y, width: 220, height });
  const { boxes, pool, look, edges } = framed(plans, 10, MARGIN + END.height + END.gap, width - 20);
  const supervisor = end(MARGIN, END.height);
  const queue = end(pool.y + pool.height + END.gap, END.height);
  const branch = end(queue.y + queue.height + END.gap, END.branchHeight);
  boxes.set(SUPERVISOR, supervisor).set(QUEUE, queue).set(BRANCH, branch);
  const tasks = plans.map(({ id }) => id);
  edges.push(
    { kind: "feed", tasks, path: down(supervisor, pool) },
    { kind: "merge", tasks, path: down(pool, queue) },
    { kind: "land", tasks: [], path: down(queue, branch) },
  );
  return { width, height: branch.y + branch.height + MARGIN, boxes, pool, look, edges };
}

function framed(plans, x, y, width) {
  const isIndependent = plans.every(({ needs }) => !needs.length);
  return (isIndependent && grid(plans, x, y, width)) || list(plans, x, y, width);
}

/** Null if a name does not fit. */
function grid(plans, x, y, width) {
  const dense = plans.length > MOST_CARDS;
  const { least, height, gap } = dense ? CHIP : { ...CARD, gap: 8 };
  const needed = Math.max(least, widestName(plans) + (dense ? AROUND_CHIP_NAME : AROUND_NAME));
  const across = Math.min(Math.floor((width - gap) / (needed + gap)), plans.length);
  if (plans.length && across < 1) return null;
  const step = (width - gap) / across;
  const boxes = new Map(
    plans.map(({ id }, at) => {
      const [row, column] = [Math.floor(at / across), at % across];
      const corner = { x: x + gap + column * step, y: y + gap + row * (height + gap) };
      return [id, { ...corner, width: step - gap, height }];
    }),
  );
  const rows = Math.ceil(plans.length / across) || 0;
  const pool = { x, y, width, height: rows * (height + gap) + gap };
  return { boxes, pool, look: dense && "dense", edges: [] };
}

/** A row for each task, below those that it needs. The edges run down the left side. */
function list(plans, x, y, width) {
  const depths = depthsOf(plans);
  const order = [...depths.keys()].map((id) => plans.find((plan) => plan.id === id));
  const lanes = lanesOf(order);
  const laneCount = Math.max(0, ...[...lanes.values()].map((lane) => lane + 1));
  const laneWidth = Math.min(LANE, width / 3 / laneCount);
  const left = x + ROW.gap + (laneCount && laneCount * laneWidth + ROW.gap);
  const rowWidth = x + width - ROW.gap - left;
  const boxes = new Map();
  let top = y + ROW.gap;
  for (const { id, nameWidth } of order) {
    const moreLines = Math.floor(nameWidth / (rowWidth - AROUND_NAME));
    boxes.set(id, { x: left, y: top, width: rowWidth, height: ROW.height + moreLines * ROW.line });
    top += boxes.get(id).height + ROW.gap;
  }
  const edges = order.flatMap(({ id, needs }) =>
    needs.map((from) => {
      const [source, end] = [boxes.get(from), boxes.get(id).y + 17];
      const lane = lanes.get(from);
      const bend = left - ROW.gap - (lane + 0.7) * laneWidth;
      const route = `M${left} ${source.y + source.height - 14}H${bend}V${end}H${left}`;
      return { kind: "feed", from, lane, tasks: [id], path: `${route}m-5 -4l5 4l-5 4` };
    }),
  );
  return { boxes, pool: { x, y, width, height: top - y }, look: "row", edges };
}

/** For each task that others need, the first lane that is free down to the last of them. */
function lanesOf(order) {
  const [lanes, busyUntil] = [new Map(), []];
  order.forEach(({ id }, row) => {
    const last = order.findLastIndex(({ needs }) => needs.includes(id));
    if (last < 0) return;
    const free = busyUntil.findIndex((until) => until <= row);
    lanes.set(id, free < 0 ? busyUntil.length : free);
    busyUntil[lanes.get(id)] = last;
  });
  return lanes;
}

function placeEnds(boxes, width, height) {
  const end = (x, y, tall = END.height) => ({ x, y, width: END.width, height: tall });
  const x = width - MARGIN - END.width;
  const middle = (height - END.height) / 2;
  const queue = end(x, Math.min(middle, height - MARGIN - END.branchHeight - END.gap - END.height));
  const branch = end(x, queue.y + END.height + END.gap, END.branchHeight);
  boxes.set(SUPERVISOR, end(MARGIN, middle)).set(QUEUE, queue).set(BRANCH, branch);
  return { kind: "land", tasks: [], path: down(queue, branch) };
}

/** The map has each task after those that it needs. */
function depthsOf(plans) {
  const byId = new Map(plans.map((plan) => [plan.id, plan]));
  const depths = new Map();
  const depth = (id) => {
    if (!depths.has(id)) depths.set(id, 1 + Math.max(0, ...byId.get(id).needs.map(depth)));
    return depths.get(id);
  };
  for (const { id } of plans) depth(id);
  return depths;
}

const widestName = (plans) => Math.max(0, ...plans.map(({ nameWidth }) => nameWidth));
const mean = (numbers) => numbers.reduce((sum, number) => sum + number) / numbers.length;
const down = (from, to) => `M${from.x + from.width / 2} ${from.y + from.height}V${to.y}`;

/** From the right side of the first box, straight through the others, to the left of the last. */
function through(boxes) {
  const middle = (box) => box.y + box.height / 2;
  const curves = boxes.slice(1).map((to, at) => {
    const from = boxes[at];
    const [left, bend] = [from.x + from.width, (from.x + from.width + to.x) / 2];
    const [start, end] = [middle(from), middle(to)];
    return `${at ? "L" : "M"}${left} ${start}C${bend} ${start} ${bend} ${end} ${to.x} ${end}`;
  });
  return curves.join("");
}
