"""Where the detected commands do not get as far as the tests, a model looks for others."""

import json
import threading

import pytest
import yaml

from agentflow.core import events as ev
from tests.engine.test_subfolders import NODE, PYTHON, at
from tests.support import needs
from tests.support.cli import agentflow, start
from tests.support.model_server import ModelServer, by_task, call, http_error, plan
from tests.support.repos import QUICK_PYTEST, commit_files, git, make_repo
from tests.support.runs import Cues, bash, deploy, edit, resume, retry, run_flow, task, write
from tests.support.waiting import WAIT_SECONDS

pytestmark = pytest.mark.slow

PYTEST = "python3 -m pytest"
GENERATE = "sh tools/generate.sh"
# Its tests import a module that only a script of its own makes.
SHOP = {
    ".gitignore": "/rates_table.py\n",
    "pyproject.toml": "[tool.pytest.ini_options]\naddopts = '--disable-plugin-autoload'\n",
    "CONTRIBUTING.md": f"Run `{GENERATE}` before the tests.\n",
    "tools/generate.sh": "echo 'RATE = 2' > rates_table.py\n",
    "shop.py": "from rates_table import RATE\n\n\ndef price(n):\n    return n * RATE\n",
    "test_shop.py": "from shop import price\n\n\ndef test_price():\n    assert price(2) == 4\n",
}
FINDS = [
    call("read", path="CONTRIBUTING.md"),
    call("try_setup", setup=GENERATE, check=PYTEST),
    "A module has to be generated first.",
]
WORK = {None: [plan(task("a")), "Done."], "a": [write("a.txt", "a"), "Done."]}


@pytest.fixture
def shop(tmp_path):
    return make_repo(tmp_path / "shop", SHOP)


def try_setup(setup, check=PYTEST):
    return call("try_setup", setup=setup, check=check)


def test_what_it_finds_serves_the_workers_and_the_gate(shop):
    cues = Cues()
    worker = [
        bash(PYTEST),
        edit("shop.py", "n * RATE", "n + RATE + 1"),
        "Done.",
        edit("shop.py", "n + RATE + 1", "RATE * n"),
        "Mended.",
    ]
    planning = [cues.after(ev.CheckFinished, "_setup", plan(task("a"))), "Done."]
    ran = deploy(shop, {None: planning, "a": worker, "setup": FINDS}, cues=cues)

    assert (ran.status, ran.report["verified"]) == ("succeeded", True)
    assert ran.report["found_settings"] == {"setup": GENERATE}
    assert "1 passed" in ran.asked("a")[1].last
    assert [one.code for one in ran.of_type(ev.TaskSentBack)] == ["tests_broken"]
    assert "rates_table.py" not in ran.files()
    first = ran.asked("setup")[0]
    assert "No module named 'rates_table'" in first.text
    assert "Improve the project." in first.text
    assert first.tools == ["read", "grep", "try_setup"]


def test_it_is_remembered_until_a_manifest_changes(shop):
    deploy(shop, {**WORK, "setup": FINDS})
    commit_files(shop, {"README.md": "A shop.\n"})
    again = deploy(shop, WORK)
    assert (again.report["verified"], again.asked("setup")) == (True, [])

    commit_files(shop, {"pyproject.toml": SHOP["pyproject.toml"] + "xfail_strict = true\n"})
    assert deploy(shop, {**WORK, "setup": FINDS}).asked("setup")


def test_a_worker_that_started_early_gets_the_set_up_too(tmp_path):
    """The baseline fails only once the worker has begun, so nothing can have waited for it."""
    signal = tmp_path / "shared" / "started"
    signal.parent.mkdir()
    waits = f"import os, time\nwhile not os.path.exists({str(signal)!r}):\n    time.sleep(0.05)\n"
    repo, cues = make_repo(tmp_path / "shop", {**SHOP, "conftest.py": waits}), Cues()

    def begin(request):
        signal.touch()
        cues.wait(ev.ModelStarted, "_setup")
        return write("a.txt", "a")

    script = {**WORK, "a": [begin, bash(PYTEST), "Done."], "setup": FINDS}
    ran = deploy(repo, script, cues=cues, sandbox={"read": [str(signal.parent)]})
    assert "1 passed" in ran.asked("a")[2].last
    assert ran.report["verified"] is True


def test_an_early_workers_own_check_waits_for_the_set_up(tmp_path):
    """The baseline fails once the task's check has begun, and that fails once the agent has."""
    signals = tmp_path / "shared"
    signals.mkdir()
    waits = (
        f"import os, time\nwhile not os.path.exists('{signals}/checking'):\n    time.sleep(0.05)\n"
    )
    repo = make_repo(tmp_path / "shop", {**SHOP, "conftest.py": waits})
    check = f"touch {signals}/checking; until [ -e {signals}/asked ]; do sleep 0.1; done; {PYTEST}"

    def find(request):
        (signals / "asked").touch()
        return try_setup(GENERATE)

    script = {**WORK, "setup": [find, "Generated."]}
    settings = {"sandbox": {"write": [str(signals)]}, "max_repairs": 0}
    ran = run_flow(repo, [task("a", check=check)], script, **settings)
    assert ran.report["verified"] is True


@pytest.mark.parametrize(
    ("pair", "why"),
    [
        (try_setup("", "true"), "nothing shows that a test ran"),
        (try_setup("exit 3"), "the setup failed"),
        (try_setup("sed -i 's/^from.*/RATE = 2/' shop.py"), "would be committed"),
        (try_setup(f"{GENERATE} && touch conftest.py"), "conftest.py"),
        (try_setup("", f"sed -i 's/^from.*/RATE = 2/' shop.py && {PYTEST}"), "project's source"),
        (try_setup("", "test -e test_shop.py"), "nothing shows that a test ran"),
    ],
)
def test_commands_that_cheat_are_not_adopted(shop, pair, why):
    ran = deploy(shop, {**WORK, "setup": [pair, "That works."]})
    assert why in ran.asked("setup")[1].last
    assert (ran.status, ran.report["code"]) == ("failed", "setup_failed")
    assert ran.report["found_settings"] == {}
    assert ran.commits() == []


def test_each_try_has_a_fresh_worktree_and_the_last_that_ran_is_adopted(shop):
    tries = [try_setup(GENERATE), try_setup(f"{GENERATE} # again"), try_setup("true"), "Found."]
    ran = deploy(shop, {**WORK, "setup": tries})
    assert "Not adopted" in ran.asked("setup")[3].last
    assert ran.report["found_settings"] == {"setup": f"{GENERATE} # again"}


def test_a_run_that_found_no_way_is_retried_with_the_users_set_up(shop):
    failed = deploy(shop, {**WORK, "setup": ["<blocked>It is private.</blocked>"]})
    assert failed.report["code"] == "setup_failed"
    ran = retry(shop, WORK, setup=GENERATE)
    assert (ran.status, ran.report["verified"], ran.log()) == ("succeeded", True, ["a"])


def test_its_budget_is_small(shop):
    ran = deploy(shop, {**WORK, "setup": [lambda asked: try_setup(f"exit {asked.turn + 1}")]})
    assert len([one for one in ran.of_type(ev.CheckStarted) if one.kind == "trial"]) == 8
    assert len(ran.asked("setup")) == 20
    assert ran.report["code"] == "setup_failed"


def test_with_no_way_the_command_fails_with_a_report_and_the_cure(shop):
    script = {**WORK, "setup": ["<blocked>The rates come from a private server.</blocked>"]}
    with ModelServer(by_task(script)) as server:
        done = agentflow(shop, "deploy", "-t", "Add a.", "--json", env=server.env)
    report = json.loads(done.stdout)
    assert (done.returncode, report["status"], report["code"]) == (1, "failed", "setup_failed")
    for words in ("rates_table", "private server", ".worktreeinclude", "sandbox.allow", "--setup"):
        assert words in report["reason"]
    assert {one["status"] for one in report["tasks"]} <= {"skipped"}


def test_the_request_may_be_the_cure(shop):
    worker = [edit("shop.py", "from rates_table import RATE", "RATE = 2"), "Done."]
    ran = deploy(shop, {**WORK, "a": worker, "setup": ["<go_on>The task removes it.</go_on>"]})
    assert (ran.status, ran.report["verified"]) == ("succeeded", True)
    assert ran.report["found_settings"] == {}


def test_tests_that_no_ecosystem_knows_get_a_check(tmp_path):
    files = {"greet.sh": "echo hi\n", "tests/greet_test.sh": '[ "$(sh greet.sh)" = hi ]\n'}
    check = "sh tests/greet_test.sh"
    worker = [write("greet.sh", "echo ho\n"), "Done.", write("greet.sh", "echo  hi\n"), "Mended."]
    script = {**WORK, "a": worker, "setup": [try_setup("", check), "It is a script."]}
    ran = deploy(make_repo(tmp_path / "greet", files), script)
    assert ran.report["check"] == {"command": check, "source": "the setup agent"}
    assert (ran.status, len(ran.of_type(ev.TaskSentBack))) == ("succeeded", 1)


def test_a_check_that_leaves_out_passing_tests_is_not_adopted(shop):
    commit_files(shop, {"test_more.py": "def test_a(): pass\ndef test_b(): pass\n"})
    ran = deploy(shop, {**WORK, "setup": [try_setup(GENERATE, f"{PYTEST} test_shop.py"), "So."]})
    assert "2 tests passed before" in ran.asked("setup")[1].last
    assert ran.status == "succeeded"  # Some tests run, so the work can be judged.
    assert ran.report["tests"]["already_failing"] == ["test_shop.py"]


def test_tests_that_all_fail_for_want_of_a_service_are_no_way(tmp_path):
    files = {"test_db.py": "import os\ndef test_db():\n    assert os.environ['DATABASE_URL']\n"}
    repo = make_repo(tmp_path / "db", {**QUICK_PYTEST, **files})
    ran = deploy(repo, {**WORK, "setup": [try_setup(""), "<blocked>It needs Postgres.</blocked>"]})
    assert (ran.report["code"], ran.commits()) == ("setup_failed", [])
    assert "It needs Postgres." in ran.report["reason"]


def test_a_detected_check_that_now_works_stays_and_runs_new_tests(shop):
    worker = [write("test_new.py", "def test_new():\n    assert 0\n"), "Done."]
    found = [try_setup(GENERATE, f"{PYTEST} test_shop.py"), "Generated."]
    ran = deploy(shop, {**WORK, "a": worker, "setup": found}, max_repairs=0)
    assert (ran.statuses, ran.report["found_settings"]) == ({"a": "failed"}, {"setup": GENERATE})


def test_a_project_that_a_task_adds_is_installed_beside_the_found_set_up(shop):
    needs.program("npm")
    manifest = {"scripts": {"test": "node --test"}, "dependencies": {"ms": "2.1.3"}}
    test = 'require("node:test")("loads", () => require("ms"));\n'
    files = {"web/package.json": json.dumps(manifest), "web/a.test.js": test}
    worker = [*(write(*each) for each in files.items()), "Done."]
    ran = deploy(shop, {**WORK, "a": worker, "setup": FINDS}, max_repairs=0)
    assert (ran.report["verified"], len(ran.report["checks"])) == (True, 2)


def test_a_side_project_that_cannot_run_here_is_named_and_stops_only_work_on_itself(tmp_path):
    needs.program("npm")
    side = {**NODE, "package.json": json.dumps({"scripts": {"test": "absent-tool run"}})}
    repo = make_repo(tmp_path / "repo", PYTHON | at("editor", side))
    ran = deploy(repo, {**WORK, "setup": ["<blocked>Install absent-tool.</blocked>"]})
    assert (ran.status, ran.report["verified"]) == ("succeeded", None)
    assert "absent-tool" in str(ran.report["caveats"])
    commit_files(repo, {"b.txt": "b"})
    assert agentflow(repo, "apply").returncode == 0

    ran = deploy(repo, {**WORK, "a": [write("editor/page.js", ""), "Done."]})
    assert (ran.report["code"], ran.asked("setup")) == ("no_test_passed", [])


def test_an_own_runner_stays_where_the_guess_does_no_better(tmp_path):
    test = "from calc import ONE\ndef test_one():\n    assert ONE == 1\n"
    files = {
        "Makefile": f"test:\n\tPYTHONPATH=lib {PYTEST}\n",
        "test_calc.py": test,
        **QUICK_PYTEST,
    }
    script = {**WORK, "a": [write("lib/calc.py", "ONE = 1\n"), "Done."]}
    ran = deploy(make_repo(tmp_path / "calc", files), {**script, "setup": ["<go_on>So.</go_on>"]})
    assert (ran.report["verified"], ran.report["check"]["command"]) == (True, "make test")


def test_a_task_may_mend_the_build_that_the_tests_need(tmp_path):
    needs.program("npm")
    build = "node --check src/page.js && mkdir -p dist && cp src/page.js dist/"
    files = {
        "package.json": json.dumps({"scripts": {"build": build, "test": "node --test"}}),
        ".gitignore": "dist\n",
        "src/page.js": "exports.answer = (;\n",
        "page.test.js": NODE["page.test.js"].replace("./page", "./dist/page"),
    }
    worker = [write("src/page.js", NODE["page.js"]), "Done."]
    script = {**WORK, "a": worker, "setup": ["<go_on>The request mends it.</go_on>"]}
    assert deploy(make_repo(tmp_path / "page", files), script).report["verified"] is True


class TestBesideAnotherProject:
    CHECK = f"(cd backend && {GENERATE} && {PYTEST})"
    BREAKS = (write("frontend/page.js", "exports.answer = 2;\n"), "Done.")

    @pytest.fixture
    def repo(self, tmp_path):
        needs.program("npm")
        return make_repo(tmp_path / "both", at("backend", SHOP) | at("frontend", NODE))

    def test_the_other_is_still_checked_and_offered(self, repo):
        script = {**WORK, "a": [*self.BREAKS], "setup": [try_setup("", self.CHECK), "Generated."]}
        ran = deploy(repo, script, max_repairs=0)
        assert ran.statuses == {"a": "failed"}
        assert ran.report["found_settings"] == {
            "check": f"(cd frontend && npm test) && {self.CHECK}"
        }

    def test_what_was_found_in_one_folder_does_not_hide_the_other(self, repo):
        found = [try_setup("", self.CHECK), "Generated."]
        work = [write("backend/a.txt", "a"), "Done."]
        assert deploy(repo / "backend", {**WORK, "a": work, "setup": found}).report["verified"]
        ran = deploy(repo / "frontend", {**WORK, "a": [*self.BREAKS]}, max_repairs=0)
        assert (ran.statuses, ran.asked("setup")) == ({"a": "failed"}, [])

    def test_a_set_up_that_breaks_the_other_is_not_adopted(self, repo):
        commit_files(repo, {"frontend/.gitignore": "/node_modules/\n"})
        programs = "frontend/node_modules/.bin"
        spoils = f"mkdir -p {programs} && ln -s /bin/false {programs}/node"
        ran = deploy(repo, {**WORK, "setup": [try_setup(spoils, self.CHECK), "Generated."]})
        assert "`(cd frontend && npm test)` worked before" in ran.asked("setup")[1].last


def test_a_task_named_setup_is_another_conversation(shop):
    def answer(request):
        turns = FINDS if "try_setup" in request.tools else WORK["a"]
        return turns[request.turn]

    ran = deploy(shop, {None: [plan(task("setup")), "Done."], "setup": [answer]})
    assert (ran.statuses, ran.report["verified"]) == ({"setup": "merged"}, True)
    assert ran.tasks["setup"]["usage"]["requests"] == 2


def test_a_resume_and_apply_use_what_was_found(shop):
    cues = Cues()
    refused = cues.after(ev.SetupDecided, None, http_error(401))
    first = deploy(shop, {**WORK, "a": [refused], "setup": FINDS}, cues=cues)
    assert first.status == "interrupted"
    ran = resume(shop, WORK)
    assert (ran.report["verified"], ran.asked("setup")) == (True, [])

    commit_files(shop, {"b.txt": "b"})
    assert agentflow(shop, "apply").returncode == 0
    assert git(shop, "show", "HEAD:a.txt") == "a"


def test_doctor_finds_the_way_with_no_task(shop):
    with ModelServer(by_task({None: ["OK"], "setup": FINDS})) as server:
        unasked = agentflow(shop, "doctor", "--no-probe", env=server.env)
        done = agentflow(shop, "doctor", env=server.env)
    assert (unasked.returncode, done.returncode) == (1, 0)
    assert "rates_table" in unasked.stdout
    assert "1 passed" in done.stdout
    assert yaml.safe_load(done.stdout.partition("agentflow.yaml:")[2]) == {"setup": GENERATE}
    assert deploy(shop, WORK).asked("setup") == []
    assert git(shop, "worktree", "list").count("\n") == 0


def test_doctor_removes_the_worktree_of_one_that_was_killed(shop):
    asked, killed = threading.Event(), threading.Event()

    def never_answers(request):
        asked.set()
        killed.wait()
        return "Too late."

    with ModelServer(by_task({None: ["OK"], "setup": [never_answers]})) as server:
        with start(shop, "doctor", env=server.env) as doctor:
            was_asked = asked.wait(WAIT_SECONDS)
            doctor.kill()
        killed.set()
    assert was_asked and git(shop, "worktree", "list").count("\n") == 1
    assert "rates_table" in agentflow(shop, "doctor", "--no-probe", env=server.env).stdout
    assert git(shop, "worktree", "list").count("\n") == 0


def test_doctor_passes_on_the_agents_words_where_a_run_would_go_on(shop):
    script = {None: ["OK"], "setup": ["<go_on>The table is still to be written.</go_on>"]}
    with ModelServer(by_task(script)) as server:
        done = agentflow(shop, "doctor", env=server.env)
    assert done.returncode == 0
    assert "still to be written" in " ".join(done.stdout.split())
