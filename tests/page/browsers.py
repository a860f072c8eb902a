"""The installed Chromium and Firefox, able to reach nothing but loopback."""

from contextlib import contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import expect, sync_playwright

from tests.support import needs
from tests.support.ports import closed_address
from tests.support.waiting import WAIT_SECONDS

ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"


def chromium():
    program = needs.program("chromium")
    return _launch("chromium", executable_path=program, args=[ONLY_LOOPBACK, "--no-proxy-server"])


def firefox():
    """Mozilla's own build, over WebDriver BiDi. It sends nothing for loopback to the proxy."""
    proxy = urlsplit(closed_address())
    preferences = {"network.dns.disabled": True, "network.proxy.type": 1}
    preferences |= {"network.proxy.failover_direct": False, "network.proxy.allow_bypass": False}
    for scheme in ("http", "ssl"):
        preferences[f"network.proxy.{scheme}"] = proxy.hostname
        preferences[f"network.proxy.{scheme}_port"] = proxy.port
    how = {"executable_path": needs.program("firefox-esr"), "firefox_user_prefs": preferences}
    return _launch("firefox", channel="moz-firefox", **how)


@contextmanager
def _launch(kind, **options):
    expect.set_options(timeout=WAIT_SECONDS * 1000)
    with sync_playwright() as playwright, playwright[kind].launch(**options) as browser:
        yield browser
