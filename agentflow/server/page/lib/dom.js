// All DOM is built here, from nodes. No string is ever parsed as HTML.

const SVG = "http://www.w3.org/2000/svg";
const drawn = new WeakMap();

/** h("button.primary", {onclick}, "Save"). The attributes may be left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), classes, rest);
}

export function svg(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElementNS(SVG, tag), classes, rest);
}

function fill(node, classes, rest) {
  if (classes.length) node.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else setAttribute(node, name, value);
  }
  return setChildren(node, rest);
}

/** Nested lists are flattened, and what is null, false or empty is left out. */
export function setChildren(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

export function setAttribute(node, name, value) {
  if (value === false || value == null) return node.removeAttribute(name);
  const text = value === true ? "" : String(value);
  if (node.getAttribute(name) !== text) node.setAttribute(name, text);
}

export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** Build the children only if `key` has changed, so that focus and selection survive updates. */
export function redraw(node, key, build) {
  const stamp = JSON.stringify(key);
  if (drawn.get(node) === stamp) return;
  drawn.set(node, stamp);
  setChildren(node, build());
}

export function place(node, { x, y, width, height }) {
  const box = { left: `${x}px`, top: `${y}px`, width: `${width}px`, height: `${height}px` };
  Object.assign(node.style, box);
}

/** A <details> whose body is built when it is first opened. */
export function disclosure(selector, summary, build, open = false) {
  const body = h("div.disclosed");
  const show = () => redraw(body, true, build);
  if (open) show();
  return h(selector, { open, ontoggle: show }, h("summary", summary), body);
}

/** Make a group one tab stop, within which the arrow keys, Home and End move. */
export function useArrowKeys(group, selector, onArrive = () => {}) {
  group.dataset.arrowKeys = selector;
  const items = () => [...group.querySelectorAll(selector)];
  group.addEventListener("keydown", (event) => {
    const all = items();
    const at = all.indexOf(event.target);
    const moves = { ArrowLeft: at - 1, ArrowUp: at - 1, ArrowRight: at + 1, ArrowDown: at + 1 };
    const next = all.at({ ...moves, Home: 0, End: -1 }[event.key] % all.length);
    if (at < 0 || !/^(Arrow|Home$|End$)/.test(event.key) || event.altKey) return;
    event.preventDefault();
    next.focus();
    onArrive(next);
  });
  group.addEventListener("focusin", ({ target }) => {
    if (!target.matches(selector)) return;
    for (const item of items()) item.tabIndex = item === target ? 0 : -1;
  });
}
