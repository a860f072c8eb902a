"""Installs a worktree's dependencies into the worktree, when they are needed."""

import asyncio
import hashlib
import re
import shutil
from collections.abc import Awaitable, Callable

from agentflow.checks import node, python
from agentflow.checks.detect import MAKEFILES
from agentflow.core.events import CheckFinished, CheckStarted, Emit
from agentflow.core.outcomes import CommandResult
from agentflow.core.plan import Task
from agentflow.core.protocols import Shell
from agentflow.core.text import clip
from agentflow.core.threads import in_thread
from agentflow.ecosystems.files import ProjectFiles, scan
from agentflow.settings.config import Config

MANIFESTS = (
    *python.MANIFESTS,
    *node.MANIFESTS,
    *("*requirements*.txt", "*.lock", "Pipfile", "Gemfile", "composer.json"),
    *("Cargo.toml", "go.mod", "go.sum", "go.work"),
)
MANIFEST_DEPTH = 2  # Reaches the members of a workspace, such as packages/api.
MAX_OUTPUT_CHARS = 8_000
# A way of starting Python or pytest that is not a path, and not an argument's name.
RUNNER = re.compile(r"(?<![\w./$-])(?:(python3?)( -m pytest)?|pytest|\.venv/bin/\w+)(?![\w./=-])")
HAS_PYTEST = "import importlib.util as u; raise SystemExit(not u.find_spec('pytest'))"
BARE_PIP = re.compile(r"\bpip3? install\b")

# Runs a set-up command for a folder with these files, with the network that it may have.
Execute = Callable[[str, ProjectFiles], Awaitable[CommandResult]]


class Setup:
    def __init__(
        self, shell: Shell, config: Config, emit: Emit, task: Task | None, execute: Execute
    ) -> None:
        self._execute = execute
        self._shell = shell
        self._config = config
        self._emit = emit
        self._task = task.id if task else None
        self._listed = task.files if task else ()
        self._turn = asyncio.Lock()
        self._manifests: str | None = None  # Their digest when set-up was last considered.
        self._runners: set[str] = set()
        self._failure: CommandResult | None = None

    async def ensure(self, force: bool = False, check: str | None = None) -> CommandResult | None:
        """Install what the folder and `check` need. None means that there was nothing to do."""
        if self._config.settings.setup is False:
            return None
        async with self._turn:
            tree, manifests = await in_thread(self._look)
            runners = _runners(check or "", tree) - self._runners
            if force or manifests != self._manifests:
                runners |= self._runners
            elif self._failure or self._config.settings.setup or not await self._lacks(runners):
                self._runners |= runners
                return self._failure
            command = await self._command(tree, runners | self._runners, force)
            result = await self._run(command, tree) if command else None
            self._runners |= runners
            self._failure = result if result and not result.ok else None
            # The command may have brought a lock file up to date.
            self._manifests = (await in_thread(self._look))[1] if command else manifests
            return result

    def forget(self) -> None:
        """Have the next `ensure` run the set-up again, though no manifest has changed."""
        self._manifests = None

    def _look(self) -> tuple[ProjectFiles, str]:
        tree = scan(self._shell.folder, MANIFEST_DEPTH)
        paths = [*tree.named(*MANIFESTS), *python.requirement_files(tree)]
        content = [(path, tree.read(path)) for path in paths]
        return tree, hashlib.sha256(repr(content).encode()).hexdigest()

    async def _command(self, tree: ProjectFiles, runners: set[str], force: bool) -> str:
        uv = bool(shutil.which("uv", path=self._config.environ.get("PATH")))
        if given := self._config.settings.setup:
            if BARE_PIP.search(given) and "venv" not in given:
                # Without an environment here, pip would write to the user's own.
                create = "uv venv -q --seed .venv" if uv else "python3 -m venv .venv"
                return (
                    f'{{ [ -d .venv ] || {create}; }} && export VIRTUAL_ENV="$PWD/.venv"\n{given}'
                )
            return given
        steps = [node.install_command(tree, self._listed), _cargo(tree), _go(tree)]
        declared = any(name in tree.files for name in python.MANIFESTS)
        if python.has_dependencies(tree) or (force and declared) or await self._lacks(runners):
            project = force or python.has_dependencies(tree)
            tested = project or "pytest" in " ".join(runners)
            install = python.install_command(tree, uv=uv, pytest=tested, project=project)
            # Half an environment would hide the machine's own, which may be enough.
            steps.insert(0, f"({install} || ! rm -rf .venv)")
        return " && ".join(filter(None, steps))

    async def _lacks(self, runners: set[str]) -> bool:
        probes = [
            f'{runner.split()[0]} -c "{HAS_PYTEST}"' if " " in runner else f"command -v {runner}"
            for runner in sorted(runners)
        ]
        return bool(probes) and not (await self._shell.run(" && ".join(probes), timeout=60)).ok

    async def _run(self, command: str, tree: ProjectFiles) -> CommandResult:
        self._emit(CheckStarted(task=self._task, kind="setup", command=command))
        limit = self._config.settings.check_timeout
        result = await self._execute(command, tree)
        late = f"\n[The set-up was ended after {limit:g} s.]" if result.code is None else ""
        output = clip(result.output, MAX_OUTPUT_CHARS) + late
        self._emit(
            CheckFinished(
                task=self._task,
                kind="setup",
                command=command,
                passed=result.ok,
                output=output,
                seconds=result.seconds,
            )
        )
        return CommandResult(result.code, output, result.seconds)


def _runners(check: str, tree: ProjectFiles) -> set[str]:
    """The ways in which the check starts Python or pytest, directly or through Make."""
    if re.search(r"\bmake\b", check):
        check += "\n" + "\n".join(re.findall(r"^\t.*", tree.text(*MAKEFILES), re.M))
    return {match[0] for match in RUNNER.finditer(check.replace("uv run ", ".venv/bin/"))}


def _cargo(tree: ProjectFiles) -> str | None:
    if not re.search(r"dependencies|\[workspace", tree.text("Cargo.toml")):
        return None
    return "cargo fetch" if "Cargo.lock" in tree.files else "cargo fetch && rm -f Cargo.lock"


def _go(tree: ProjectFiles) -> str | None:
    if tree.read("vendor/modules.txt") or "require" not in tree.text("go.mod"):
        return None
    if "go.work" in tree.files:
        return "go mod download"
    # Unlike `go mod tidy`, this adds to go.mod and go.sum only what the build lacks.
    return "go mod download && go list -mod=mod -e -deps -test ./... >/dev/null"
