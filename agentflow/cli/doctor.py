"""`doctor`."""

import asyncio
import platform
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Annotated

import typer

from agentflow import __version__
from agentflow.agents.probe import probe_agent
from agentflow.agents.registry import planning_role, roles_in_use
from agentflow.checks.detect import find_check
from agentflow.checks.diagnosis import CURE
from agentflow.cli.context import config, repository
from agentflow.cli.error_handler import FAILED
from agentflow.cli.format import count
from agentflow.cli.options import option
from agentflow.cli.output import console, say, table, text
from agentflow.cli.results import show_commands, show_found_settings
from agentflow.core.errors import AgentflowError, InputError, RunHalted
from agentflow.core.events import Event, SetupDecided, ignore
from agentflow.core.evidence import describe_counts
from agentflow.core.text import listing
from agentflow.git.command import os_errors_halt_run
from agentflow.memory.factory import choose_backend, memory_kind
from agentflow.models.probe import ProbeResult, probe
from agentflow.models.providers import find_endpoint, parse_name
from agentflow.sandbox.factory import create_sandbox
from agentflow.sandbox.probe import probe_sandbox
from agentflow.settings.config import Config
from agentflow.settings.layers import SETTINGS_FILE
from agentflow.settings.schema import Role
from agentflow.store.spec import subfolder
from agentflow.tools.mcp.hub import McpHub

FIRST_RUN = 'agentflow deploy -t "TASK"', "start a run"
_SUBJECT_WIDTH = len("MCP servers")
_NO_TESTS = (
    "None were found, so a run will choose how to test.",
    "To name the command yourself, set `check` in agentflow.yaml.",
)


class _Caveat(AgentflowError):
    """A finding that is worth knowing, but that does not stop a run."""


class _Findings:
    """Each is printed as soon as it is known, since the tests may take minutes."""

    def __init__(self) -> None:
        self.failed = False

    def examine(self, subject: str, describe: Callable[[], str], doing: str = "Checking") -> bool:
        passed = True
        try:
            with console(err=True).status(doing):
                mark, finding = ("✓ ", "green"), describe()
        except _Caveat as caveat:
            mark, finding = ("! ", "yellow"), str(caveat)
        except AgentflowError as error:
            mark, finding, passed = ("✗ ", "red"), str(error), False
        table([(text(mark, subject.ljust(_SUBJECT_WIDTH)), finding)])
        self.failed |= not passed
        return passed


def doctor(
    model: Annotated[str | None, option("[PROVIDER:]NAME", "Check this model instead.")] = None,
    probe: Annotated[
        bool | None,
        typer.Option(
            help="Send the agent one small request, or the model if its key or address is set."
        ),
    ] = None,
    tests: Annotated[
        bool, typer.Option(help="Run the tests. If they cannot run, ask the model for a way.")
    ] = True,
) -> None:
    """It exits with 1 if something would stop a run."""
    found: dict[str, str] = {}
    if passed := examine_set_up(model, probe=probe, tests=tests, found=found):
        say("\nagentflow is ready. Next:")
        show_commands([FIRST_RUN])
    else:
        say("\nWhat is marked ✗ would stop a run.")
    show_found_settings(found)
    if not passed:
        raise typer.Exit(FAILED)


def examine_set_up(
    model: str | None = None,
    *,
    probe: bool | None,
    tests: bool,
    needs_repository: bool = True,
    found: dict[str, str] | None = None,
) -> bool:
    """Print the findings, and return whether a run could start. See `_tests` for `found`."""
    findings, load = _Findings(), cache(partial(config, ask=False, model=model))
    findings.examine("agentflow", lambda: f"{__version__}, on Python {platform.python_version()}")
    in_repository = needs_repository and findings.examine("Repository", _repository)
    if not findings.examine("Settings", lambda: _settings(load())):
        return False
    loaded = load()
    settings, has_model = loaded.settings, True
    if planner := planning_role(settings):
        has_model = findings.examine("Agent", partial(_agent, loaded, planner, probe))
    if not planner or any(it.kind == "builtin" and not it.model for it in roles_in_use(settings)):
        has_model &= findings.examine("Model", partial(_model, loaded, probe))
    has_sandbox = findings.examine("Sandbox", partial(_sandbox, loaded))
    if in_repository and has_sandbox and tests and settings.check is not False:
        fix = has_model and (probe is not False if planner else _may_ask(loaded, probe))
        run_tests = partial(_tests, loaded, {} if found is None else found, fix=fix)
        findings.examine("Tests", run_tests, "Running the setup and the tests")
    elif in_repository:
        findings.examine("Tests", partial(_check, loaded))
    findings.examine("MCP servers", partial(_servers, loaded))
    findings.examine("Memory", partial(_memory, loaded))
    return not findings.failed


def _repository() -> str:
    repo = repository()
    empty = (
        "" if repo.rev_parse("HEAD") else ". It has no commit yet, so a run starts with no files."
    )
    return f"{repo.paths.root}, with {repo.git.run('version').line}{empty}"


def _settings(config: Config) -> str:
    names = {
        "user settings": str(config.paths.user_settings / SETTINGS_FILE),
        SETTINGS_FILE: f"this repository's {SETTINGS_FILE}",
        "environment": "the environment",
        "option": "an option",
    }
    sources = [names.get(source, source) for source in dict.fromkeys(config.sources.values())]
    summary = f"From {' and '.join(sources)}." if sources else "The defaults."
    lines = "\n".join([summary, f"Runs are kept in {config.paths.data}.", *config.warnings])
    if config.warnings:
        raise _Caveat(lines)
    return lines


def _may_ask(config: Config, send: bool | None) -> bool:
    endpoint = find_endpoint(config, parse_name(config.settings.model)[0])
    return bool(endpoint.key or config.settings.base_url) if send is None else send


def _model(config: Config, send: bool | None) -> str:
    provider, names = parse_name(config.settings.model)
    endpoint = find_endpoint(config, provider)
    if not _may_ask(config, send):
        cure = "`agentflow doctor --probe` sends it a request."
        raise _Caveat(f"{names[0]} at {endpoint.url} was not tried.", cure)
    variable = endpoint.key_variable if endpoint.key else None
    key = f"The key is {variable}, from {config.variable_source(variable)}." if variable else ""
    try:
        return _describe(asyncio.run(probe(config)), key)
    except RunHalted as error:
        if error.code != "key_refused" or not key:
            raise
        raise RunHalted(error.cause, f"{key} `agentflow init` stores another.") from None


def _agent(config: Config, role: Role, send: bool | None) -> str:
    confinement, result = asyncio.run(probe_agent(role, config, send=send is not False))
    return _describe(result, confinement) if result else f"{confinement} Its login was not tried."


def _describe(result: ProbeResult, more: str) -> str:
    if not result.called_tool:
        raise _Caveat(f"{result} Without tools it can change no file.", more)
    return f"{result} {more}".strip()


def _sandbox(config: Config) -> str:
    sandbox = create_sandbox(config)
    if not sandbox.enabled:
        raise _Caveat(sandbox.summary)
    with os_errors_halt_run():
        asyncio.run(probe_sandbox(config, sandbox))
    tried = "A command ran in it, and was kept from a file outside."
    summary = f"{sandbox.summary.removeprefix('Sandbox: ')} {tried}"
    if sandbox.is_weak:
        raise _Caveat(summary)
    return summary


def _check(config: Config) -> str:
    if config.settings.check is False:
        raise _Caveat("Turned off, so changes merge untested.")
    unrun = "It was not run. `agentflow doctor` runs it."
    if config.settings.check:
        return f"{config.settings.check} ({config.sources['check']})\n{unrun}"
    repo = repository()
    head = repo.rev_parse("HEAD")
    if head and (found := find_check(repo, head, subfolder(Path.cwd(), config.paths.root))):
        return f"{found.command} ({found.source})\n{unrun}"
    raise _Caveat(*_NO_TESTS)


def _tests(config: Config, found: dict[str, str], *, fix: bool) -> str:
    """`found` gets the settings that the `setup` conversation has found, now or earlier."""
    from agentflow.engine.baseline_only import run_baseline

    def listen(event: Event) -> None:
        if isinstance(event, SetupDecided):
            found.clear()
            found.update(event.settings)

    start = subfolder(Path.cwd(), config.paths.root)
    baseline = asyncio.run(run_baseline(config, start, listen, fix=fix))
    lines = [f"{baseline.check.command} ({baseline.check.source})"] if baseline.check else []
    for command, result in baseline.results.items():
        name = f"`{command}`: " * (len(baseline.results) > 1)
        outcome = "passes" if result.green else "times out" if result.timed_out else "fails"
        lines.append(f"{name}It {outcome}: {describe_counts(result.counts)}.")
    lines += [f"{one.cause} {one.error}".strip() for one in baseline.problems]
    if baseline.decided:
        lines += filter(None, [baseline.decided.note])
    elif any(problem.fatal for problem in baseline.problems):
        raise AgentflowError("\n".join(lines), CURE, code="setup_failed")
    if not lines:
        raise _Caveat(*_NO_TESTS)
    if baseline.problems or not all(result.green for result in baseline.results.values()):
        raise _Caveat("\n".join(lines))
    return "\n".join(lines)


def _servers(config: Config) -> str:
    servers = McpHub(config, ignore).servers.values()
    available = sum(it.available for it in servers)
    usable = f"{available} of {count(len(servers), 'optional server')} can run."
    needs = {need for it in servers if not it.entry.disabled for need in it.needs}
    # Nobody has a key for every server, so only a missing program is worth naming.
    if programs := sorted(need for need in needs if not need.isupper()):
        usable += f" For more, install: {listing(programs)}."
    return f"{usable} See `agentflow mcp list`."


def _memory(config: Config) -> str:
    kind = memory_kind(config)
    try:
        choose_backend(config, kind)
    except InputError as error:
        if config.settings.memory:
            raise
        raise _Caveat(error.cause, error.cure) from None
    return {
        "off": "Off. It is optional.",
        "local": "Kept on this machine.",
        "hosted": "Kept on Mem0's service.",
    }[kind]
