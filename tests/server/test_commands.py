import json
import re

import httpx
import pytest

from tests.support.cli import agentflow, start
from tests.support.waiting import until

pytestmark = pytest.mark.slow


@pytest.fixture
def browser(tmp_path):
    """The variable that names a browser, and the file in which that one notes its address."""
    program, opened = tmp_path / "browser", tmp_path / "opened"
    program.write_text(f'#!/bin/sh\necho Opening; echo "$1" > {opened}~; mv {opened}~ {opened}\n')
    program.chmod(0o755)
    return {"BROWSER": str(program)}, opened


def follow(opened):
    """Where the link that the browser was given leads."""
    until(opened.exists)
    link = httpx.URL(opened.read_text().strip())
    return str(link.join(httpx.get(link, timeout=120, trust_env=False).headers["location"]))


def fetch(page, path):
    url, token, run = re.match(r"(.*)/#token=([^&\s]*)(?:&run=(.*))?", page).groups()
    headers = {"Authorization": f"Bearer {token}"}
    address = f"{url}/api/v1{path.format(run=run)}"
    return httpx.get(address, headers=headers, timeout=120, trust_env=False).json()


def test_a_run_with_dashboard_serves_itself_until_it_ends(site, browser):
    env, opened = browser
    words = ("run", "flows/held.yaml", "--dashboard", "--json")
    with start(site.folder, *words, env=site.env | env) as process:
        try:
            assert fetch(page := follow(opened), "/runs/{run}")["status"] == "running"
        finally:
            site.gates["held"].set()
        printed, remarks = process.communicate()
    assert (process.returncode, json.loads(printed.splitlines()[-1])["status"]) == (0, "succeeded")
    assert "Opening" not in printed and "#token" not in printed
    assert page in remarks


def test_dashboard_opens_the_browser_and_ends_on_ctrl_c(site, browser):
    env, opened = browser
    with start(site.folder, "dashboard", env=site.env | env) as process:
        try:
            assert fetch(follow(opened), "/project")["name"] == "repo"
        finally:
            process.send_signal(2)
        assert process.communicate()[1] == ""
    assert process.returncode == 130


def test_the_browsers_command_line_has_no_token_and_its_link_works_once(site, browser):
    env, opened = browser
    token = "a-long-lived-made-up-token"
    env |= {"AGENTFLOW_SERVER_TOKEN": token}
    with start(site.folder, "dashboard", env=site.env | env) as process:
        try:
            first, second = follow(opened), follow(opened)
        finally:
            process.send_signal(2)
    assert token in first
    assert token not in second + opened.read_text()


def test_a_port_that_is_taken_is_named(site):
    port = site.server.url.rpartition(":")[2]
    done = agentflow(site.folder, "serve", "--port", port, env=site.env)
    assert done.returncode == 2 and f"Port {port} " in done.stderr
    assert "[port_unavailable]" in done.stderr
