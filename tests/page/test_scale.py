"""Large runs and small screens. The journal is written directly, since a real one takes minutes."""

import itertools

import pytest
from playwright.sync_api import expect

from agentflow.core import events as ev
from agentflow.core.messages import Usage
from agentflow.core.plan import Task
from agentflow.core.secrets import Secrets
from agentflow.store.codec import FORMAT, encode
from agentflow.store.spec import RunSpec

pytestmark = pytest.mark.slow

LAYOUT_FAULTS = """() => {
  const nodes = [...document.querySelectorAll(".node")];
  const boxes = nodes.map((node) => node.getBoundingClientRect());
  const meet = (a, b) =>
    a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  const bad = (box) => box.right > innerWidth || boxes.some((it) => it !== box && meet(it, box));
  const names = nodes.filter((_, at) => bad(boxes[at])).map((node) => node.title);
  return document.documentElement.scrollWidth > innerWidth ? ["the page", ...names] : names;
}"""


def work(tasks, steps):
    yield ev.TasksAdded(tasks=tasks, origin="plan")
    names = [task.id for task in tasks]
    yield from (ev.TaskStarted(task=name) for name in names)
    for step, name in itertools.product(range(steps), names):
        tool = {"task": name, "call": str(step), "name": "read"}
        usage = Usage(1, 90, 10, cost=0.001)
        yield ev.ModelStarted(task=name, model="m")
        yield ev.ModelReplied(task=name, model="m", text="", usage=usage, seconds=1)
        yield ev.ToolStarted(**tool, brief=f"file{step}.py", arguments="{}")
        yield ev.ToolFinished(**tool, failed=False, output="x = 1\n" * 20, seconds=0.1)
    yield from (ev.TaskFinished(task=name, status="answered") for name in names)
    yield ev.RunFinished(status="succeeded")


def store(site, tasks, steps):
    run = site.server.runs.create()
    facts = {"goal": "Read.", "folder": "", "base": "0" * 40, "branch": "b", "model": "m"}
    events = [ev.RunStarted(format=FORMAT, run=run.id, workers=64, **facts), *work(tasks, steps)]
    for seq, event in enumerate(events, 1):
        event.seq, event.time = seq, 1e9 + seq / 100
    run.journal_file.write_text("".join(encode(event) + "\n" for event in events))
    RunSpec(goal="Read.").save(run, Secrets())
    site.open(run.id)
    site.expect_state("Succeeded")


def test_64_workers_and_52000_events_all_count_and_the_page_stays_small(serve, repo):
    site = serve(repo)
    page = site.page
    store(site, [Task(id=f"t{number}", goal="Read.") for number in range(64)], steps=203)
    expect(site.region("Timeline")).to_contain_text("52,099 events")
    expect(page.locator(".counters dd")).to_have_text(["64/64", "1.3M", "$12.99", "8:40"])
    expect(page.locator(".lane-names span", has_text="Worker")).to_have_count(64)
    site.node("t63", "answered").click()
    steps = site.panel.locator(".step")
    expect(steps.last).to_contain_text("file202.py")
    assert page.evaluate("document.querySelectorAll('*').length") < 3000
    site.button("Show earlier").click()
    site.button("Show earlier").click()
    expect(steps).to_have_count(203)
    expect(steps.first).to_contain_text("file0.py")


def test_no_shape_of_plan_overlaps_or_overflows_at_any_width(serve, repo):
    site = serve(repo)
    shapes = [
        {},
        {"a": "", "b": "a", "c": "a", "d": "bc", "e": "a"},
        {"a": "", "b": "a", "c": "b", "d": "c", "e": "d", "f": "e", "g": "f"},
        {f"t{number}": "" for number in range(64)},
    ]
    for shape in shapes:
        store(site, [Task(id=id, goal="Read.", needs=tuple(shape[id])) for id in shape], steps=1)
        expect(site.page.locator(".node")).to_have_count(len(shape) + 3)
        for width in (1920, 1440, 800, 360):
            site.page.set_viewport_size({"width": width, "height": 900})
            site.page.wait_for_function(f"() => !({LAYOUT_FAULTS})().length")


EDGE_ENDS = """() => [...document.querySelectorAll(".wires [data-from]")].map((path) => {
  const origin = path.ownerSVGElement.getBoundingClientRect();
  return [0, path.getTotalLength()].map((length) => {
    const point = path.getPointAtLength(length);
    const [x, y] = [point.x + origin.x, point.y + origin.y];
    const touches = ({ left, right, top, bottom }) =>
      left - 6 < x && x < right + 6 && top < y && y < bottom;
    const nodes = [...document.querySelectorAll(".node")];
    const node = nodes.find((one) => touches(one.getBoundingClientRect()));
    return node?.querySelector(".node-name").textContent;
  });
})"""
CUT_NAMES = """() => [...document.querySelectorAll(".node-name")].filter((name) => {
  const node = name.closest(".node");
  const isLow = name.getBoundingClientRect().bottom > node.getBoundingClientRect().bottom;
  return name.scrollWidth > name.clientWidth || isLow;
}).map((name) => name.textContent)"""


@pytest.mark.usefixtures("each_size")
def test_every_need_is_an_edge_and_no_name_is_cut(serve, repo):
    site = serve(repo)
    chain = ["add-the-orders-table", "write-the-orders-repository", "expose-orders-over-http"]
    chain += ["render-the-order-history-page", "document-the-orders-api-and-its-errors"]
    shapes = {
        "chain": {name: chain[:at][-1:] for at, name in enumerate(chain)},
        "diamond": {"e": "ad", "a": "", "b": "a", "c": "a", "d": "bc", "W" * 64: "b"},
        "columns": {"a": "", "b": "a", "c": "a"},
        "apart": {f"{name}-{number}": "" for name in chain for number in range(3)},
    }
    for name, shape in shapes.items():
        store(site, [Task(id=id, goal="Read.", needs=tuple(shape[id])) for id in shape], steps=1)
        expect(site.page.locator(".node")).to_have_count(len(shape) + 3)
        site.check_screen(f"graph-{name}")
        needs = [[need, id] for id in shape for need in shape[id]]
        assert sorted(site.page.evaluate(EDGE_ENDS)) == sorted(needs)
        assert site.page.evaluate(CUT_NAMES) + site.page.evaluate(LAYOUT_FAULTS) == []
        site.press(site.node(last := list(shape)[-1]))
        expect(site.region("Details").get_by_role("heading")).to_have_text(last)


def test_the_theme_follows_the_system_until_it_is_switched(serve, repo):
    site = serve(repo)
    page, root = site.page, site.page.locator("html")
    light, dark = "rgb(246, 247, 249)", "rgb(12, 14, 19)"
    expect(root).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(root).to_have_css("background-color", dark)
    site.button("Switch theme").click()
    page.reload()
    expect(root).to_have_css("background-color", light)
