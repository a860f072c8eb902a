"""What an agent wrote, or a task lists, is committed, or else saved and named."""

import os
import subprocess
from pathlib import Path

import pytest

from agentflow.core import events as ev
from agentflow.settings.paths import locate
from tests.support import cli
from tests.support.model_server import ModelServer, by_task, http_error
from tests.support.repos import commit_files, git, write_files
from tests.support.runs import bash, edit, resume, run_flow, task, write

SQL = "migrations/002.sql"
PASSWORD = "made-up-Pa55word-0123456789"
DUMP = "head -c 6000000 /dev/urandom >"
OUTAGE = http_error(401)


@pytest.fixture(autouse=True)
def ignoring(repo):
    ignored = "*.sql\n*.log\nbuild/\nnode_modules/\n.env*\nlocal/\n"
    commit_files(repo, {".gitignore": ignored, "package.json": "{}"})


def saved(repo, report):
    """The text of each file that the report names, read from where it says."""
    git(repo, "gc", "-q", "--prune=now")
    return {
        path: git(repo, "show", f"{one['place']}:{path}")
        if one["place"].startswith("refs/")
        else Path(one["place"], path).read_text().strip()
        for one in report["files"]
        if one["kind"] == "saved"
        for path in one["files"]
    }


def objects(repo):
    command = ["git", "cat-file", "--batch-all-objects", "--batch"]
    return subprocess.run(command, cwd=repo, capture_output=True, check=True).stdout


@pytest.mark.slow
def test_written_and_listed_files_are_saved_whatever_their_folder(repo):
    written = [SQL, "build/notes", "node_modules/x/index.js", ".venv/lib/patch.py"]
    listed = ["seeds/a.sql", "seeds/deep/b.sql", "local/one", "app/[id]/c.sql"]
    noise = ["debug.log", "seeds/__pycache__/a.pyc", "seeds/node_modules/y/d.sql"]
    make = "; ".join(f"mkdir -p '{Path(p).parent}'; echo '{p}' > '{p}'" for p in listed + noise)
    script = [[write(path, path) for path in [*written, "dist/cli.js"]], bash(make)]
    script += [bash("ls"), bash("echo built > dist/bundle.js"), "Done."]
    files = ["seeds/**/*.sql", "local/", "./app/[id]/c.sql", "../outside", "/etc"]
    ran = run_flow(repo, [task("a", files=files, check="true")], {"a": script}, iterations=3)
    assert ran.status == "succeeded"
    assert saved(repo, ran.report) == {path: path for path in written + listed}
    assert ran.files() == [".gitignore", "README.md", "dist/cli.js", "package.json"]
    assert all(path in ran.asked("a")[1].last for path in written)
    assert all(path in ran.asked("a")[2].last for path in listed)
    assert len(git(repo, "worktree", "list").splitlines()) == 1
    place = ran.report["warnings"][-1].split()[-1].rstrip(".")
    assert git(repo, "show", f"{place}:dist/bundle.js") == "built"


@pytest.mark.slow
def test_a_commands_results_are_saved_without_its_scratch_files(repo):
    ignored = ".angular\n.testmondata\n.notes\n/tmp/*\ncache\nout\n/app\n*.db\n*.sqlite3\n"
    commit_files(repo, {".gitignore": ignored, "tmp/keep": ""})
    text = [".angular/a.js", ".testmondata", "tmp/id", "var/cache/a.php", "out/.state", "a.sqlite3"]
    binary = ["app", "dev.db", "out/tool", "out/plot.png", "out/rows.csv.gz", "listed.db"]
    results = ["out/results.csv", "out/make.py", "src/cache/store.py"]
    make = f"mkdir -p .angular tmp var/cache src/cache out; echo x | tee {' '.join(text + results)}"
    make += f"; head -c 9 /dev/zero | tee {' '.join(binary)} | wc -c"
    script = [[write("a.py", ""), write(".notes", "mine"), bash(make)], "Done."]
    ran = run_flow(repo, [task("a", files=["a.py", "listed.db"])], {"a": script})
    refs = ["--glob=refs/agentflow", "--not", ran.report["branch"]]
    held = git(repo, "log", "--name-only", "--format=", *refs).split()
    assert set(held) - {"a.py"} == {*results, *binary[3:], ".notes"}
    assert "Not committed: .notes, listed.db, out, src/cache. Each" in ran.asked("a")[1].last


@pytest.mark.slow
def test_a_written_file_is_followed_when_a_command_moves_it(repo):
    script = [[write("draft", "up"), write("a.py", ""), bash("mv draft up.sql")], "Done."]
    assert saved(repo, run_flow(repo, [task("a")], {"a": script}).report) == {"up.sql": "up"}


@pytest.mark.slow
def test_the_closing_summary_names_them_and_clean_keeps_them(repo, tmp_path):
    (tmp_path / "flow.yaml").write_text("tasks: [{id: a, goal: Migrate.}]")
    with ModelServer(by_task({"a": [[write(SQL, "up"), write("a.py", "")], "Done."]})) as server:
        done = cli.agentflow(repo, "run", tmp_path / "flow.yaml", env=server.env)
    [ref] = git(repo, "for-each-ref", "--format=%(refname)", "refs/agentflow").split()
    assert f"not committed: {SQL}" in done.stdout
    assert ref in cli.agentflow(repo, "clean").stdout
    assert git(repo, "show", f"{ref}:{SQL}") == "up"
    assert (cli.agentflow(repo, "apply").returncode, (repo / "a.py").exists()) == (0, True)


def test_a_file_that_is_committed_after_all_is_not_named(repo):
    script = [write(SQL, "up"), edit(".gitignore", "*.sql\n", ""), "Done."]
    ran = run_flow(repo, [task("a")], {"a": script}, iterations=1)
    assert (ran.show(SQL), ran.report["files"]) == ("up", [])
    assert git(repo, "for-each-ref", "refs/agentflow") == ""


@pytest.mark.slow
def test_edited_copies_are_saved_and_no_secret_enters_git(repo):
    commit_files(repo, {".worktreeinclude": ".env.local\nlocal/\n"})
    copies = {"local/ports": "port: 1\n", "local/db": "db:me:hunter2\n", "local/same": "x"}
    write_files(repo, {".env.local": f"DB_PASSWORD={PASSWORD}\n", **copies})
    steps = [
        edit("local/ports", "1", "2"),
        bash("echo MODE=new >> .env.local; echo user: me >> local/db; cp .env.local dump.sql"),
        write("a.py", ""),
    ]
    ran = run_flow(repo, [task("a", files=["*.sql"])], {"a": [steps, "Done."]})
    assert cli.agentflow(repo, "clean").returncode == 0
    environment = f"DB_PASSWORD={PASSWORD}\nMODE=new"
    assert saved(repo, ran.report) == {
        "local/ports": "port: 2",
        "local/db": "db:me:hunter2\nuser: me",
        ".env.local": environment,
        "dump.sql": environment,
    }
    assert not any(word.encode() in objects(repo) for word in (PASSWORD, "hunter2", "MODE=new"))
    assert cli.agentflow(repo, "clean", "--purge").returncode == 0
    assert not any(Path(one["place"]).exists() for one in ran.report["files"])


@pytest.mark.slow
def test_they_outlast_the_set_up_the_own_check_clean_and_a_resume(repo):
    patch = "node_modules/x/index.js"
    setup = "rm -rf node_modules; mkdir -p node_modules/x; echo new > build.log"
    check = f"grep -q up {SQL} && grep -q patched {patch} && rm -r migrations && echo > check.log"
    check = f"test $(basename $PWD) != a || ({check})"  # The merge queue runs it too.
    flow = {"tasks": [task("a", files=["."], check=check)], "setup": setup}
    script = [[write(SQL, "up"), write(patch, "patched"), write("a.py", "")]]
    ran = run_flow(repo, flow, {"a": [*script, OUTAGE]}, iterations=1)
    expected = {SQL: "up", patch: "patched"}
    assert (ran.status, saved(repo, ran.report)) == ("interrupted", expected)
    assert cli.agentflow(repo, "clean").returncode == 0
    ran = resume(repo, {"a": [*script, "Done."]})
    assert (ran.status, saved(repo, ran.report)) == ("succeeded", expected)
    assert len(ran.requests) == 1


@pytest.mark.slow
def test_what_the_set_up_and_the_own_check_generate_is_not_reported(repo):
    commit_files(repo, {".gitignore": "_version.py\nlib/\nmine.py\n"})
    check = "mkdir -p lib; touch lib/a.js mine.py"
    flow = {"tasks": [task("a", check=check)], "setup": "echo > _version.py"}
    ran = run_flow(repo, flow, {"a": [bash("echo > a.py; echo > mine.py"), "Done."]})
    [warning] = ran.report["warnings"]
    assert "not committed: mine.py. Saved in" in warning
    assert "_version.py" not in ran.asked("a")[1].last


def test_a_task_with_nothing_but_ignored_work_fails_and_keeps_it(repo):
    ran = run_flow(repo, [task("a", files=[SQL])], {"a": [write(SQL, "up"), "Done."]})
    assert (ran.status, saved(repo, ran.report)) == ("failed", {SQL: "up"})


@pytest.mark.slow
def test_each_attempt_keeps_its_own(repo):
    script = [[bash(f"mkdir migrations; basename $PWD > {SQL}"), write("a.py", "")], "Done."]
    ran = run_flow(repo, [task("a", files=["migrations"], attempts=2)], {"a": script})
    places = sorted(one["place"] for one in ran.report["files"])
    assert [git(repo, "show", f"{place}:{SQL}") for place in places] == ["a.1", "a.2"]


@pytest.mark.slow
def test_clean_saves_a_worktree_that_has_no_records_beside_a_damaged_run(repo):
    files = [SQL, "node_modules/x/index.js"]
    ran = run_flow(repo, [task("a")], {"a": [[write(path, path) for path in files], OUTAGE]})
    other = run_flow(repo, [task("b")], {"b": [write("b.py", "b"), OUTAGE]})
    paths, folder = locate(repo, os.environ), Path(ran.tasks["a"]["worktree"])
    git(repo, "update-ref", "-d", ran.report["files"][0]["place"])
    for record in paths.worktrees.glob("*/.*"):
        record.unlink()
    write_files(folder, {"build/app.py": "source", "key.txt": PASSWORD})
    write_files(Path(other.tasks["b"]["worktree"]), {"late.py": "late", "late.sql": "late"})
    damaged = repo / f".git/worktrees/agentflow-{other.report['run']}-b"
    for file in [*(paths.runs / other.report["run"]).glob("*.*"), damaged / "index"]:
        file.write_text("{")
    done = cli.agentflow(repo, "clean", env={"NVIDIA_API_KEY": PASSWORD})
    assert (done.returncode, list(paths.worktrees.iterdir())) == (0, [])
    held = git(repo, "log", "--glob=refs/agentflow", "--name-only", "--format=").split()
    assert {*files, "build/app.py", "b.py", "late.py", "late.sql"} <= set(held)
    assert PASSWORD.encode() not in objects(repo)
    folders = [Path(word) for word in done.stdout.split() if word.startswith("/")]
    assert {(one / "key.txt").read_text() for one in folders} == {PASSWORD}
    assert cli.agentflow(repo, "clean").stdout == "There is nothing to clean.\n"


@pytest.mark.slow
def test_scratch_stays_out_of_git_and_large_work_lands_and_is_named(repo):
    commit_files(repo, {"data.bin": "small"})
    parts = f"mkdir parts; {DUMP} whole; split -b 100000 whole parts/; rm whole"
    script = [
        bash(f"{DUMP} dump.bin; {DUMP} data.bin; {parts}"),
        bash("head -c 5000000 /dev/zero > model.bin"),
        bash("rm -r dump.bin parts; echo small again > data.bin"),
        "Done.",
    ]
    flow = [task("a", check="test -s model.bin && echo > model.bin")]
    ran = run_flow(repo, flow, {"a": script}, iterations=1)
    assert "data.bin, dump.bin, parts/" in ran.asked("a")[1].last
    assert ran.report["files"] == [
        {"task": "a", "kind": "large", "files": ["model.bin"], "place": None}
    ]
    assert git(repo, "cat-file", "-s", f"{ran.report['branch']}:model.bin") == "5000000"
    assert len(objects(repo)) < 5_050_000
    assert not list(locate(repo, os.environ).project.glob("saved/*/*"))


@pytest.mark.slow
def test_a_large_file_waits_outside_git_through_a_stop_and_clean(repo):
    script = [bash(f"{DUMP} dump.bin")]
    run_flow(repo, [task("a")], {"a": [*script, OUTAGE]}, iterations=1)
    assert cli.agentflow(repo, "clean").returncode == 0
    ran = resume(repo, {"a": [*script, bash("wc -c < dump.bin > size; rm dump.bin"), "Done."]})
    assert (ran.show("size"), ran.report["files"]) == ("6000000", [])
    assert len(objects(repo)) < 50_000


@pytest.mark.slow
def test_a_large_file_that_was_sent_back_and_deleted_is_unreachable(repo):
    script = [[bash(f"{DUMP} dump.bin"), write("a.py", "")], "Done.", bash("rm dump.bin"), "Done."]
    ran = run_flow(repo, {"tasks": [task("a")], "check": "test ! -e dump.bin"}, {"a": script})
    assert (len(ran.of_type(ev.TaskSentBack)), ran.report["files"]) == (1, [])
    git(repo, "gc", "-q", "--prune=now")
    assert len(objects(repo)) < 50_000


@pytest.mark.slow
def test_a_large_file_that_does_not_land_is_not_named(repo):
    script = {"a": [bash(f"{DUMP} dump.bin"), "Done."]}
    ran = run_flow(repo, [task("a")], script, check="! test -e dump.bin", max_repairs=0)
    assert ran.statuses == {"a": "failed"}
    assert [one for one in ran.report["files"] if one["kind"] == "large"] == []
