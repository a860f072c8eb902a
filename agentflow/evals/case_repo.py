"""A case's files in a repository of their own, which has no history to find the answer in."""

import os
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from agentflow.checks.run import run_check
from agentflow.checks.setup.runner import SetupRunner
from agentflow.core.events import ignore
from agentflow.core.outcomes import CheckResult
from agentflow.core.threads import in_thread
from agentflow.evals.recording import SUFFIX
from agentflow.evals.schema import Case, Files
from agentflow.evals.suite import Suite
from agentflow.git.command import Git, nul_joined
from agentflow.git.files import delete
from agentflow.git.repository import Repository
from agentflow.git.worktree import Worktree
from agentflow.sandbox.factory import create_sandbox
from agentflow.settings.config import Config
from agentflow.settings.env_files import is_personal_env_file
from agentflow.settings.identity import Identity, path_name
from agentflow.settings.layers import SETTINGS_FILE, read_layer
from agentflow.settings.paths import locate
from agentflow.settings.schema import Settings

_PROJECT_SETTINGS = ("check", "setup", "junit", "protect")


@dataclass(frozen=True)
class CaseRepo:
    case: Case
    config: Config
    repo: Repository
    base: str

    async def run_hidden_check(self, commit: str) -> CheckResult | None:
        """Only from here on do the hidden files exist in the case's repository."""
        if not self.case.check:
            return None
        # It gets its own package cache, so that nothing built from them reaches another trial.
        project = self.config.paths.project
        paths = self.config.paths.with_project(project.with_name(f"{project.name}-hidden"))
        config = replace(self.config, paths=paths)
        commit = await in_thread(commit_files, self.repo, commit, self.case.hidden)
        worktree = await in_thread(Worktree.add, self.repo, "hidden", commit, commit)
        sandbox = await in_thread(create_sandbox, config)
        shell = sandbox.shell(worktree.path)
        setups = SetupRunner(config, ignore, self.repo, sandbox, "hidden", self.base)
        try:
            setup = await setups.create(worktree, shell, None).ensure(check=self.case.check)
            result = await run_check(shell, self.case.check, timeout=config.settings.check_timeout)
        finally:
            await shell.close()
            await setups.close()
        passed = result.passed and not result.no_tests
        if passed or not setup or setup.ok:
            return replace(result, passed=passed)
        return replace(
            result, passed=False, output=setup.output, setup_error=setup.output or "failed"
        )


@asynccontextmanager
async def case_repo(suite: Suite, case: Case, config: Config) -> AsyncIterator[CaseRepo]:
    folder = Path(tempfile.mkdtemp(prefix="agentflow-eval-")).resolve()
    try:
        yield await in_thread(_make, suite, case, config, folder)
    finally:
        await in_thread(delete, folder)


def _make(suite: Suite, case: Case, config: Config, folder: Path) -> CaseRepo:
    # The name of the project's folder chooses the package cache, which trials share.
    origin = locate(Path(case.repo or suite.root), config.environ)
    project = folder / f"{path_name(origin.root)}-eval"
    # No sandbox can read `paths.data`, so pointing it at the suite hides the suite's files.
    # The run's own data is kept under `project`.
    root = folder / "project"
    identity = Identity(str(project), str(root), str(root))
    paths = replace(config.paths, root=root, data=suite.root, fixed=identity)
    Git.find(folder, config.environ).run("init", "--template=", "-qb", "main", paths.root.name)
    repo = Repository.open(paths, config.environ, config.secrets)
    files = case.fixture or {}
    source = Path(files) if isinstance(files, str) else origin.root if case.repo else folder
    if case.repo:
        files = str(folder / "export")
        Path(files).mkdir()
        original = Repository.open(origin, config.environ)
        with original.git.at(Path(files), original.common_dir).scratch_index() as git:
            git.run("read-tree", "--reset", "-u", case.commit)
    withheld = tuple(f"{os.path.relpath(path, source)}/" for path in suite.withheld)

    def shown(name: str) -> bool:
        secret = f"{name}/".startswith(withheld) or name.endswith(SUFFIX)
        return not (secret or (is_personal_env_file(name) and not case.repo))

    base = commit_files(repo, None, files, shown, ignored_too=not isinstance(case.fixture, str))
    repo.git.run("reset", "--hard", base)
    delete(folder / "export")
    settings = config.settings if source == config.paths.root else _own_settings(config, paths.root)
    return CaseRepo(case, replace(config, paths=paths, settings=settings), repo, base)


def _own_settings(config: Config, root: Path) -> Settings:
    """The user's settings for testing their own project do not apply to a case's project."""
    own = Settings(**read_layer(root))
    keys = [k for k in _PROJECT_SETTINGS if config.sources.get(k) in (None, SETTINGS_FILE)]
    return config.settings.model_copy(update={key: getattr(own, key) for key in keys})


def commit_files(
    repo: Repository,
    commit: str | None,
    files: Files,
    wanted: Callable[[str], bool] = bool,
    *,
    ignored_too: bool = True,
) -> str:
    """A commit with these files added. It is made in an index, where no link leads elsewhere."""
    with tempfile.TemporaryDirectory(dir=repo.paths.root.parent) as scratch:
        texts = {} if isinstance(files, str) else files
        folder = Path(files if isinstance(files, str) else scratch)
        for name, text in texts.items():
            if text is not None:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_text(text, encoding="utf-8")
        with repo.git.at(folder, repo.common_dir).scratch_index() as git:
            found = git.run("ls-files", "-zo", *["--exclude-standard"] * (not ignored_too)).fields
            names = nul_joined(filter(wanted, [*found, *texts]))
            git.run("read-tree", commit or "--empty")
            git.run("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=names)
            return repo.commit_tree(git.run("write-tree").line, [commit] if commit else [], "Start")
