"""The installed Chromium, able to reach nothing but loopback."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support import needs
from tests.support.waiting import WAIT_SECONDS

ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"


@contextmanager
def chromium():
    program = needs.program("chromium")
    expect.set_options(timeout=WAIT_SECONDS * 1000)
    with sync_playwright() as playwright:
        flags = [ONLY_LOOPBACK, "--no-proxy-server"]
        with playwright.chromium.launch(executable_path=program, args=flags) as browser:
            yield browser
