"""The page as its user works it."""

import re
import threading
from dataclasses import dataclass

import pytest
from playwright.sync_api import Page, expect

from tests.page import screens
from tests.support.model_server import ModelServer
from tests.support.server import RunningServer
from tests.support.waiting import WAIT_SECONDS, until

MOST_KEYS = 200
NEXT_KEY = """(target) => {
  const focused = target.getRootNode().activeElement;
  if (!focused) return "Tab";
  if (focused === target) return null;
  const isBefore = (node) =>
    node.compareDocumentPosition(focused) & Node.DOCUMENT_POSITION_FOLLOWING;
  const group = target.closest("[data-arrow-keys], [role=radiogroup]");
  const byArrows = group && (target.tabIndex < 0 || (target.type === "radio" && !target.checked));
  if (byArrows && group.contains(focused) && focused.matches(group.dataset.arrowKeys ?? "*"))
    return isBefore(target) ? "ArrowUp" : "ArrowDown";
  const stop = byArrows && group.querySelector('[tabindex="0"]');
  return isBefore(stop || target) ? "Shift+Tab" : "Tab";
}"""


class Held:
    """A reply that the model gives once the test releases it."""

    def __init__(self, answer):
        self.answer = answer
        self.asked = threading.Event()
        self._released = threading.Event()

    def __call__(self, request):
        self.asked.set()
        self._released.wait(WAIT_SECONDS)
        return self.answer

    def wait(self):
        assert self.asked.wait(WAIT_SECONDS)

    def release(self):
        self._released.set()


@dataclass
class Dashboard:
    page: Page
    server: RunningServer
    model: ModelServer | None = None

    @property
    def run(self):
        """The newest."""
        return self.server.runs.find()

    @property
    def result(self):
        return self.region("Result")

    @property
    def panel(self):
        return self.page.get_by_role("tabpanel")

    @property
    def dialog(self):
        return self.page.get_by_role("dialog")

    def tab(self, name):
        return self.page.get_by_role("tab", name=name)

    def region(self, name):
        return self.page.get_by_role("region", name=name, exact=True)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def node(self, name, state=r"\w+"):
        label = re.compile(f"^{state} {name}( |$)")
        return self.region("Task graph").get_by_role("button", name=label)

    def reach(self, target):
        """Move the focus there by keys alone: Tab, and the arrows within a group."""
        expect(target).to_be_visible()
        for _ in range(MOST_KEYS):
            if not (key := target.evaluate(NEXT_KEY)):
                return
            self.page.keyboard.press(key)
        pytest.fail(f"The keyboard never reaches {target}")

    def press(self, target, key="Enter"):
        """`target` is a locator, or a button's name."""
        self.reach(self.button(target) if isinstance(target, str) else target)
        self.page.keyboard.press(key)

    def type(self, target, text):
        """Replace the text of a field, as a paste does. `target` is a locator, or a label."""
        field = self.page.get_by_label(target, exact=True) if isinstance(target, str) else target
        self.press(field, "ControlOrMeta+a")
        self.page.keyboard.press("Delete")
        self.page.keyboard.insert_text(text)

    def show_sidebar(self):
        """A phone keeps its links behind the menu."""
        # `is_visible` does not wait, and the page is empty until the server's first answer.
        expect(self.button("Switch theme")).to_be_visible()
        menu = self.button("Menu")
        if menu.is_visible() and menu.get_attribute("aria-expanded") == "false":
            self.press(menu)

    def go_to(self, name):
        """Follow a link of the sidebar."""
        self.show_sidebar()
        self.press(self.page.get_by_role("navigation", name="Main").get_by_role("link", name=name))

    def check_screen(self, name):
        page = self.page
        whole = not page.locator("dialog, .review").count()
        screens.check(name, page.evaluate, lambda path: page.screenshot(path=path, full_page=whole))

    def start(self, task="Improve the project."):
        self.page.get_by_role("textbox", name="Task").fill(task)
        self.button("Start run").click()

    def open(self, run):
        self.page.goto(f"{self.server.url}/#token={self.server.token}&run={run}")

    def deploy(self, task="Improve the project.", **settings):
        """Start a run over HTTP, and open it."""
        run = self.server.post("/runs", {"task": task, "ask": True, **settings})["run"]
        self.open(run)
        expect(self.page.locator(".about")).to_contain_text(run)
        return run

    def submit(self, verb):
        """Confirm the dialog by the keyboard, and wait until it has done its work."""
        self.press(self.dialog.get_by_role("button", name=verb, exact=True))
        expect(self.dialog.locator("form:not(:has(.problem))")).to_have_count(0)
        assert not self.dialog.count(), self.dialog.inner_text()

    def show(self, tab):
        self.tab(tab).click()

    def confirm(self, verb):
        self.dialog.get_by_role("button", name=verb).click()

    def expect_state(self, state):
        expect(self.page.locator(".run-state")).to_have_text(state)

    def expect_end(self, state):
        self.expect_state(state)
        until(lambda: not self.run.live)

    def expect_every_event(self):
        total = f"{len(self.run.events()):,} events"
        expect(self.region("Timeline").locator("header .muted")).to_have_text(total)
