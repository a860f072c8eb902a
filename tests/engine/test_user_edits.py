"""`resume` goes on from what the user changed in a task's worktree, and from nothing else."""

import os
import random
import shutil
import signal
import threading
import time
from pathlib import Path

import psutil
import pytest

from agentflow.core import events as ev
from agentflow.settings.paths import locate
from tests.engine.test_resume import KILLS, kill
from tests.engine.test_saved_work import DUMP, OUTAGE, PASSWORD, objects, saved
from tests.support import cli
from tests.support.model_server import ModelServer, by_task, stalled
from tests.support.repos import commit_files, git, write_files
from tests.support.runs import Cues, bash, resume, run_flow, task, write
from tests.support.waiting import WAIT_SECONDS, until

LINES = "".join(f"{number}\n" for number in range(10))
FIRST_ROUND = [bash("echo 1 >> steps"), write("note.sql", "worker\n")]
HALF_DONE = "echo 2 >> steps; echo 2 >> note.sql; echo half > half.sql; echo half > half; rm old"
SCRIPT = [*FIRST_ROUND, bash("echo 2 >> steps"), "Done."]


@pytest.fixture(autouse=True)
def project(repo):
    files = dict.fromkeys(("lines", "old", "unwanted", "src/moved", "a", "b"), LINES)
    commit_files(repo, {".gitignore": "*.sql\n", **files})


def interrupted(repo, *unfinished, **fields):
    script = {"a": [*FIRST_ROUND, *unfinished, OUTAGE]}
    ran = run_flow(repo, [task("a", **fields)], script, iterations=2)
    assert ran.status == "interrupted"
    return Path(ran.tasks["a"]["worktree"])


def edit_as_user(folder):
    write_files(folder, {"README.md": "# Mine\n", "new": "mine\n", "mine.sql": "mine\n"})
    write_files(folder, {".README.md.swp": "The editor is still open."})
    (folder / "unwanted").unlink()
    (folder / "src").rename(folder / "lib")


def assert_goes_on_from_the_edits(repo):
    ran = resume(repo, {"a": SCRIPT})
    names = [".gitignore", "README.md", "a", "b", "lib/moved", "lines", "new", "old", "steps"]
    assert (ran.status, ran.files()) == ("succeeded", names)
    assert (ran.show("README.md"), ran.show("steps")) == ("# Mine", "1\n2")
    assert saved(repo, ran.report) == {"note.sql": "worker", "mine.sql": "mine"}
    told = ran.asked("a")[0].last
    assert "changed README.md, lib/moved, mine.sql, new, src/moved, unwanted in" in told
    assert "+# Mine" in told


@pytest.mark.slow
@pytest.mark.parametrize("then", ["resume", "commit", "clean", "stop again", "lose our records"])
def test_edits_after_a_stop(repo, then):
    folder = interrupted(repo, bash(HALF_DONE), files=["*.sql"])
    edit_as_user(folder)
    if then == "commit":
        commit_files(folder, {})
    elif then == "clean":
        assert cli.agentflow(repo, "clean").returncode == 0
    elif then == "stop again":
        assert resume(repo, {"a": [OUTAGE]}).status == "interrupted"
    elif then == "lose our records":  # Format 1 has none.
        for record in folder.parent.glob(".*"):
            record.unlink()
    assert_goes_on_from_the_edits(repo)


@pytest.mark.slow
def test_secrets_that_only_the_worktree_has_stay_out_of_git(repo):
    commit_files(repo, {".gitignore": ".env*\n", ".worktreeinclude": ".env.local\n"})
    write_files(repo, {".env.local": f"DB_PASSWORD={PASSWORD}\n"})
    script, added = [bash("cp .env.local old.txt")], "made-up-Zx9-77aa01bc"
    ran = run_flow(repo, [task("a")], {"a": [*script, OUTAGE]}, iterations=1)
    write_files(repo, {".env.local": "DB_PASSWORD=rotated-Pa55word-98765\n"})
    write_files(Path(ran.tasks["a"]["worktree"]), {".env": f"TOKEN={added}\n", "new.txt": added})
    assert cli.agentflow(repo, "clean").returncode == 0
    assert PASSWORD.encode() not in objects(repo)
    ran = resume(repo, {"a": [*script, bash("cat .env; rm *.txt"), "Done."]})
    assert "TOKEN=" in ran.asked("a")[-1].text and added not in ran.asked("a")[-1].text
    assert added.encode() not in objects(repo)


@pytest.mark.slow
def test_a_key_that_is_changed_after_clean_stays_secret(repo):
    commit_files(repo, {".gitignore": ".env*\n", ".worktreeinclude": ".env.local\n"})
    write_files(repo, {".env.local": f"DB_PASSWORD={PASSWORD}\n"})
    script = [bash("cp .env.local old.txt")]
    run_flow(repo, [task("a")], {"a": [*script, OUTAGE]}, iterations=1)
    assert cli.agentflow(repo, "clean").returncode == 0
    write_files(repo, {".env.local": "DB_PASSWORD=rotated-Pa55word-98765\n"})
    ran = resume(repo, {"a": [*script, bash("cat old.txt"), bash("rm old.txt"), "Done."]})
    told = ran.asked("a")[-1].text
    assert ran.status == "succeeded" and "DB_PASSWORD=" in told and PASSWORD not in told
    assert PASSWORD.encode() not in objects(repo)


@pytest.mark.slow
@pytest.mark.parametrize("cleaned", [False, True])
def test_a_key_put_in_the_worktree_stays_secret_through_every_resume(repo, cleaned):
    commit_files(repo, {".gitignore": "*.sql\n.env\n"})
    write_files(interrupted(repo), {".env": f"TOKEN={PASSWORD}\n"})
    script = [*FIRST_ROUND, bash("true"), bash("true"), bash("cp .env copy.txt")]
    assert resume(repo, {"a": [*script, OUTAGE]}).status == "interrupted"
    assert not cleaned or cli.agentflow(repo, "clean").returncode == 0
    ran = resume(repo, {"a": [*script, bash("cat .env; rm copy.txt"), "Done."]})
    told = ran.asked("a")[-1].text
    assert ran.status == "succeeded" and "TOKEN=" in told and PASSWORD not in told
    assert PASSWORD.encode() not in objects(repo)


@pytest.mark.slow
def test_a_redacted_copy_of_format_1_is_no_edit(repo):
    commit_files(repo, {".gitignore": ".env\n", ".worktreeinclude": ".env\n"})
    write_files(repo, {".env": "MODE=dev\nOPENAI_API_KEY=sk-made-up-0123456789\n"})

    def stop_as_format_1(request):
        [folder] = locate(repo, os.environ).worktrees.glob("*/a")
        write_files(folder, {".env": "MODE=dev\nOPENAI_API_KEY=[redacted]\n"})
        (folder.parent / ".a.authorship").unlink()
        return OUTAGE

    script = [write("new", "")]
    run_flow(repo, [task("a")], {"a": [*script, stop_as_format_1]}, iterations=1)
    ran = resume(repo, {"a": [*script, "Done."]})
    assert (ran.status, ran.report["files"]) == ("succeeded", [])
    assert ".env" not in ran.asked("a")[0].last


@pytest.mark.slow
@pytest.mark.parametrize("how", ["Ctrl-C", "kill -9", "kill -9 of every process"])
def test_edits_after_a_signal_in_the_middle_of_a_command(repo, tmp_path, how):
    (tmp_path / "flow.yaml").write_text("tasks: [{id: a, goal: Go., files: ['*.sql']}]")
    busy = f"{HALF_DONE}; while true; do echo more >> half; sleep 0.001; done"
    # With no record of the kill, a file that the last command deleted may count as the user's.
    earlier = [bash("rm old")] if "every" in how else []
    with ModelServer(by_task({"a": [*FIRST_ROUND, *earlier, bash(busy)]})) as server:
        process = cli.start(repo, "run", tmp_path / "flow.yaml", "--iterations=2", env=server.env)
        worktrees = locate(repo, os.environ).worktrees
        until(lambda: any("more" in file.read_text() for file in worktrees.glob("*/a/half")))
        [folder] = worktrees.glob("*/a")
        if how == "Ctrl-C":
            process.send_signal(signal.SIGINT)
            process.communicate()
        elif how == "kill -9":
            process.kill()
            process.communicate()
        else:
            children = psutil.Process(process.pid).children()
            next(one for one in children if "stop_watcher" in str(one.cmdline())).kill()
            kill(process)
            # A power cut ends them all at once, and we cannot.
            (folder.parent / ".a.stop").touch()
            beat = (folder.parent / ".a.stop").stat().st_mtime
            until(lambda: tmp_path.touch() or tmp_path.stat().st_mtime > beat + 1)
    edit_as_user(folder)
    assert_goes_on_from_the_edits(repo)


@pytest.mark.slow
def test_an_edit_is_told_apart_from_unfinished_work_in_the_same_file(repo):
    folder = interrupted(repo, bash("echo half >> lines; echo half > a"))
    write_files(folder, {"lines": f"mine\n{LINES}half\n", "a": "half, and mine\n"})
    ran = resume(repo, {"a": SCRIPT})
    assert (ran.show("lines"), ran.show("a")) == (f"mine\n{LINES}".strip(), "half, and mine")


@pytest.mark.slow
def test_a_task_that_was_in_the_merge_queue_hears_of_them(repo):
    class StopWhenQueued(Cues):
        def __call__(self, event):
            if isinstance(event, ev.TaskQueued):
                self.run.stored.stop()

    flow = {"tasks": [task("a")], "check": "test ! -e steps -o -e new || sleep 600"}
    script = [bash(f"{DUMP} dump.bin"), *SCRIPT]
    ran = run_flow(repo, flow, {"a": script}, cues=StopWhenQueued())
    write_files(Path(ran.tasks["a"]["worktree"]), {"new": "mine\n"})
    Path(ran.tasks["a"]["worktree"], "dump.bin").unlink()
    ran = resume(repo, {"a": [*script, "Still done."]})
    assert [one["kind"] for one in ran.report["files"]] == ["saved"]
    [asked] = ran.asked("a")
    assert (ran.status, ran.show("new"), "+mine" in asked.last) == ("succeeded", "mine", True)


@pytest.mark.slow
def test_large_files_that_the_user_deleted_or_undid_stay_so(repo):
    script = [bash(f"{DUMP} dump.bin; {DUMP} lines; echo > new")]
    ran = run_flow(repo, [task("a")], {"a": [*script, OUTAGE]}, iterations=1)
    Path(ran.tasks["a"]["worktree"], "dump.bin").unlink()
    git(ran.tasks["a"]["worktree"], "checkout", "lines")
    ran = resume(repo, {"a": [*script, "Done."]})
    assert git(repo, "diff", "--name-only", "main", ran.report["branch"]) == "new"
    assert ran.report["files"] == []


@pytest.mark.slow
@pytest.mark.parametrize("lost", ["most files", "the folder"])
def test_a_damaged_worktree_is_restored(repo, lost):
    folder = interrupted(repo)
    before = git(folder, "ls-files").split()
    if lost == "the folder":
        shutil.rmtree(folder)
    else:
        for name in [*before[1:], "note.sql"]:
            (folder / name).unlink()
    ran = resume(repo, {"a": SCRIPT})
    assert (ran.files(), saved(repo, ran.report)) == (before, {"note.sql": "worker"})
    assert "The worktree of a was damaged, and has been restored." in ran.report["warnings"]
    assert "the user changed" not in ran.asked("a")[0].text


@pytest.mark.slow
def test_the_attempt_that_the_user_edited_wins(repo):
    both_began = threading.Barrier(2)

    def outage(request):
        both_began.wait(WAIT_SECONDS)
        return OUTAGE

    ran = run_flow(repo, [task("a", attempts=2)], {"a": [outage]})
    write_files(Path(ran.tasks["a"]["worktree"]).with_name("a.2"), {"new": "mine\n"})
    assert resume(repo, {"a": SCRIPT}).show("new") == "mine"


@pytest.mark.slow
def test_edits_to_a_task_that_has_failed_are_named(repo):
    flow = [task("a", on_error="continue"), task("b", needs=["a"])]
    ran = run_flow(repo, flow, {"a": ["<blocked>No.</blocked>"], "b": [OUTAGE]})
    write_files(Path(ran.tasks["a"]["worktree"]), {"new": "mine\n"})
    ran = resume(repo, {"b": ["Done."]})
    assert "Your edits to new are not in the result" in ran.report["warnings"][-1]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(-(-KILLS // 6)))
def test_edits_between_kills_at_random_moments(repo, tmp_path, seed):
    chance, numbers = random.Random(seed), [str(number) for number in range(30)]
    steps = [
        [bash(f"echo {n} | tee -a steps >> steps.sql; rm -f old*"), write(f"old{n}", n)]
        for n in numbers
    ]
    (tmp_path / "flow.yaml").write_text("tasks: [{id: a, goal: Go., files: ['*.sql']}]")
    command = ["run", tmp_path / "flow.yaml", "--iterations=3", "--max-rounds=99"]
    with ModelServer(by_task({"a": [*steps, stalled()]})) as server:
        for edit in ("first", "second", "third"):
            process = cli.start(repo, *command, env=server.env)
            wanted = len(server.requests) + chance.randint(1, 8)
            until(lambda: len(server.requests) >= wanted, pause=0.002)  # noqa: B023
            time.sleep(chance.random() * 0.1)
            kill(process)
            [folder] = locate(repo, os.environ).worktrees.glob("*/a")
            write_files(folder, {edit: edit})
            if chance.random() < 0.3:
                assert cli.agentflow(repo, "clean").returncode == 0
            command = ["resume"]
    ran = resume(repo, {"a": [*steps, "Done."]})
    changed = git(repo, "diff", "--name-only", "main", ran.report["branch"]).split()
    assert changed == ["first", "old", "old29", "second", "steps", "third"]
    assert ran.show("steps").split() == saved(repo, ran.report)["steps.sql"].split() == numbers
