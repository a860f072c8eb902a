from contextlib import ExitStack

import pytest

from tests.page.browsers import chromium
from tests.page.dashboard import Dashboard
from tests.page.screens import SIZES
from tests.support.model_server import ModelServer, by_task
from tests.support.server import serving
from tests.support.waiting import WAIT_SECONDS

WATCH_POLICY = """addEventListener("securitypolicyviolation", (event) => {
  throw new Error(`The content security policy stopped ${event.violatedDirective}`);
});"""


# Not for the session: while Playwright is open, its event loop keeps other tests from having one.
@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


@pytest.fixture
def page(browser):
    """Any uncaught error or breach of the content security policy fails the test."""
    errors = []
    with browser.new_context(viewport=SIZES["laptop"], reduced_motion="reduce") as context:
        context.set_default_timeout(WAIT_SECONDS * 1000)
        context.add_init_script(WATCH_POLICY)
        context.on("weberror", lambda failure: errors.append(failure.error))
        yield context.new_page()
    assert errors == []


@pytest.fixture(params=SIZES)
def each_size(request, page):
    """Runs the test on a laptop in the light theme, and on a phone in the dark one."""
    page.set_viewport_size(SIZES[request.param])
    page.emulate_media(color_scheme="dark" if request.param == "phone" else "light")


@pytest.fixture
def serve(page):
    """Starts a model with these replies and a server for the folder, and opens the page."""
    with ExitStack() as stack:

        def start(folder, replies=None):
            model = stack.enter_context(ModelServer(by_task(replies or {})))
            server = stack.enter_context(serving(folder, model.env))
            page.goto(f"{server.url}/#token={server.token}")
            return Dashboard(page, server, model)

        yield start
