"""A repository's checks on this machine, for the commands that work outside a run."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from agentflow.checks.checker import Checker
from agentflow.checks.project import ProjectChecks
from agentflow.checks.runner import CheckRunner
from agentflow.checks.setup.runner import SetupRunner
from agentflow.core.events import Emit
from agentflow.git.repository import Repository
from agentflow.sandbox.factory import create_sandbox
from agentflow.settings.config import Config


@asynccontextmanager
async def local_checks(
    config: Config, repo: Repository, run: str, base: str, start: str, emit: Emit
) -> AsyncIterator[ProjectChecks]:
    """`run` names the folder of their worktrees."""
    sandbox = create_sandbox(config)
    async with AsyncExitStack() as closing:
        setups = SetupRunner(config, emit, repo, sandbox, run, base)
        closing.push_async_callback(setups.close)
        checker = Checker(config, repo, sandbox, setups, run)
        closing.push_async_callback(checker.close)
        yield ProjectChecks(CheckRunner(repo, checker.check, emit), base, start)
