"""What must hold on every screen, in both themes. SCREENSHOTS=FOLDER also saves a picture."""

import os
from pathlib import Path

SIZES = {"laptop": {"width": 1280, "height": 800}, "phone": {"width": 375, "height": 720}}

FAULTS = """() => {
  const faults = [];
  const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (colours) => {
    for (const colour of ["white", ...colours]) {
      pen.fillStyle = colour;
      pen.fillRect(0, 0, 1, 1);
    }
    const linear = [...pen.getImageData(0, 0, 1, 1).data].map((byte) =>
      byte <= 10 ? byte / 3294 : ((byte / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05;
  };
  const ancestry = (node) => (node ? [...ancestry(node.parentElement), node] : []);
  const scrolls = (node) => getComputedStyle(node).overflowX !== "visible";
  if (document.documentElement.scrollWidth > innerWidth) faults.push("The page scrolls sideways.");
  for (const node of document.body.querySelectorAll("*")) {
    if (!node.checkVisibility() || node.closest(":disabled, [aria-busy], .skip")) continue;
    const text = [...node.childNodes].filter((it) => it.nodeType === 3).map((it) => it.data);
    const name = `${node.localName} "${node.textContent.slice(0, 40)}"`;
    const line = ancestry(node);
    if (node.matches("button, a, input, textarea, select") && !line.slice(2, -1).some(scrolls)) {
      const { left, right } = node.getBoundingClientRect();
      if (left < 0 || right > innerWidth) faults.push(`${name} is off the screen.`);
    }
    if (!text.join("").trim()) continue;
    const grounds = line.map((it) => getComputedStyle(it).backgroundColor);
    const ratio = luminance([...grounds, getComputedStyle(node).color]) / luminance(grounds);
    if (Math.max(ratio, 1 / ratio) < 4.45) faults.push(`${name} has too little contrast.`);
  }
  return [...new Set(faults)];
}"""
SET_THEME = """(theme) => {
  const root = document.documentElement, before = root.dataset.theme;
  if (theme) root.dataset.theme = theme;
  else delete root.dataset.theme;
  return before;
}"""


def check(page, name):
    """Nothing is off the screen, and all text has a contrast of 4.5."""
    before = page.evaluate(SET_THEME, None)
    for theme in ("light", "dark"):
        page.evaluate(SET_THEME, theme)
        if folder := os.environ.get("SCREENSHOTS"):
            file = f"{name}-{page.viewport_size['width']}-{theme}.png"
            whole = not page.locator("dialog, .review").count()
            page.screenshot(path=Path(folder) / file, full_page=whole)
        assert page.evaluate(FAULTS) == [], f"{name}, in the {theme} theme"
    page.evaluate(SET_THEME, before)
