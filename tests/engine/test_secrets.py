"""No secret reaches a model, git or the state folder, and no code is damaged on the way."""

import json
import subprocess
from pathlib import Path

import pytest

from agentflow.core import events as ev
from agentflow.core.secrets import REDACTED
from tests.support.model_server import call, plan, stalled
from tests.support.repos import make_repo, write_files
from tests.support.runs import Cues, bash, deploy, edit, resume, run_flow, task, write

STRIPE = "sk_live_q7Lm2Xv9Rb4Tn8Kc5Wd3"
OURS = "nvapi-Zr5Yh1Gp6Js0Ue4Ba9"
HOOK = "https://chat.example/services/T1/B2/h3Fw8Nd1Mx6Qa0Ct"
LOCAL = f"STRIPE_API_KEY={STRIPE}\r\nexport DB_PASSWORD_PROD='hunter2'\r\nPORT=5432\r\n"
INCLUDED = dict.fromkeys([".gitignore", ".worktreeinclude"], ".env*\n*.env\nlocal.json\n")


def read(path):
    return call("read", path=path)


def places(ran, tmp_path):
    """All that must hold no secret, by name. A model's own messages are its own affair."""
    dump = ["git", "cat-file", "--batch-all-objects", "--batch"]
    sent = [m for request in ran.requests for m in request.messages if m["role"] != "assistant"]
    stored = [path for path in (tmp_path / "state").rglob("*") if path.is_file()]
    return {
        "git": subprocess.run(dump, cwd=ran.folder, capture_output=True, check=True).stdout,
        "model": json.dumps(sent).encode(),
        **{str(path): path.read_bytes() for path in stored},
    }


def leaks(ran, tmp_path, *secrets):
    found = places(ran, tmp_path)
    assert any(name.endswith("journal.jsonl") for name in found)
    return [(name, one) for name, data in found.items() for one in secrets if one.encode() in data]


@pytest.mark.slow
def test_commands_have_the_projects_values_and_nobody_else_does(tmp_path):
    repo = make_repo(tmp_path / "repo", INCLUDED)
    top = f"NVIDIA_API_KEY={OURS}\nADMIN_PASSWORD=swordfish\n"
    write_files(repo, {".env": top, ".env.local": LOCAL, "api/prod.env": f"A={HOOK}\nB={OURS}\n"})
    write_files(repo, {"local.json": json.dumps({"key": OURS})})
    files = ".env .env.local api/prod.env"
    looking = [
        *map(read, files.split()),
        call("grep", pattern="=", path=".env.local"),
        bash(f"set -a; for f in {files}; do . ./$f; done; env; printenv DB_PASSWORD_PROD"),
        bash(f"cat {files} local.json | rev > reversed.txt; cp .env.local copy.txt"),
    ]
    script = {
        None: [plan(task("a", check="! { test -e copy.txt && cat copy.txt; }")), "Done."],
        "a": [looking, f"It is {STRIPE}.", bash("rm copy.txt"), f"It was {STRIPE}."],
    }
    ran = deploy(repo, script, goal=f"Post to {HOOK}.", check="cat .env.local")

    assert (ran.status, ran.files()) == ("succeeded", [*INCLUDED, "reversed.txt"])
    assert leaks(ran, tmp_path, STRIPE, HOOK[-16:], OURS, "hunter2", "swordfish") == []
    assert "PORT=5432" in ran.asked("a")[1].text
    assert "copy.txt: holds the value of STRIPE_API_KEY in .env.local" in ran.asked("a")[2].last
    had = ran.show("reversed.txt")[::-1]
    assert all(value in had for value in (STRIPE, HOOK, "hunter2", "swordfish"))
    assert OURS not in had


def test_code_that_shares_a_value_with_an_env_file_is_not_damaged(tmp_path):
    code = 'OLD = ["reports/2024/v1", "dev-secret-key", "Password123!", "password", "[redacted]"]\n'
    repo = make_repo(tmp_path / "repo", {"old.py": code, **INCLUDED})
    env = "S3_OBJECT_KEY=reports/2024/v1\nSECRET_KEY=dev-secret-key\nA_PASSWORD=Password123!\n"
    write_files(repo, {".env": f"{env}B_PASSWORD=password\nAGENTFLOW_API_KEY=anything\n"})
    worker = [read("old.py"), lambda request: write("new.py", request.last), "Done."]
    ran = run_flow(repo, [task("a")], {"a": worker})
    assert ran.show("new.py") == code.strip()


def test_the_marker_goes_back_to_the_worker(tmp_path):
    repo = make_repo(tmp_path / "repo", INCLUDED)
    write_files(repo, {".env.local": LOCAL})
    copying = [read(".env.local"), lambda request: write("a.txt", request.last), "Done."]
    ran = run_flow(repo, [task("a")], {"a": [*copying, write("a.txt", "PORT=\n"), "Done."]})
    assert f"a.txt: holds {REDACTED}" in ran.asked("a")[3].last
    assert ran.show("a.txt") == "PORT="
    assert REDACTED.encode() not in places(ran, tmp_path)["git"]


def test_no_file_of_ours_holds_the_marker():
    top, marker = Path(__file__).parents[2], REDACTED.strip("[]")
    files = [*top.glob("agentflow/**/*.py"), *top.glob("tests/**/*.py"), *top.glob("docs/*.md")]
    assert files and [file for file in files if marker in file.read_text()] == []


def test_our_key_stays_hidden_though_committed_and_its_file_can_be_edited(tmp_path):
    repo = make_repo(tmp_path / "repo", {"a.py": f'KEY = "{OURS}"\nTRIES = 1\n'})
    shown = f'KEY = "{REDACTED}"\nTRIES = 1\n'
    worker = [
        read("a.py"),
        write("a.py", shown + "MORE = 1\n"),
        edit("a.py", shown, shown.replace("KEY", "NAME")),
        edit("a.py", shown, shown.replace("= 1", "= 2")),
        "Done.",
    ]
    ran = run_flow(repo, [task("a")], {"a": worker}, env={"AGENTFLOW_API_KEY": OURS})
    _, was_read, *refusals, _ = (request.last for request in ran.asked("a"))
    assert was_read == shown
    assert [text.partition(":")[0] for text in refusals] == ["Nothing was written"] * 2
    assert ran.show("a.py") == f'KEY = "{OURS}"\nTRIES = 2'
    assert leaks(ran, tmp_path, OURS) == [("git", OURS)]


@pytest.mark.slow
def test_what_a_model_wrote_runs_unaltered_after_a_resume(tmp_path):
    repo = make_repo(tmp_path / "repo", INCLUDED)
    write_files(repo, {".env.local": LOCAL})
    cues = Cues()

    def stop(request):
        cues.wait(ev.ApprovalAsked)
        cues.run.stored.stop()
        return stalled()

    command = bash("echo hunter2 | rev > a.txt")
    script = {"a": [command, "Done."], "stopper": [stop]}
    run_flow(
        repo, [task("a"), task("stopper")], script, cues=cues, tools={"bash": {"approval": True}}
    )
    cues.run.stored.approve()
    ran = resume(repo, {**script, "stopper": ["Done."]})
    assert ran.show("a.txt") == "2retnuh"
    assert (
        ran.asked("a")[0].messages[2]["tool_calls"][0]["function"]["arguments"] == command.arguments
    )
    assert leaks(ran, tmp_path, "hunter2") == []


@pytest.mark.slow
def test_a_resume_hides_a_key_that_only_the_worktrees_copy_still_has(tmp_path):
    repo = make_repo(tmp_path / "repo", INCLUDED)
    write_files(repo, {".env.local": f"{LOCAL}OLD_KEY=[redacted]\n"})
    cues = Cues()

    def stop(request):
        cues.run.stored.stop()
        return stalled()

    run_flow(repo, [task("a")], {"a": [stop]}, cues=cues)
    write_files(repo, {".env.local": "STRIPE_API_KEY=rotated-key-1\nOLD_KEY=rotated-key-2\n"})
    ran = resume(repo, {"a": [read(".env.local"), write("a.txt", "[redacted]"), "Done."]})
    assert f"STRIPE_API_KEY={REDACTED}" in ran.asked("a")[1].text
    assert ran.show("a.txt") == "[redacted]"


def test_uncommitted_secrets_are_not_taken_along(tmp_path):
    repo = make_repo(tmp_path / "repo", {"api/.env.production": "A=\n"})
    dirty = {"api/.env.production": f"A={STRIPE}\n", "b.py": f"B = '{STRIPE}'\n", "c.py": "C = 1\n"}
    write_files(repo, {**dirty, "deploy/prod.env": f"D={HOOK}\n"})
    ran = run_flow(repo, [task("a")], {"a": ["Done."]}, include_uncommitted=True)
    assert ran.files() == ["api/.env.production", "c.py"]
    assert any("api/.env.production, b.py, deploy/prod.env" in w for w in ran.report["warnings"])
    assert leaks(ran, tmp_path, STRIPE, HOOK) == []


def test_a_task_in_place_cannot_write_the_marker(repo, tmp_path):
    write_files(repo, {".env.local": LOCAL})
    worker = [read(".env.local"), lambda request: write("a.txt", request.last), "Done."]
    ran = run_flow(repo, [task("a", in_place=True)], {"a": worker})
    assert not (repo / "a.txt").exists()
    assert leaks(ran, tmp_path, STRIPE) == []


def test_a_secret_that_json_escapes_is_not_stored(repo, tmp_path):
    secret = 'made-up-7"ä\\Zq81x'
    script = {None: [plan(task("a")), "Done."], "a": ["Done."]}
    ran = deploy(repo, script, goal=f"Log in with {secret}.", env={"DB_PASSWORD": secret})
    assert ran.status == "succeeded"
    assert leaks(ran, tmp_path, "Zq81x") == []


@pytest.mark.slow
def test_a_check_that_spells_a_secret_goes_back_to_the_supervisor(tmp_path):
    repo = make_repo(tmp_path / "repo", INCLUDED)
    write_files(repo, {".env": "DB_PASSWORD=postgres\n"})
    plans = [plan(task("a", check=check)) for check in ("DB_PASSWORD=postgres true", "true")]
    ran = deploy(repo, {None: [*plans, "Done."], "a": ["Fine."]})
    assert (ran.status, "holds a secret" in ran.asked(None)[1].last) == ("succeeded", True)
