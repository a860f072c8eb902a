"""Real Mocha, AVA, tap, tape, Bun and node:test, in the sandbox."""

import json
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

FILE = "test/cart.test.js"
PRELUDE = """const shop = require("../shop.js");
const ours = /preload|results\\.cjs/.test([process.env.NODE_OPTIONS, ...process.execArgv]);
if (ours) throw Error("ours show");
const equal = require("assert").strictEqual;
"""
DESCRIBE = """describe("cart", () => {
  it("adds", () => equal(shop.one, 1));
  it("totals", () => equal(shop.two, 2));
  it.skip("later", () => {});
});
"""
FLAT = """const test = require("%s");
test("cart > adds", async (t) => { t.is(shop.one, 1); });
test("cart > totals", async (t) => { t.is(shop.two, 2); });
test.skip("cart > later", async () => {});
"""
TAP = """require("tap").test("cart", async (t) => {
  t.test("adds", async (t) => t.equal(shop.one, 1));
  t.test("totals", async (t) => t.equal(shop.two, 2));
  t.test("later", { skip: true }, async () => {});
});
"""
NODE_TEST = 'const { describe, it } = require("node:test");' + DESCRIBE
CART = {"cart > adds": "passed", "cart > totals": "failed", "cart > later": "skipped"}


@pytest.fixture
def shop(project, node_runners):
    def make(script, tests):
        manifest = {"scripts": {"test": script, "lint": "node --check shop.js"}}
        files = {"package.json": json.dumps(manifest), "shop.js": "exports.one = 1;"}
        made = project({**files, FILE: PRELUDE + tests}, node_runners)
        (made.folder / "node_modules").mkdir()
        for name in ("ava", "tap", "tape"):
            packages = Path(node_runners["PATH"].partition(":")[0]).parent
            (made.folder / "node_modules" / name).symlink_to(packages / name)
        return made

    return make


def statuses(result, file=FILE):
    assert result.tests, result.output
    return {name.removeprefix(f"{file}::"): test.status for name, test in result.tests.items()}


@pytest.mark.parametrize(
    ("command", "script", "tests"),
    [
        ("npm test", "npm run lint && c8 mocha --check-leaks --watch", DESCRIBE),
        ("yarn test", "mocha --no-warnings -R dot", DESCRIBE),
        ("npm test", "ava --watch", FLAT % "ava"),
        ("npm test", "tap --no-coverage", TAP),
        ("yarn test", "node --test", NODE_TEST),
        ("pnpm test", "node --test --watch --test-reporter=tap", NODE_TEST),
    ],
    ids=["mocha", "mocha again", "ava", "tap", "node under yarn", "node under pnpm"],
)
async def test_results_and_selection(shop, command, script, tests):
    made = shop(script, tests)
    parents = {"cart": "failed"} if tests == TAP else {}
    assert statuses(await made.check(command)) == CART | parents

    made.write({"test/other.test.js": PRELUDE + tests})
    alone = await made.check(command, only=[f"{FILE}::cart > adds"])
    assert statuses(alone)["cart > adds"] == "passed"
    assert {test.file for test in alone.tests.values()} == {FILE}


async def test_bun(shop):
    tests = 'const { describe, it } = require("bun:test");' + DESCRIBE
    made = shop("bun test", tests)
    made.write({"bun.lock": ""})
    made.write({"test/other.test.js": "throw Error('cannot load');"})
    assert statuses(await made.check()) == CART | {"test/other.test.js": "failed"}
    assert statuses(await made.check(only=[f"{FILE}::cart > adds"])) == CART


async def test_bun_in_a_workspace(project, node_runners):
    top = {"workspaces": ["p/*"], "scripts": {"test": "bun run --filter '*' test"}}
    files = {"package.json": json.dumps(top), "bun.lock": ""}
    for name in "ab":
        files[f"p/{name}/package.json"] = json.dumps(
            {"name": name, "scripts": {"test": "bun test"}}
        )
        files[f"p/{name}/it.test.ts"] = f'test("{name}", () => {{}});'
    result = await project(files, node_runners).check()
    assert [*result.tests] == ["p/a/it.test.ts::a", "p/b/it.test.ts::b"]


async def test_tape(shop):
    made = shop("tape test/*.js", FLAT % "tape")
    assert statuses(await made.check(), "tape") == CART


@pytest.mark.parametrize(
    ("script", "tests"), [("ava", FLAT % "ava"), ("tap --no-coverage", TAP)], ids=["ava", "tap"]
)
async def test_a_file_that_no_longer_loads_is_broken(shop, script, tests):
    verdict = await shop(script, tests).judge({"shop.js": "exports.one = ("})
    assert f"{FILE}::cart > adds" in verdict.broken


async def test_a_mend_may_uncover_what_mocha_left_out(shop):
    made = shop("mocha --bail", DESCRIBE)
    made.write({"shop.js": ""})
    assert not (await made.judge({"shop.js": "exports.one = 1;"})).worse


@pytest.mark.parametrize("script", ["mocha", f"node {FILE}"])
async def test_a_runner_that_a_test_starts_is_not_read(shop, script):
    start = """const check = () => {
      const run = require("child_process").spawnSync("mocha", ["bad.js"]);
      equal(run.status, 1);
    };
    global.it ? it("reports a failure", check) : check();"""
    made = shop(script, start)
    made.write({"bad.js": "it('fails', () => { throw Error(); });"})
    result = await made.check("yarn test")
    assert result.passed, result.output


async def test_mocha_behind_the_wrapper_of_an_old_nyc(project):
    tools = {"mocha": "5.2.0", "nyc": "11.9.0"}
    manifest = {"scripts": {"test": "nyc mocha --use_strict"}, "devDependencies": tools}
    files = {"package.json": json.dumps(manifest), "shop.js": "exports.one = 1;"}
    made = project({**files, FILE: PRELUDE + DESCRIBE})
    assert (await made.setup.ensure()).ok
    assert statuses(await made.check()) == CART
