"""Tasks that change the same files."""

import json
import re
import subprocess
import tomllib
from itertools import takewhile

import pytest

from agentflow.core import events as ev
from tests.support import needs
from tests.support.repos import commit_files, git, make_repo
from tests.support.runs import Cues, bash, drop, edit, run_flow, task, write


def news(request):
    """All that the worker was told since its last reply."""
    told = takewhile(lambda one: one["role"] != "assistant", reversed(request.messages))
    return "\n".join(one["content"] for one in told)


def together(repo, work, repair=lambda request: "I cannot mend it.", **settings):
    """No task ends its first turn before all have started, so all start from the base."""
    cues = Cues()

    def script(request):
        if request.turn == 0:
            cues.wait(ev.ModelStarted, count=len(work))
            return work[request.task]
        return repair(request) if "not accepted yet" in news(request) else "Done."

    tasks = [task(name) for name in work]
    return run_flow(repo, tasks, script, cues=cues, count=len(work), **settings)


@pytest.mark.slow
def test_eight_tasks_add_to_one_changelog_with_no_repair_and_no_tests(tmp_path):
    repo = make_repo(tmp_path / "repo", {"CHANGES.md": "# Changes\n\n- Start.\n"})
    work = {name: edit("CHANGES.md", "- Start.", f"- Add {name}.\n- Start.") for name in "abcdefgh"}
    ran = together(repo, work, max_repairs=0)
    assert ran.status == "succeeded"
    assert sorted(re.findall(r"Add (\w)", ran.show("CHANGES.md"))) == list(work)
    assert len(ran.commits()) == 8
    assert not [one for one in ran.of_type(ev.NoticeSent) if one.kind == "collision"]


def adding(text, path="shop.py"):
    return edit(path, "def total", f"{text}\n\n\ndef total")


@pytest.mark.slow
def test_code_that_both_add_at_one_place_is_kept_if_the_tests_pass(shop):
    work = {name: adding(f"def {name}():\n    return 1") for name in "ab"}
    ran = together(shop, work, max_repairs=0)
    assert ran.report["verified"] is True
    assert ran.show("shop.py").count("():\n    return 1\n") == 2


@pytest.mark.slow
def test_the_worker_gets_the_conflict_if_the_tests_fail_with_both(shop):
    test = "import shop\ndef test_few():\n    assert len(shop.RATES) < 2\n"
    source = "RATES = []\ndef total(prices):\n    return sum(prices)\n"
    commit_files(shop, {"shop.py": source, "test_few.py": test})
    work = {name: adding(f"RATES.append('{name}')") for name in "ab"}
    ran = together(shop, work, lambda request: write("shop.py", f"{source}RATES.append('ab')\n"))
    [sent_back] = ran.of_type(ev.TaskSentBack)
    assert sent_back.code == "conflict"
    assert "<<<<<<<" in sent_back.evidence
    assert "test_few" in sent_back.evidence
    assert ran.report["verified"] is True


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("path", "settings"),
    [
        ("shop.py", {"check": False}),
        ("requirements/base.txt", {"check": False, "setup": False}),
        ("page.js", {}),
        ("Dockerfile", {}),
    ],
)
def test_code_that_no_test_can_judge_goes_to_the_worker(shop, path, settings):
    commit_files(shop, {path: "def total(prices):\n    return sum(prices)\n", "mark": ""})
    work = {name: adding(f"print('{name}')", path) for name in "ab"}
    ran = together(shop, work, max_repairs=0, **settings)
    assert sorted(str(one["code"]) for one in ran.tasks.values()) == ["None", "conflict"]


@pytest.mark.slow
def test_a_worker_with_a_real_conflict_gets_no_markers_around_additions(shop):
    source = "RATE = {}\n\n\ndef total(prices):\n    return sum(prices)\n"
    commit_files(shop, {"shop.py": source.format(0)})
    work = {
        n: write("shop.py", f"{source.format(repr(n))}\n\ndef {n}():\n    pass\n") for n in "ab"
    }

    def mend(request):
        return edit("shop.py", re.search(r"<{7}.*?>{7} merged", news(request), re.S)[0], "RATE = 2")

    ran = together(shop, work, mend)
    [sent_back] = ran.of_type(ev.TaskSentBack)
    assert sent_back.evidence.count("<<<<<<<") == 1
    assert (ran.report["verified"], ran.show("shop.py").count("pass")) == (True, 2)


def join_names(request):
    """Mends the conflict in the line of names, as a careful worker would."""
    hunk = re.search(r"<{7}.*?>{7}", news(request), re.S)[0]
    names = sorted({*" ".join(re.findall(r"^names:(.*)", hunk, re.M)).split()})
    return write("names.txt", f"names: {' '.join(names)}\n")


@pytest.mark.slow
def test_seven_tasks_that_edit_one_line_take_one_repair_each(tmp_path):
    repo = make_repo(tmp_path / "repo", {"names.txt": "names:\n", "NEWS.md": "News\n"})
    work = {
        name: [write("names.txt", f"names: {name}\n"), write("NEWS.md", f"News\n{name}\n")]
        for name in "abcdefg"
    }
    ran = together(repo, work, join_names, max_repairs=1)
    assert ran.show("names.txt") == "names: a b c d e f g"
    assert sorted(ran.show("NEWS.md").split()[1:]) == list(work)
    assert len(ran.of_type(ev.TaskSentBack)) == 6


@pytest.mark.slow
def test_a_task_that_mends_a_conflict_is_overtaken_only_on_other_lines(tmp_path):
    middle = "".join(f"{number}\n" for number in range(9))
    repo = make_repo(tmp_path / "repo", {"names.txt": f"names:\n{middle}end\n"})
    cues = Cues()

    def mend(request):
        cues.wait(ev.TaskQueued, "same")
        cues.wait(ev.TaskFinished, "apart")
        return write("names.txt", f"names: a b\n{middle}end\n")

    after_b = lambda answer: cues.after(ev.TaskSentBack, "b", answer)  # noqa: E731
    script = {
        "a": [cues.after(ev.ModelStarted, "b", edit("names.txt", ":", ": a")), "Done."],
        "b": [edit("names.txt", ":", ": b"), cues.after(ev.TaskFinished, "a", "Done."), mend, "OK"],
        "apart": [after_b(edit("names.txt", "end", "END")), "Done."],
        "same": [
            after_b(edit("names.txt", ": a", ": a same")),
            "Done.",
            write("names.txt", f"names: a b same\n{middle}END\n"),
            "Done.",
        ],
    }
    tasks = [task("a"), task("b"), task("apart", needs=["a"]), task("same", needs=["a"])]
    ran = run_flow(repo, tasks, script, cues=cues, count=4)
    assert [one.task for one in ran.of_type(ev.TaskFinished)] == ["a", "apart", "b", "same"]
    assert [one.task for one in ran.of_type(ev.TaskSentBack)] == ["b", "same"]
    assert ran.status == "succeeded"


@pytest.mark.slow
def test_a_task_that_gives_up_on_a_conflict_lets_the_next_one_go(tmp_path):
    repo = make_repo(tmp_path / "repo", {"names.txt": "names:\n"})
    asked = []

    def repair(request):
        asked.append(request.task)
        return "<blocked>No.</blocked>" if len(asked) == 1 else join_names(request)

    ran = together(repo, {name: write("names.txt", f"names: {name}\n") for name in "abc"}, repair)
    assert sorted(ran.statuses.values()) == ["failed", "merged", "merged"]


@pytest.mark.slow
def test_a_second_conflict_does_not_count_as_a_repair(tmp_path):
    repo = make_repo(tmp_path / "repo", {"one.txt": "one\n", "two.txt": "two\n"})
    cues = Cues()
    mend = cues.after(ev.TaskFinished, "c", [write("one.txt", "ab\n"), write("two.txt", "b\n")])
    script = {
        "a": [cues.after(ev.ModelStarted, "b", write("one.txt", "a\n")), "Done."],
        "c": [cues.after(ev.TaskSentBack, "b", write("two.txt", "c\n")), "Done."],
        "b": [
            write("one.txt", "b\n"),
            cues.after(ev.TaskFinished, "a", "Done."),
            *(mend, "Done.", write("two.txt", "bc\n"), "Done."),
        ],
    }
    ran = run_flow(repo, [*map(task, script)], script, cues=cues, count=3, max_repairs=1)
    assert [one.code for one in ran.of_type(ev.TaskSentBack)] == ["conflict", "conflict"]
    assert (ran.status, ran.show("two.txt")) == ("succeeded", "bc")


@pytest.fixture
def locked(tmp_path):
    """A project of uv's, with its lock file."""
    manifest = '[project]\nname = "shop"\nversion = "1"\ndependencies = [\n    "six",\n]\n'
    files = {"pyproject.toml": manifest, "test_a.py": "import six\ndef test_a(): pass\n"}
    repo = make_repo(tmp_path / "locked", files)
    subprocess.run([needs.program("uv"), "lock", "-q"], cwd=repo, check=True)
    commit_files(repo, {})
    return repo


def depend_on(name):
    return edit("pyproject.toml", '    "six",\n', f'    "six",\n    "{name}",\n')


def locked_names(ran):
    return {package["name"] for package in tomllib.loads(ran.show("uv.lock"))["package"]}


@pytest.mark.slow
def test_a_lock_file_is_made_again_from_the_merged_manifest(locked, tmp_path):
    ran = together(locked, {name: depend_on(name) for name in ("idna", "iniconfig", "inflection")})
    assert (ran.report["verified"], ran.of_type(ev.TaskSentBack)) == (True, [])
    assert locked_names(ran) == {"shop", "six", "idna", "iniconfig", "inflection"}
    git(tmp_path, "clone", "-qb", ran.report["branch"], locked, "clone")
    subprocess.run(["uv", "lock", "-q", "--check"], cwd=tmp_path / "clone", check=True)


@pytest.mark.slow
def test_a_drop_takes_its_dependency_out_of_the_lock_file(locked, tmp_path):
    ran = together(locked, {name: depend_on(name) for name in ("idna", "iniconfig", "inflection")})
    first, *others = ran.log()

    ran = drop(locked, first)

    assert (ran.report["verified"], ran.requests) == (True, [])
    assert locked_names(ran) == {"shop", "six", *others}
    git(tmp_path, "clone", "-qb", ran.report["branch"], locked, "clone")
    subprocess.run(["uv", "lock", "-q", "--check"], cwd=tmp_path / "clone", check=True)


@pytest.mark.slow
def test_a_worker_mends_only_the_manifest_of_a_lock_file_in_conflict(locked):
    work = {
        name: edit("pyproject.toml", '"six",', f'"six", "{name}",') for name in ("idna", "isodate")
    }
    both = git(locked, "show", "HEAD:pyproject.toml").replace('"six"', '"six", "idna", "isodate"')
    ran = together(locked, work, lambda request: write("pyproject.toml", both))
    [sent_back] = ran.of_type(ev.TaskSentBack)
    assert "uv.lock:\n<<<" not in sent_back.evidence
    assert locked_names(ran) == {"shop", "six", "idna", "isodate"}


@pytest.mark.slow
def test_a_deleted_lock_file_is_put_back_unless_the_worker_deletes_it_again(locked):
    first = [[depend_on("idna"), bash("rm uv.lock")], "Done."]
    ran = run_flow(locked, [task("a")], {"a": first})
    assert [one.code for one in ran.of_type(ev.TaskSentBack)] == ["lock_deleted"]
    assert "idna" in locked_names(ran)

    ran = run_flow(locked, [task("a")], {"a": [*first, bash("rm uv.lock"), "It is to go."]})
    assert (ran.status, "uv.lock" in ran.files()) == ("succeeded", False)


@pytest.mark.slow
def test_npms_lock_file_is_made_again_in_a_subfolder(tmp_path):
    manifest = {"scripts": {"test": "node --test"}, "dependencies": {"wrappy": "1.0.2"}}
    files = {"web/package.json": json.dumps(manifest, indent=1), "web/a.test.js": ""}
    repo = make_repo(tmp_path / "repo", files)
    subprocess.run([needs.program("npm"), "i", "--package-lock-only"], cwd=repo / "web", check=True)
    commit_files(repo, {})
    work = {
        name: edit("web/package.json", '  "wrappy"', f'  "{name}": "2",\n  "wrappy"')
        for name in ("ms", "isarray")
    }
    ran = together(repo, work, max_repairs=0)
    packages = json.loads(ran.show("web/package-lock.json"))["packages"]
    assert {"node_modules/ms", "node_modules/isarray"} <= packages.keys()


@pytest.mark.slow
def test_a_lock_file_that_no_set_up_updates_goes_to_the_worker(shop):
    commit_files(shop, {"Cargo.toml": "a\n\n\n\nb\n", "Cargo.lock": "old\n"})
    work = {n: [edit("Cargo.toml", n, n * 2), write("Cargo.lock", f"{n}\n")] for n in "ab"}
    mend = write("Cargo.lock", "ab\n")
    ran = together(shop, work, lambda request: mend, setup="true", check="true")
    [sent_back] = ran.of_type(ev.TaskSentBack)
    assert (sent_back.code, "<<<<<<<" in sent_back.evidence) == ("lock_conflict", True)
    assert ran.show("Cargo.lock") == "ab"


@pytest.mark.slow
def test_a_lock_file_that_a_worker_wrote_keeps_its_markers_beside_another_conflict(shop):
    commit_files(shop, {"Cargo.toml": "old\n", "Cargo.lock": "old\n"})
    work = {n: [write(path, f"{n}\n") for path in ("Cargo.toml", "Cargo.lock")] for n in "ab"}
    mend = [write(path, "ab\n") for path in ("Cargo.toml", "Cargo.lock")]
    ran = together(shop, work, lambda request: mend, setup="true", check="true")
    assert "Cargo.lock:\n<<<<<<<" in ran.of_type(ev.TaskSentBack)[0].evidence
