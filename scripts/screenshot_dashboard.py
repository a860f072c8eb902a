"""Take a screenshot of the dashboard during a real run with the demo's replies. It needs Chromium.

python -m scripts.screenshot_dashboard [docs/images/dashboard.png]
"""

import os
import sys
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect

from agentflow import demo
from agentflow.core.plan import SETTLED
from agentflow.demo.replies import Replies
from agentflow.demo.setup import GOAL
from agentflow.settings.files import read_yaml
from tests.page.browsers import chromium
from tests.support.model_server import Call, ModelServer
from tests.support.repos import make_repo
from tests.support.server import serving
from tests.support.waiting import until

DEMO = Path(demo.__file__).parent
REPLY_SECONDS = 1.2
# The picture is taken when tax has mended its conflict and docs has edited the README.
MENDING_TURN, EDITING_TURN = 6, 1


class DemoScript:
    """Gives the demo's replies, and holds two tasks back for the picture."""

    def __init__(self):
        self.replies = Replies(read_yaml(DEMO / "replies.yaml"), REPLY_SECONDS)
        self.ready = threading.Barrier(2)
        self.taken = threading.Event()

    def __call__(self, request):
        held_turn = {"tax": MENDING_TURN, "docs": EDITING_TURN}.get(request.task)
        if request.turn == held_turn:
            self.ready.wait()
        elif request.turn - 1 == held_turn:
            self.taken.wait()
        said = self.replies.next(request.messages)["choices"][0]["delta"]
        calls = [Call(**one["function"]) for one in said["tool_calls"]]
        return [said["content"], *calls]


@contextmanager
def demo_run(folder, script):
    """The server and the run's id. Nothing of the caller's environment but PATH reaches them."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    os.environ.clear()
    os.environ.update(PATH=path, HOME=str(folder), AGENTFLOW_HOME=str(folder / "state"))
    shop = make_repo(folder / "shop", read_yaml(DEMO / "project.yaml"))
    with ModelServer(script) as model, serving(shop, model.env) as server:

        def has_ended(name):
            tasks = server.runs.find().report()["tasks"]
            return any(task["id"] == name and task["status"] in SETTLED for task in tasks)

        script.replies.has_ended = has_ended
        yield server, server.post("/runs", {"task": GOAL})["run"]


def screenshot(target):
    script = DemoScript()
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        size = {"width": 1480, "height": 912}
        page = browser.new_page(viewport=size, device_scale_factor=1.5, color_scheme="dark")
        with demo_run(Path(folder), script) as (server, run):
            page.goto(f"{server.url}/#token={server.token}&run={run}&task=tax")
            expect(page.locator(".step", has_text="edittests/test_tax.py")).to_be_visible()
            page.screenshot(path=target)
            script.taken.set()
            expect(page.get_by_role("region", name="Result")).to_contain_text("Verified")
            until(lambda: not server.runs.find().live)


if __name__ == "__main__":
    screenshot(sys.argv[1] if len(sys.argv) > 1 else "docs/images/dashboard.png")
