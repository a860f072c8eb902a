"""The main screens in Firefox, by the keyboard alone."""

from base64 import b64decode
from contextlib import ExitStack

import pytest

from tests.page import screens
from tests.page.browsers import firefox
from tests.page.dashboard import MOST_KEYS, NEXT_KEY
from tests.support.model_server import ModelServer, by_task, plan
from tests.support.runs import task, write
from tests.support.server import serving
from tests.support.waiting import until

pytestmark = pytest.mark.slow

ENTER, TAB, SHIFT = "\ue007", "\ue004", "\ue008"
KEYS = {"Tab": TAB, "Shift+Tab": SHIFT + TAB, "ArrowUp": "\ue013", "ArrowDown": "\ue015"}
WATCH_ERRORS = """() => {
  window.errors = [];
  for (const type of ["error", "unhandledrejection", "securitypolicyviolation"])
    addEventListener(type, (event) => errors.push(String(event.message ?? event.reason ?? type)));
}"""
FIND = """(name) => {
  const within = document.querySelector("dialog") ?? document;
  const nameOf = (node) => node.ariaLabel ?? (node.labels?.[0] ?? node).textContent;
  return [...within.querySelectorAll("a, button:enabled, input, textarea")].find(
    (node) => node.checkVisibility() && nameOf(node) === name);
}"""


class FirefoxPage:
    def __init__(self, send):
        self.send = send

    def evaluate(self, function, *arguments):
        script = f"return ({function})(...arguments)"
        return self.send("POST", "/execute/sync", script=script, args=arguments)

    def type(self, keys):
        """Shift stays down to the end."""
        ups = [("keyUp", SHIFT)] * (SHIFT in keys)
        steps = [(kind, key) for key in keys for kind in ("keyDown", "keyUp")]
        steps = [step for step in steps if step not in ups] + ups
        actions = [{"type": kind, "value": key} for kind, key in steps]
        self.send("POST", "/actions", actions=[{"type": "key", "id": "keys", "actions": actions}])

    def press(self, name, keys=ENTER):
        target = until(lambda: self.evaluate(FIND, name), name)
        for _ in range(MOST_KEYS):
            if not (key := self.evaluate(NEXT_KEY, target)):
                return self.type(keys)
            self.type(KEYS[key])
        return pytest.fail(f"The keyboard never reaches {name}")

    def go_to(self, name):
        if self.evaluate(FIND, "Menu"):
            self.press("Menu")
        self.press(name)

    def expect(self, selector, text):
        read = "(selector) => document.querySelector(selector)?.textContent ?? ''"
        until(lambda: text in self.evaluate(read, selector), text)

    def check_screen(self, name):
        def screenshot(path):
            path.write_bytes(b64decode(self.send("GET", "/screenshot")))

        screens.check(f"firefox-{name}", self.evaluate, screenshot)


@pytest.mark.parametrize("size", screens.SIZES)
def test_from_a_team_through_a_plan_and_a_review_to_apply(repo, size):
    worker = [write("a.txt", "first\n"), "Done.", write("a.txt", "second\n"), "Corrected."]
    tasks = plan(task("a"), task("b", needs=["a"]), notes="Be brief.")
    script = by_task({None: [tasks, "Done."], "a": worker, "b": ["Nothing to add."]})
    with ExitStack() as stack:
        model = stack.enter_context(ModelServer(script))
        server = stack.enter_context(serving(repo, model.env))
        page = FirefoxPage(stack.enter_context(firefox()))
        page.send("POST", "/window/rect", **screens.SIZES[size])
        page.send("POST", "/url", url=f"{server.url}/#token={server.token}&view=team")
        page.evaluate(WATCH_ERRORS)

        page.press("A blank role")
        page.press("Prompt", "Help.")
        page.press("Save")
        page.expect(".toast", "Saved")
        assert "Help." in (repo / "agentflow.yaml").read_text()
        page.check_screen("builder")

        page.go_to("New run")
        page.press("Task", "Write a.")
        page.press("Approve the plan first", " ")
        page.check_screen("start")
        page.press("Start run")
        page.expect(".plan", "Be brief.")
        page.check_screen("plan")
        page.press("Approve")
        page.expect(".run-state", "Succeeded")
        page.check_screen("run")

        page.press("Review")
        page.press("Comment on line 1 of a.txt", ENTER + "Say second.")
        page.check_screen("review")
        page.press("Send comments")
        page.press("Send")
        page.expect("tr.added", "second")
        page.expect(".run-state", "Succeeded")
        until(lambda: not server.runs.find().live)
        page.press("Apply")
        page.expect("dialog", "1 file changed")
        page.check_screen("apply")
        page.press("Apply")
        page.expect(".run-top", "Applied")
        assert page.evaluate("() => errors") == []

    assert (repo / "a.txt").read_text() == "second\n"
