"""Each reason to refuse a change has a code."""

from dataclasses import replace
from itertools import cycle

import pytest

from agentflow.checks.detect import CheckCommand
from agentflow.checks.project import ProjectChecks
from agentflow.checks.runner import CheckRunner
from agentflow.core import outcomes
from agentflow.core.events import ignore
from agentflow.git.repository import Repository
from tests.support.repos import commit_files, make_config

PASSES = outcomes.CheckResult(True, "", tests={"a::b": outcomes.TestResult("passed")})
FAILS = outcomes.CheckResult(False, "", tests={"a::b": outcomes.TestResult("failed")})


@pytest.mark.parametrize(
    ("results", "code"),
    [
        ([FAILS], "tests_broken"),
        ([PASSES, FAILS], "tests_intermittent"),
        ([replace(FAILS, timed_out=True)], "check_timed_out"),
        ([replace(FAILS, setup_error="No such package.")], "setup_broken"),
    ],
)
async def test_a_rejection_says_what_kind_it_is(repo, results, code):
    config = make_config(repo)
    repository = Repository.open(config.paths, config.environ)
    old, new = repository.head(), commit_files(repo, {"a": "new"})
    after = cycle(results)

    async def check(request):
        return PASSES if request.commit == old else next(after)

    checks = ProjectChecks(CheckRunner(repository, check, ignore), old)
    checks.pin(CheckCommand("check", "the settings"))

    found = await checks.compare(old, new, "merge", watched={"check": ["a::b"]})

    assert found.rejection.code == code
