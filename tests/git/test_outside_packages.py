"""Dependencies on packages beside the repository, such as `file:../kit`."""

import json

import pytest

from tests.support import needs
from tests.support.model_server import call, stalled
from tests.support.repos import commit_files, make_repo, write_files
from tests.support.runs import Cues, bash, resume, run_flow, task, write

pytestmark = pytest.mark.slow


def manifest(name, **folders):
    dependencies = {key: f"file:{path}" for key, path in folders.items()}
    return json.dumps({"name": name, "version": "1.0.0", "dependencies": dependencies})


@pytest.fixture
def app(tmp_path):
    needs.program("npm")
    beside = {
        "work/kit/package.json": manifest("kit", base="../../libs/base"),
        "work/kit/index.js": "module.exports = 'kit on ' + require('../../libs/base')",
        "libs/base/package.json": manifest("base"),
        "libs/base/index.js": "module.exports = 'base'",
        "work/other/package.json": manifest("other"),
    }
    secrets = [
        "kit/.env",
        "kit/api/prod.env",
        "kit/.git/config",
        "kit/.npmrc",
        "notes/a",
        "other/a",
    ]
    write_files(tmp_path, {**beside, **{f"work/{name}": "# private" for name in secrets}})
    return make_repo(tmp_path / "work/my app", {"package.json": manifest("app", kit="../kit")})


@pytest.mark.parametrize("backend", ["bubblewrap", "kernel", "landlock", "none"])
def test_the_package_resolves_without_its_secrets_and_cannot_be_changed(app, backend):
    original = (app / "../kit/index.js").read_text()
    worker = [
        bash("node -p \"require('kit')\"; grep -rs private ../kit"),
        bash("echo 'broken(' >../kit/index.js"),
        write("a.txt", "a"),
        "Done.",
    ]
    sandbox = {"enabled": False} if backend == "none" else {"backend": backend}
    check = "node -e \"require('kit')\""
    ran = run_flow(app, [task("kit")], {"kit": worker}, check=check, sandbox=sandbox)
    assert ran.asked("kit")[1].last.startswith("kit on base\n[Exit status 1.]")
    assert ("[Exit status 0.]" in ran.asked("kit")[2].last) == (backend == "none")
    assert (ran.report["verified"], (app / "../kit/index.js").read_text()) == (True, original)
    assert ran.files() == ["a.txt", "package.json"]


def test_its_ignored_keys_stay_behind_and_its_ignored_build_comes(tmp_path):
    kit = make_repo(tmp_path / "kit", {"package.json": manifest("kit"), ".gitignore": "/local/\n"})
    write_files(kit, {"local/login.json": '{"password": "hunter2hunter2"}', "local/built.js": ""})
    app = make_repo(tmp_path / "app", {"package.json": manifest("app", kit="../kit")})
    ran = run_flow(app, [task("a")], {"a": [bash("ls ../kit/local"), "Done."]}, setup=False)
    assert ran.asked("a")[1].last.startswith("built.js\n[Exit")


def test_a_folder_that_is_no_package_or_that_a_worker_names_stays_closed(app):
    commit_files(app, {"package.json": manifest("app", kit="../kit", notes="../notes")})
    added = manifest("app", kit="../kit", other="../other")
    look = bash("cat ../other/a ../notes/a node_modules/other/a; ls ../kit")
    cues = Cues()

    def stop(request):
        cues.run.stored.stop()
        return stalled()

    script = {"a": [write("package.json", added), call("install"), look, "Done."], "b": [stop]}
    first = run_flow(app, [task("a"), task("b", needs=["a"])], script, cues=cues, check=False)
    second = resume(app, {"b": [look, "Done."]})
    for seen in (first.asked("a")[3].last, second.asked("b")[1].last):
        assert "index.js" in seen and "private" not in seen
