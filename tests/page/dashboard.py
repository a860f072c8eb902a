"""The page as its user works it."""

import re
import threading
from dataclasses import dataclass

from playwright.sync_api import Page, expect

from tests.support.model_server import ModelServer
from tests.support.server import RunningServer
from tests.support.waiting import WAIT_SECONDS, until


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

    def region(self, name):
        return self.page.get_by_role("region", name=name, exact=True)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def node(self, name, state=r"\w+"):
        label = re.compile(f"^{state} {name}( |$)")
        return self.region("Task graph").get_by_role("button", name=label)

    def start(self, task="Improve the project."):
        self.page.get_by_role("textbox", name="Task").fill(task)
        self.button("Start run").click()

    def open(self, run):
        self.page.goto(f"{self.server.url}/#token={self.server.token}&run={run}")

    def show(self, tab):
        self.page.get_by_role("tab", name=tab).click()

    def confirm(self, verb):
        self.page.get_by_role("dialog").get_by_role("button", name=verb).click()

    def expect_state(self, state):
        expect(self.page.locator(".run-state")).to_have_text(state)

    def expect_end(self, state):
        self.expect_state(state)
        until(lambda: not self.run.live)

    def expect_every_event(self):
        total = f"{len(self.run.events()):,} events"
        expect(self.region("Timeline").locator("header .muted")).to_have_text(total)
