from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentflow.evals.harness import Harness
from agentflow.evals.report import wilson
from agentflow.evals.suite import load_suite
from agentflow.flows.templates import list_templates
from tests.evals.scenarios import RIGHT, WRONG, case
from tests.support import needs
from tests.support.cli import agentflow
from tests.support.errors import refusal
from tests.support.model_server import ModelServer, by_task
from tests.support.repos import commit_files, git, make_repo

SHIPPED = Path(__file__).parents[2] / "evals"
START = "cases:\n  - name: a\n    task: Do it.\n"


@pytest.mark.parametrize(
    ("text", "code", "naming"),
    [
        ("", "missing_key", "`cases`"),
        ("cases: []", "bad_eval", ":1: "),
        (START + "    expect:\n      keyword: [x]", "unknown_key", ":5: .*'keyword'.*'keywords'"),
        (START + "    fixture: gone", "bad_eval", ":4: .*gone"),
        (START + "    fixture:\n      ../x: y", "bad_eval", ":5: '../x'"),
        (START + "    fixture:\n      x: 1", "bad_eval", ":5: .*quotes"),
        (START + "    fixture:\n      x: a\n      x/y: b", "bad_eval", ":6: x "),
        (START + "    repo: .", "bad_eval", ":4: .*`fixture`"),
        (START + "    hidden: {x: y}", "bad_eval", ":2: .*`check`"),
        (START + "    team: bugfx", "bad_eval", ":4: .*'bugfix'"),
        (START + "    budget: {tokens: 0}", "bad_value", ":4: .*tokens.* 1"),
        (START + "  - {name: a, task: Again.}", "bad_eval", ":4: .*'a'"),
        (START + "configurations:\n  x: {workers: 2}", "unknown_key", ":5: .*'count'"),
        (
            "cases:\n  - name: a\n    query: b\n    expect_keyword: [c]",
            "unknown_key",
            ":4: .*'expect_keywords'",
        ),
    ],
)
def test_a_fault_in_the_file_is_named_with_its_line(tmp_path, text, code, naming):
    (tmp_path / "eval.yaml").write_text(text)

    with refusal(code, naming):
        load_suite(tmp_path / "eval.yaml")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fields", "options", "message"),
    [
        ({}, ["--case=duble"], "[unknown_case]\nDid you mean 'double'?"),
        ({}, ["--model=openai:scripted", "--model=openai"], "names no model"),
        ({}, ["--junit=eval.json/x"], "[cannot_write]"),
        ({}, ["--judge"], "[no_judge]"),
        ({}, ["--repeats=20000"], "10,000. [too_many_trials]"),
        ({"budget": {"cost": 1}}, [], "price"),
        ({"expect": {"roles": ["fixer"]}}, [], "expects the role 'fixer'"),
        ({"settings": {"attempts": 2}}, ["--record=tapes"], "[not_recordable]"),
    ],
)
def test_bad_input_is_refused_before_any_request(evals, fields, options, message):
    evals.write(case(**fields))

    done = evals.run({}, *options)

    assert (done.returncode, evals.requests) == (2, [])
    assert message in done.stderr


@pytest.mark.slow
def test_options_are_crossed_with_the_files_configurations(evals):
    configurations = {"plain": {"max_tasks": 2}, "fixers": {"team": "bugfix"}}
    evals.write(case(settings={"max_tasks": 9, "memory": "local"}), configurations=configurations)
    suite = load_suite(evals.folder / "eval.json")

    with ModelServer(by_task({})) as server:
        harness = Harness(suite, evals.folder, {"base_url": server.url})
        trials = harness.trials(suite.cases, {"count": [1, 5]}, 1, None)

    settings = {trial.result.configuration: trial.config.settings for trial in trials}
    assert {name: (s.count, s.max_tasks, s.agent, s.memory) for name, s in settings.items()} == {
        "plain,count=1": (1, 2, None, "off"),
        "plain,count=5": (5, 2, None, "off"),
        "fixers,count=1": (1, 9, "fixer", "off"),
        "fixers,count=5": (5, 9, "fixer", "off"),
    }


@pytest.mark.slow
def test_verify_finds_cases_that_cannot_tell_right_from_wrong(evals, tmp_path):
    other = make_repo(tmp_path / "other", {"double.py": WRONG})
    git(other, "tag", "before")
    commit_files(other, {"double.py": RIGHT})
    solved = {"files": {"double.py": RIGHT}}
    evals.write(
        case("sound", fixture=None, repo="../other", commit="before", reference=solved),
        case("done already", fixture=None, repo="../other", reference=solved),
        case("unsolved", reference={"files": {"double.py": WRONG}}),
        case("no tests", check="python3 -m unittest", reference=solved),
        case("no reference"),
    )

    done = evals.offline("--verify", "--json")

    assert done.returncode == 1
    assert [(one["untouched"], one["reference"], one["sound"]) for one in done.report] == [
        ("fails", "passes", True),
        ("passes", "passes", False),
        ("fails", "fails", False),
        ("fails", "fails", False),
        ("fails", "is missing", False),
    ]


def test_the_shipped_suite_has_both_kinds_of_case_and_every_template():
    tags = Counter(tag for one in load_suite(SHIPPED / "coding.yaml").cases for tag in one.tags)
    teams = {one.team for one in load_suite(SHIPPED / "templates.yaml").cases}

    assert min(tags["splits-well"], tags["splits-badly"]) >= 5
    assert teams == set(list_templates())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["coding.yaml", "templates.yaml"])
def test_each_shipped_case_fails_untouched_and_passes_on_its_reference(tmp_path, name):
    if name == "coding.yaml":
        needs.program("node")

    done = agentflow(tmp_path, "eval", SHIPPED / name, "--verify")

    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(" sound") == len(load_suite(SHIPPED / name).cases)


@given(st.integers(0, 500), st.integers(0, 500))
def test_the_bounds_are_the_rates_that_a_score_test_just_accepts(passed, failed):
    total = passed + failed or 1
    low, high = wilson(passed, total)

    assert 0 <= low <= passed / total <= high <= 1
    for bound in (low, high):
        gap = abs(passed / total - bound)
        assert gap == pytest.approx(1.96 * (bound * (1 - bound) / total) ** 0.5, abs=3e-4)
