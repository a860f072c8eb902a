"""Real RSpec, Minitest, test-unit, Rake and Bundler, in the sandbox."""

import gzip
import subprocess
import zlib

import pytest

from agentflow.git.artifacts import Artifacts, Origin
from tests.checks.committed import committed, mirror, statuses
from tests.support import needs
from tests.support.repos import write_files

pytestmark = pytest.mark.slow

SHOP = "module Shop; ONE = 1; end\n"
RAKEFILE = 'require "rake/testtask"\nRake::TestTask.new { |t| t.pattern = "test/*_test.rb" }\n'
RSPEC = """require "shop"
RSpec.describe "Cart" do
  it("test_one") { expect(Shop::ONE).to eq 1 }
  it("test_two") { expect(Shop::ONE).to eq 2 }
  xit("test_later") {}
end
"""
CLASS = """require "shop"
require "%s"
class Cart < %s
  def test_one; assert_equal 1, Shop::ONE; end
  def test_two; assert_equal 2, Shop::ONE; end
  def test_later; %s; end
end
"""
MINITEST = CLASS % ("minitest/autorun", "Minitest::Test", "skip")
TEST_UNIT = CLASS % ("test/unit", "Test::Unit::TestCase", "omit")


@pytest.fixture(autouse=True)
def programs():
    for name in ("ruby", "bundle", "rake", "rspec"):
        needs.program(name)


@pytest.mark.parametrize(
    ("file", "tests", "others", "start"),
    [
        ("spec/cart_spec.rb", RSPEC, {}, "rspec"),
        ("spec/cart_spec.rb", RSPEC, {"Gemfile": 'gem "rspec"'}, "bundle exec rspec"),
        ("test/cart_test.rb", MINITEST, {}, "ruby "),
        ("test/cart_test.rb", TEST_UNIT, {"Gemfile": 'gem "test-unit"'}, "bundle exec ruby "),
    ],
    ids=["rspec", "bundled rspec", "minitest", "bundled test-unit"],
)
async def test_runners(tmp_path, file, tests, others, start):
    other = {file.replace("cart", "till"): tests.replace("Cart", "Till")}
    async with committed(tmp_path, {"lib/shop.rb": SHOP, file: tests, **others}) as made:
        assert made.command.startswith(start)
        expected = {
            f"{file}::Cart > test_one": "passed",
            f"{file}::Cart > test_two": "failed",
            f"{file}::Cart > test_later": "skipped",
        }
        assert statuses(await made.check()) == expected
        for damage in ("module Shop; ONE = 3; end", "module ("):
            verdict = await made.judge({"lib/shop.rb": damage})
            assert (verdict.worse, verdict.removed) == (True, []), made.last.output
            assert not (await made.judge({"lib/shop.rb": SHOP})).worse
        made.commit(other)
        assert statuses(await made.check(only=[file])) == expected
        assert made.setups_run == len(others)


async def test_a_lone_test_file_is_found(tmp_path):
    async with committed(tmp_path, {"lib/shop.rb": SHOP, "test/test.rb": MINITEST}) as made:
        assert statuses(await made.check())["test/test.rb::Cart > test_one"] == "passed"


async def test_rake_reports_only_the_outermost_runner_and_notices_an_exit(tmp_path):
    tests = """require "minitest/autorun"
    describe "Cart" do
      it("starts a failing suite") { refute system("ruby", "-Ilib", "sample/fails.rb") }
    end"""
    files = {"Rakefile": RAKEFILE, "lib/shop.rb": SHOP, "sample/fails.rb": MINITEST}
    async with committed(tmp_path, {**files, "test/cart_test.rb": tests}) as made:
        assert made.command == "rake test"
        result = await made.check()
        assert statuses(result) == {"test/cart_test.rb::Cart > starts a failing suite": "passed"}
        made.commit({"test/cart_test.rb": tests.replace("refute", "exit!(0) || refute")})
        assert not (await made.check()).passed


@pytest.fixture
def kit(tmp_path):
    """A folder that serves one gem, `kit`, as an index does."""
    spec = 'Gem::Specification.new("kit", "1.0") { |s| s.summary = s.author = "k"; %s }'
    files = {"kit.gemspec": spec % 's.files = ["lib/kit.rb"]', "lib/kit.rb": SHOP, "gems/.keep": ""}
    folder = tmp_path / "served"
    write_files(folder, files)

    def ruby(*argv):
        return subprocess.run(argv, cwd=folder, check=True, capture_output=True).stdout

    ruby("gem", "build", "kit.gemspec", "-o", "gems/kit-1.0.gem")
    dump = "print Marshal.dump(%s)"
    listed = ruby("ruby", "-e", dump % '[["kit", Gem::Version.new("1.0"), "ruby"]]')
    described = ruby("ruby", "-e", dump % 'Gem::Specification.load("kit.gemspec")')
    index = {f"{kind}specs.4.8.gz": gzip.compress(listed) for kind in ("", "latest_")}
    index["prerelease_specs.4.8.gz"] = gzip.compress(ruby("ruby", "-e", dump % "[]"))
    index["quick/Marshal.4.8/kit-1.0.gemspec.rz"] = zlib.compress(described)
    write_files(folder, index)
    return folder


async def test_bundler_uses_the_users_mirror_and_leaves_a_foreign_lock_file(tmp_path, kit):
    source = "https://gems.example.test/"
    lock = f"GEM\n  remote: {source}\n  specs:\n    kit (1.0)\n\n"
    lock += "PLATFORMS\n  arm64-darwin-22\n\nDEPENDENCIES\n  kit\n"
    files = {"Gemfile": f'source "{source}"\ngem "kit"\n', "Gemfile.lock": lock}
    with mirror(kit) as (url, asked):
        settings = f'---\nBUNDLE_MIRROR__ALL: "{url}"\r\nBUNDLE_GEMS__EXAMPLE__TEST: "me:hunter2"\n'
        home = {".bundle/config": settings, ".gem/credentials": "hunter2"}
        env = {"GEM_HOME": str(tmp_path / "home/.gem")}
        async with committed(tmp_path, files, home, env) as made:
            result = await made.check(command="bundle exec ruby -rkit -e 'p Shop::ONE'")
            assert (result.output.strip()[-1:], result.setup_error) == ("1", None), result.output
            assert "/gems/kit-1.0.gem" in asked
            assert [path.read_text() for path in tmp_path.glob("state/**/Gemfile.lock")] == [lock]
            seen = await made.check(command="cat ~/.bundle/config ${GEM_PATH%%:*}/credentials")
            assert url in seen.output
            assert "hunter2" not in seen.output


async def test_a_gemspec_is_installed_without_bundler(tmp_path, kit):
    files = {
        "shop.gemspec": 'Gem::Specification.new { |s| s.add_dependency "kit", "~> 1.0" }',
        "test/cart_test.rb": MINITEST.replace('"shop"', '"kit"'),
    }
    with mirror(kit) as (url, _):
        async with committed(tmp_path, files, {".gemrc": f":sources:\n- {url}\n"}) as made:
            assert statuses(await made.check())["test/cart_test.rb::Cart > test_one"] == "passed"


async def test_the_users_own_gems_serve_a_machine_with_no_network(tmp_path, kit):
    version = subprocess.check_output(["ruby", "-e", "print Gem.ruby_api_version"], text=True)
    gems = tmp_path / "home/.local/share/gem/ruby" / version
    subprocess.run(["gem", "install", "-lNi", gems, kit / "gems/kit-1.0.gem"], check=True)
    async with committed(tmp_path, {"Gemfile": 'gem "kit"'}) as made:
        result = await made.check(command="bundle exec ruby -rkit -e 'p Shop::ONE'")
        assert (result.output, result.setup_error) == ("1\n", None)


def test_a_lock_file_is_committed_only_where_the_project_has_one(tmp_path):
    assert Artifacts(tmp_path, lambda _: False).origin("Gemfile.lock")[0] is Origin.GUESSED
    assert Artifacts(tmp_path, lambda _: True).origin("Gemfile.lock")[0] is Origin.WRITTEN
