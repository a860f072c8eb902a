import hashlib
import json
import shutil
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from agentflow.core.network import HostFilter
from tests.support import needs
from tests.support.repos import write_files

TEST = {"tests/test_shop.py": "import shop\ndef test_shop(): pass\n"}
PACKAGE = {"src/shop/__init__.py": "import six\n", **TEST}
PROJECT = '[project]\nname = "shop"\nversion = "1"\ndependencies = ["six"]\n'
BUILD = '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "setuptools.build_meta"\n'
CRATE = '[package]\nname = "{}"\nversion = "0.1.0"\n'


def node_manifest(*packages):
    dependencies = dict.fromkeys(packages, "*")
    script = "node -e \"require('ms')\""
    return {"package.json": json.dumps({"scripts": {"test": script}, "dependencies": dependencies})}


def only_python3(folder):
    """A path with the system's tools and `python3`, but no `python`, uv or pytest."""
    folder.mkdir()
    (folder / "python3").symlink_to(Path(sys.executable).resolve())
    for name in (
        "sh",
        "bash",
        "env",
        "cat",
        "rm",
        "ls",
        "sed",
        "grep",
        "ln",
        "mkdir",
        "git",
        "bwrap",
        "sleep",
    ):
        if found := shutil.which(name):
            (folder / name).symlink_to(found)
    return {"PATH": str(folder)}


@pytest.fixture
def crate_registry(tmp_path):
    """The address of a loopback registry that holds one crate, `part`."""
    top = tmp_path / "registry"
    write_files(top / "part-0.1.0", {"Cargo.toml": CRATE.format("part"), "src/lib.rs": ""})
    crate = Path(shutil.make_archive(top / "part", "gztar", top, "part-0.1.0"))
    digest = hashlib.sha256(crate.read_bytes()).hexdigest()
    entry = {"name": "part", "vers": "0.1.0", "deps": [], "cksum": digest, "features": {}}
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=top)) as server:
        address = f"http://127.0.0.1:{server.server_port}/"
        settings = {"dl": address + "{crate}.tar.gz"}
        write_files(top, {"config.json": json.dumps(settings), "pa/rt/part": json.dumps(entry)})
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield address
        server.shutdown()


async def anywhere(_):
    return "any"


async def set_up_and_check(made, command=None):
    command = command or made.detected
    setup = await made.setup.ensure(check=command)
    assert setup.ok, setup.output
    result = await made.check(command)
    assert result.passed, result.output


async def test_a_project_without_dependencies_needs_nothing(project):
    files = {
        "pyproject.toml": '[project]\nname = "shop"\n',
        "requirements.txt": "\ufeff# Tools\r\npytest>=7\r\n",
        "package.json": "{}",
        "go.mod": "module m",
    }
    made = project({**files, **TEST})

    assert await made.setup.ensure(check="python3 -m pytest") is None
    assert made.events == []


@pytest.mark.slow
async def test_a_given_command_runs_once_for_each_state_of_the_manifests(project):
    made = project({"package.json": "{}"}, setup="echo ran >>log; test -e allowed")

    failure = await made.setup.ensure()
    made.write({"allowed": "", "source.js": ""})
    assert not failure.ok
    assert await made.setup.ensure(check="pytest") is failure
    assert (await made.setup.ensure(force=True)).ok
    assert await made.setup.ensure() is None
    made.write({"packages/api/package.json": "{}"})
    assert (await made.setup.ensure()).ok

    assert (made.folder / "log").read_text() == "ran\n" * 3
    assert [event.passed for event in made.events[1::2]] == [False, True, True]
    assert {(event.kind, event.task) for event in made.events} == {("setup", "task")}


@pytest.mark.slow
async def test_a_failed_install_leaves_the_machines_python_in_use(project):
    made = project({"requirements.txt": "./absent-folder", "shop.py": "", **TEST})

    assert not (await made.setup.ensure()).ok
    assert (await made.check()).passed


async def test_set_up_can_be_turned_off(project):
    assert await project({"requirements.txt": "six"}, setup=False).setup.ensure(True) is None


@pytest.mark.slow
class TestRealInstalls:
    async def test_a_missing_pytest_is_provided_with_only_python3(self, project, tmp_path):
        made = project({"shop.py": "", **TEST}, only_python3(tmp_path / "bin"))

        assert await made.setup.ensure() is None
        await set_up_and_check(made, "python -m pytest")
        assert await made.setup.ensure(check="pytest -q") is None

    @pytest.mark.parametrize("installer", ["uv", "pip"])
    async def test_a_package_is_installed_editable(self, project, tmp_path, installer):
        env = only_python3(tmp_path / "bin")
        if installer == "uv":
            (tmp_path / "bin" / "uv").symlink_to(needs.program("uv"))
        made = project({"pyproject.toml": BUILD + PROJECT, **PACKAGE}, env)

        await set_up_and_check(made, "pytest")

        where = await made.shell.run("python -c 'import shop; print(shop.__file__)'", timeout=60)
        assert where.output.strip() == str(made.folder / "src/shop/__init__.py")
        assert not (made.folder / "uv.lock").exists()

    async def test_a_dropped_dependency_is_gone(self, project):
        made = project({"requirements.txt": "six\nidna\n", **PACKAGE})
        await set_up_and_check(made)

        made.write({"requirements.txt": "idna\n"})
        await made.setup.ensure()
        assert "No module named 'six'" in (await made.check()).output

    async def test_a_given_pip_command_installs_into_the_worktree(self, project):
        made = project({}, setup="pip install six")
        assert (await made.setup.ensure()).ok
        assert list(made.folder.glob(".venv/lib/*/site-packages/six.py"))

    async def test_the_lock_of_uv_follows_its_manifest(self, project):
        needs.program("uv")
        made = project({"pyproject.toml": PROJECT.replace("six", "idna"), **PACKAGE})
        assert (
            await made.shell.run("uv lock", timeout=200, network=HostFilter(others=anywhere))
        ).ok
        made.write({"pyproject.toml": PROJECT})

        await set_up_and_check(made, "PYTHONPATH=src uv run pytest")

        assert 'name = "six"' in (made.folder / "uv.lock").read_text()
        assert await made.setup.ensure() is None

    async def test_django(self, project):
        manage = "import os\nfrom django.core.management import execute_from_command_line as run\n"
        manage += "os.environ['DJANGO_SETTINGS_MODULE'] = 'settings'\nrun()\n"
        tests = "from django.test import SimpleTestCase\n"
        tests += "class Shop(SimpleTestCase):\n    def test_it(self): pass\n"
        files = {"manage.py": manage, "settings.py": "", "shop/__init__.py": ""}
        made = project({**files, "shop/tests.py": tests, "requirements.txt": "django"})

        await set_up_and_check(made)
        assert list((await made.check()).tests) == ["shop/tests.py::Shop::test_it"]

    @pytest.mark.parametrize(
        ("manager", "lock"),
        [("npm", "package-lock.json"), ("pnpm", "pnpm-lock.yaml"), ("yarn", "yarn.lock")],
    )
    async def test_a_node_lock_is_kept_in_step_and_never_added(
        self, project, node_tools, manager, lock
    ):
        made = project(node_manifest("ms"), node_tools)
        if manager != "npm":
            version = (await made.shell.run(f"{manager} --version", timeout=60)).output.strip()
            manifest = json.loads(node_manifest("ms")["package.json"])
            made.write(
                {"package.json": json.dumps({**manifest, "packageManager": f"{manager}@{version}"})}
            )
        await set_up_and_check(made)
        assert manager in made.events[0].command.split()
        assert {path.name for path in made.folder.iterdir()} == {"package.json", "node_modules"}

        assert (
            await made.shell.run(
                f"{manager} install", timeout=200, network=HostFilter(others=anywhere)
            )
        ).ok
        for packages in (["ms", "is-number"], ["ms"]):
            made.write(node_manifest(*packages))
            await set_up_and_check(made)
            assert ("is-number" in (made.folder / lock).read_text()) == (len(packages) == 2)

    async def test_crates_are_fetched_for_a_check_without_network(
        self, project, crate_registry, tmp_path
    ):
        needs.program("cargo")
        files = {
            "Cargo.toml": CRATE.format("shop") + '[dependencies]\npart = "0.1"\n',
            "src/lib.rs": "extern crate part;",
        }
        settings = '[source.crates-io]\nreplace-with = "own"\n'
        settings += f'[source.own]\nregistry = "sparse+{crate_registry}"\n'
        write_files(tmp_path, {"cargo/config.toml": settings})
        made = project(files, {"CARGO_HOME": str(tmp_path / "cargo")})

        assert (await made.setup.ensure()).ok
        assert not (made.folder / "Cargo.lock").exists()
        result = await made.check()
        assert result.passed, result.output

    async def test_go_adds_what_the_build_lacks(self, project):
        needs.program("go")
        module = "module m\ngo 1.21\nrequire x.test/one v0.0.0\n"
        module += "replace x.test/one => ./one\nreplace x.test/two => ./two\n"
        files = {"go.mod": module, "m.go": 'package m\nimport _ "x.test/two"\n'}
        for name in ("one", "two"):
            files |= {f"{name}/go.mod": f"module x.test/{name}", f"{name}/a.go": f"package {name}"}
        made = project(files, {"GOPROXY": "off"}, sandbox={"env": ["GOPROXY"]})

        await set_up_and_check(made)
