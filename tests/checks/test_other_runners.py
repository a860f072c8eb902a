"""Real Jest, Vitest, node:test, Go and Cargo, in the sandbox."""

import json

import pytest

from tests.support import needs

pytestmark = pytest.mark.slow

JS_TESTS = """
const shop = require("../shop.cjs");
if (/--json|preload\\.cjs/.test([...process.argv, ...process.execArgv])) throw Error("ours show");
describe("cart", () => {
  it("adds", () => { if (shop.one !== 1) throw Error("not one"); });
  it("totals", () => { if (shop.two !== 2) throw Error("not two"); });
  it.skip("later", () => {});
});
"""
GO_SHOP = "package shop\nfunc One() int { return 1 }\nfunc Two() int { return 0 }\n"
GO_TESTS = """package shop
import "testing"
func TestOne(t *testing.T) { t.Run("a case", func(t *testing.T) { if One() != 1 { t.Fail() } }) }
func TestTwo(t *testing.T) { if Two() != 2 { t.Error("not two") } }
func TestLater(t *testing.T) { t.Skip() }
"""
RUST_LIB = """pub mod cart;
/// ```
/// assert_eq!(my_shop::one(), 1);
/// ```
pub fn one() -> i32 { 1 }
#[cfg(test)] mod tests { #[test] fn works() { assert_eq!(super::one(), 1) } }
"""
RUST_CART = """#[cfg(test)] mod tests {
    #[test] fn works() { panic!("no") }
    #[test] #[ignore = "slow"] fn later() {}
    #[test] #[should_panic] fn refuses() { panic!() }
}
"""


def summary(result):
    assert result.tests, result.output
    return {name: (test.status, test.file) for name, test in result.tests.items()}


@pytest.mark.parametrize(
    ("script", "command"),
    [
        ("jest", "npm test"),
        ("NODE_OPTIONS=--no-warnings jest --", "pnpm test"),
        ("NODE_OPTIONS='--no-warnings --loader=data:text/javascript,' jest", "yarn test"),
        ("vitest --globals", "npm test"),
        ("node --test", "npm test"),
    ],
)
async def test_node_runners(project, node_tools, script, command):
    file = "test/cart.test.js"
    imports = 'const { describe, it } = require("node:test");' if "--test" in script else ""
    files = {
        "package.json": json.dumps({"scripts": {"test": script}}),
        "shop.cjs": "exports.one = 1;",
        file: imports + JS_TESTS,
    }
    made = project(files, node_tools)

    result = await made.check(command)
    assert summary(result) == {
        f"{file}::cart > adds": ("passed", file),
        f"{file}::cart > totals": ("failed", file),
        f"{file}::cart > later": ("skipped", file),
    }
    assert "not two" in result.output

    made.write({"test/other.test.js": imports + JS_TESTS})
    alone = await made.check(command, only=[f"{file}::cart > adds"])
    assert alone.tests[f"{file}::cart > adds"].status == "passed"
    assert not any(name.startswith("test/other") for name in alone.tests)
    made.write({"test/other.test.js": None})

    verdict = await made.judge({"shop.cjs": "exports.one = ("}, command)
    assert (verdict.broken, verdict.removed) == ([file, f"{file}::cart > adds"], [])
    made.write({file: None})
    assert (await made.check(command)).no_tests


async def test_go(project):
    needs.program("go")
    files = {"go.mod": "module example.test/m\ngo 1.21\n", "main.go": "package m\n"}
    made = project({**files, "shop/shop.go": GO_SHOP})
    assert (await made.check()).no_tests

    file, package = "shop/shop_test.go", "example.test/m/shop"
    made.write({file: GO_TESTS})
    result = await made.check("go vet ./... && go test $(go list ./...)")
    assert summary(result) == {
        f"{package}::TestOne": ("passed", file),
        f"{package}::TestOne/a_case": ("passed", file),
        f"{package}::TestTwo": ("failed", file),
        f"{package}::TestLater": ("skipped", file),
    }
    assert "not two" in result.output
    assert "=== RUN" not in result.output
    assert [*(await made.check(only=[f"{package}::TestTwo"])).tests] == [f"{package}::TestTwo"]

    for damage in ("return (", "panic(1)"):
        verdict = await made.judge({"shop/shop.go": GO_SHOP.replace("return 1", damage)})
        assert f"{package}::TestOne" in verdict.broken
        assert verdict.removed == []
        assert not (await made.judge({"shop/shop.go": GO_SHOP})).worse

    made.write({"shop/shop.go": GO_SHOP.replace("return 0", "return 2")})
    assert summary(await made.check()) == summary(await made.check())  # The second is cached.


async def test_cargo(project):
    needs.program("cargo")
    made = project(
        {
            "Cargo.toml": '[package]\nname = "my-shop"\nversion = "0.1.0"\nedition = "2021"\n',
            "src/lib.rs": RUST_LIB,
            "src/cart.rs": RUST_CART,
            "tests/whole.rs": "#[test] fn works() { assert_eq!(my_shop::one(), 2) }",
        }
    )
    unit = "my_shop src/lib.rs"
    assert summary(await made.check()) == {
        f"{unit}::tests::works": ("passed", "src/lib.rs"),
        f"{unit}::cart::tests::works": ("failed", "src/cart.rs"),
        f"{unit}::cart::tests::later": ("skipped", "src/cart.rs"),
        f"{unit}::cart::tests::refuses": ("passed", "src/cart.rs"),
        "whole tests/whole.rs::works": ("failed", "tests/whole.rs"),
        "my_shop doc-tests::src/lib.rs - one": ("passed", "src/lib.rs"),
    }
    later = f"{unit}::cart::tests::later"
    assert [*(await made.check(only=[later])).tests] == [later]
    assert (await made.check("cargo test -q")).tests is None

    # Plain `cargo test` stops at the first target that fails, so a mend uncovers the next.
    mended = {"src/cart.rs": RUST_CART.replace('panic!("no")', "")}
    assert not (await made.judge(mended, "cargo test")).worse
    assert not (await made.judge({"src/lib.rs": "\n\n" + RUST_LIB})).worse
    assert (await made.judge({"src/lib.rs": RUST_LIB.replace("{ 1 }", "{ 2 }")})).broken
    assert (await made.judge({"src/lib.rs": "fn ("})).worse
