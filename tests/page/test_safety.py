"""Text stays text, the page needs its token, and a widget only reads."""

import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from tests.cli.journals import finished
from tests.page.dashboard import Dashboard, Held
from tests.support.model_server import plan
from tests.support.ports import closed_address
from tests.support.runs import task, write

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
ANSWER = f"""# Title {MARKUP}

[good]({closed_address()}/guide) [bad](javascript:alert(1)) [local](/api/v1/runs)
![picture]({closed_address()}/picture.png)

1. one `{MARKUP}`
   - *inner* snake_case_name
2. two

| a | b |
|---|---|
| 1 | {MARKUP} |

```html
{MARKUP}
```
"""


@contextmanager
def other_site(folder, html):
    folder.mkdir()
    (folder / "index.html").write_text(html)
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://localhost:{server.server_port}"
        finally:
            server.shutdown()


def test_text_from_models_and_repositories_stays_text(serve, repo):
    worker = [[MARKUP, write("<b>a b.html", MARKUP)], MARKUP]
    site = serve(repo, {None: [plan(task("a", MARKUP)), ANSWER], "a": worker})
    page, panel = site.page, site.panel
    addresses = []
    page.on("request", lambda request: addresses.append(request.url))
    site.start(MARKUP)
    site.expect_end("Succeeded")

    def expect_only_text(place):
        expect(place).to_contain_text(MARKUP)
        expect(page.locator("main img, b")).to_have_count(0)

    expect_only_text(page.get_by_role("heading", level=1))
    for part in ("h3", "ol > li code", "td:last-child", "pre"):
        expect_only_text(panel.locator(part))
    expect(panel.locator("ol > li")).to_have_count(2)
    expect(panel.locator("ol ul em")).to_have_text("inner")
    expect(panel.get_by_role("link")).to_have_text(["good", "picture"])
    expect(panel).to_contain_text("[bad](javascript:alert(1))")
    site.node("a").click()
    panel.locator(".step summary").click()
    expect_only_text(panel.locator(".step"))
    site.show("Diff")
    expect(panel.locator(".path")).to_have_text("<b>a b.html")
    expect_only_text(panel.locator("tr.added"))
    assert all(address.startswith(site.server.url + "/") for address in addresses)


def test_a_wrong_token_and_an_unknown_run_are_explained(serve, repo):
    site = serve(repo)
    page = site.page
    page.goto(f"{site.server.url}/#token=wrong&run=nothing")
    expect(page.get_by_role("alert")).to_contain_text("does not accept")
    page.get_by_label("Token").fill(site.server.token)
    site.button("Open").click()
    expect(page.get_by_role("alert")).to_contain_text("nothing")
    expect(page.get_by_role("link", name="New run")).to_be_visible()


def test_the_widget_follows_a_run_on_another_origin_and_cannot_drive_it(serve, repo, tmp_path):
    held = Held(write("a.txt", "a\n"))
    site = serve(repo, {None: [plan(task("a")), "Done."], "a": [held, "Done."]})
    site.page.get_by_label("Approve the plan first").check()
    site.start()
    site.button("Embed").click()
    snippet = site.page.get_by_label("Paste this tag").input_value()
    assert site.server.token not in snippet
    site.confirm("Close")

    with other_site(tmp_path / "site", f"<!doctype html><h2>Ours</h2>{snippet}") as address:
        widget = Dashboard(site.page.context.new_page(), site.server)
        widget.page.goto(address)
        expect(widget.region("Approvals")).to_contain_text("waits for your approval")
        for verb in ("Approve", "Revise", "Cancel", "Embed"):
            expect(widget.button(verb)).to_have_count(0)
        site.button("Approve").click()
        widget.node("a", "running").click()
        expect(widget.page.get_by_label("Message to this worker")).to_be_hidden()
        held.release()
        widget.expect_end("Succeeded")
        widget.expect_every_event()
        widget.show("Diff")
        expect(widget.panel).to_contain_text("a.txt")
        expect(widget.panel.locator("button.line, footer")).to_have_count(0)
        expect(widget.node("a")).to_have_css("position", "absolute")
        expect(widget.page.get_by_role("heading", name="Ours")).to_have_css("font-size", "24px")


@pytest.mark.usefixtures("each_size")
def test_the_widget_is_readable_wherever_its_tag_stands(serve, repo, tmp_path):
    run = finished(repo)
    site = serve(repo)
    tag = site.server.post(f"/runs/{run.id}/widget")["snippet"]
    places = {
        "first": f"{tag}<p>Ours",
        "head": f"<!doctype html><head>{tag}</head><p>Ours",
        "flex": f"<!doctype html><div style='display:flex'>{tag}</div>",
        "flex-item": f"<!doctype html><div style='display:flex'><div>{tag}</div></div>",
        "centred": f"<!doctype html><div style='display:grid; place-items:center'>{tag}</div>",
        "float": f"<!doctype html><div style='float:left'>{tag}</div>",
        "cell": f"<!doctype html><table><tr><td>{tag}</table>",
    }
    page, width = site.page, site.page.viewport_size["width"]
    for name, html in places.items():
        with other_site(tmp_path / name, html) as address:
            page.goto(address)
            expect(site.node("api", "merged")).to_have_css("position", "absolute")
            assert 0.75 * width < page.locator(".run").bounding_box()["width"] <= width, name
            site.press(site.node("api"))
            expect(site.panel).to_contain_text("Done (api)")
    site.check_screen("widget")
