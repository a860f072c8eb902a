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
  const ancestry = (node) =>
    node ? [...ancestry(node.parentElement ?? node.parentNode.host), node] : [];
  const scrolls = (node) => getComputedStyle(node).overflowX !== "visible";
  if (document.documentElement.scrollWidth > innerWidth) faults.push("The page scrolls sideways.");
  const root = document.querySelector("agentflow-run")?.shadowRoot ?? document.body;
  for (const node of root.querySelectorAll("*")) {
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
  const root = document.querySelector("agentflow-run") ?? document.documentElement;
  root.style.colorScheme = theme;
}"""


def check(name, evaluate, screenshot):
    """Nothing is off the screen, and all text has a contrast of 4.5."""
    for theme in ("light", "dark"):
        evaluate(SET_THEME, theme)
        if folder := os.environ.get("SCREENSHOTS"):
            screenshot(Path(folder) / f"{name}-{evaluate('() => innerWidth')}-{theme}.png")
        faults = evaluate(FAULTS)
        assert not faults, f"{name}, in the {theme} theme: {faults}"
    evaluate(SET_THEME, "")
