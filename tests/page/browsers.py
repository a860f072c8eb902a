"""The installed Chromium and Firefox, able to reach nothing but loopback."""

import subprocess
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import httpx
from playwright.sync_api import expect, sync_playwright

from tests.support import needs
from tests.support.ports import closed_address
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


@contextmanager
def firefox():
    """Yields a function that sends a WebDriver command. Playwright cannot drive this build."""
    # Firefox sends all but loopback to this proxy, which refuses it.
    address, proxy = urlsplit(closed_address()), {"failover_direct": False, "allow_bypass": False}
    for scheme in ("http", "ssl"):
        proxy |= {"type": 1, scheme: address.hostname, f"{scheme}_port": address.port}
    prefs = {f"network.proxy.{name}": value for name, value in proxy.items()}
    prefs |= {"network.dns.disabled": True, "ui.prefersReducedMotion": 1}
    options = {"binary": needs.program("firefox-esr"), "args": ["--headless"], "prefs": prefs}
    argv = [needs.program("geckodriver"), "--port=0", "--websocket-port=0"]
    with ExitStack() as stack:
        driver = stack.enter_context(subprocess.Popen(argv, stdout=subprocess.PIPE, text=True))
        stack.callback(driver.terminate)
        url = f"http://{driver.stdout.readline().split()[-1]}/session"
        client = stack.enter_context(httpx.Client(timeout=WAIT_SECONDS, trust_env=False))

        def send(method, path, **body):
            response = client.request(method, url + path, json=body if method == "POST" else None)
            assert response.is_success, response.text
            return response.json()["value"]

        wanted = {"alwaysMatch": {"moz:firefoxOptions": options}}
        url += "/" + send("POST", "", capabilities=wanted)["sessionId"]
        stack.callback(send, "DELETE", "")
        yield send
