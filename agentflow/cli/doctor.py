"""`doctor`."""

import asyncio
import platform
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from agentflow import __version__
from agentflow.agents.external import require_external
from agentflow.agents.registry import planning_role
from agentflow.checks.detect import find_check
from agentflow.checks.diagnosis import CURE
from agentflow.cli.context import config, repository
from agentflow.cli.error_handler import FAILED
from agentflow.cli.format import count
from agentflow.cli.options import option
from agentflow.cli.output import Part, console, table, text
from agentflow.cli.results import show_found_settings
from agentflow.core.errors import AgentflowError
from agentflow.core.events import Event, SetupDecided, ignore
from agentflow.core.evidence import describe_counts
from agentflow.core.text import listing
from agentflow.git.command import os_errors_halt_run
from agentflow.memory.factory import choose_backend, memory_kind
from agentflow.models.probe import probe
from agentflow.models.providers import find_endpoint, parse_name
from agentflow.sandbox.factory import create_sandbox
from agentflow.sandbox.probe import probe_sandbox
from agentflow.settings.config import Config
from agentflow.settings.schema import Role
from agentflow.store.spec import subfolder
from agentflow.tools.mcp.hub import McpHub

_NO_TESTS = "No tests were found.", "Set `check` in agentflow.yaml, or a run will choose one."


class _Caveat(AgentflowError):
    """A finding that is worth knowing, but that does not stop a run."""


class _Findings:
    def __init__(self) -> None:
        self.rows: list[tuple[Part, Part]] = []
        self.failed = False

    def examine(self, subject: str, describe: Callable[[], str]) -> bool:
        try:
            mark, finding = ("✓ ", "green"), describe()
        except _Caveat as caveat:
            mark, finding = ("! ", "yellow"), str(caveat)
        except AgentflowError as error:
            self.rows.append((text(("✗ ", "red"), subject), str(error)))
            self.failed = True
            return False
        self.rows.append((text(mark, subject), finding))
        return True


def doctor(
    model: Annotated[str | None, option("[PROVIDER:]NAME", "Check this model instead.")] = None,
    probe: Annotated[
        bool | None,
        typer.Option(help="Send the model one small request (if its key or address is set)."),
    ] = None,
    tests: Annotated[
        bool, typer.Option(help="Run the set-up and the tests, and have the model mend them.")
    ] = True,
) -> None:
    """It exits with 1 if something would stop a run."""
    findings = _Findings()
    found: dict[str, str] = {}
    load = partial(config, ask=False, model=model)
    with console(err=True).status("Checking") as status:
        findings.examine(
            "agentflow", lambda: f"{__version__}, on Python {platform.python_version()}"
        )
        in_repository = findings.examine("Repository", _repository)
        if findings.examine("Settings", lambda: _settings(load())):
            settings = load()
            if planner := planning_role(settings.settings):
                has_model = findings.examine("Agent", partial(_agent, settings, planner))
            else:
                has_model = findings.examine("Model", partial(_model, settings, probe))
            has_sandbox = findings.examine("Sandbox", partial(_sandbox, settings))
            if in_repository and has_sandbox and tests and settings.settings.check is not False:
                status.update("Running the set-up and the tests")
                mend = has_model and _may_ask(settings, probe)
                findings.examine("Check", partial(_tests, settings, found, mend=mend))
            elif in_repository:
                findings.examine("Check", partial(_check, settings))
            findings.examine("MCP servers", partial(_servers, settings))
            findings.examine("Memory", partial(_memory, settings))
    table(findings.rows)
    show_found_settings(found)
    if findings.failed:
        raise typer.Exit(FAILED)


def _repository() -> str:
    repo = repository()
    return f"{repo.paths.root}, with {repo.git.run('version').line}"


def _settings(config: Config) -> str:
    sources = ", ".join(dict.fromkeys(config.sources.values())) or "the defaults"
    summary = f"From {sources}. State is kept in {config.paths.data}"
    if config.warnings:
        raise _Caveat("\n".join([summary, *config.warnings]))
    return summary


def _may_ask(config: Config, send: bool | None) -> bool:
    if planning_role(config.settings):
        return send is not False
    endpoint = find_endpoint(config, parse_name(config.settings.model)[0])
    return bool(endpoint.key or config.settings.base_url) if send is None else send


def _model(config: Config, send: bool | None) -> str:
    provider, names = parse_name(config.settings.model)
    endpoint = find_endpoint(config, provider)
    if _may_ask(config, send):
        return asyncio.run(probe(config))
    raise _Caveat(f"{names[0]} at {endpoint.url} was not asked.", "--probe sends it a request.")


def _agent(config: Config, role: Role) -> str:
    return f"{require_external(role, config).require()} Its login was not tried."


def _sandbox(config: Config) -> str:
    sandbox = create_sandbox(config)
    if not sandbox.enabled:
        raise _Caveat(sandbox.summary)
    with os_errors_halt_run():
        asyncio.run(probe_sandbox(config, sandbox))
    tried = "A command ran in it, and was kept from a file outside."
    summary = f"{sandbox.summary.removeprefix('Sandbox: ')} {tried}"
    if sandbox.name == "landlock":
        raise _Caveat(summary)
    return summary


def _check(config: Config) -> str:
    if config.settings.check is False:
        raise _Caveat("Turned off, so changes merge untested.")
    if config.settings.check:
        return f"{config.settings.check} ({config.sources['check']})"
    repo = repository()
    head = repo.rev_parse("HEAD")
    if head and (found := find_check(repo, head, subfolder(Path.cwd(), config.paths.root))):
        return f"{found.command} ({found.source})"
    raise _Caveat(*_NO_TESTS)


def _tests(config: Config, found: dict[str, str], *, mend: bool) -> str:
    """`found` gets the settings that the `setup` conversation has found, now or earlier."""
    from agentflow.engine.baseline_only import run_baseline

    def listen(event: Event) -> None:
        if isinstance(event, SetupDecided):
            found.clear()
            found.update(event.settings)

    start = subfolder(Path.cwd(), config.paths.root)
    baseline = asyncio.run(run_baseline(config, start, listen, mend=mend))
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
    usable = f"{sum(it.available for it in servers)} of {count(len(servers), 'server')} can run."
    needs = {need for it in servers if not it.entry.disabled for need in it.needs}
    # Nobody has a key for every server, so only a missing program is worth a warning.
    if programs := sorted(need for need in needs if not need.isupper()):
        raise _Caveat(usable, f"More could with: {listing(programs)}. See `agentflow mcp list`.")
    return f"{usable} See `agentflow mcp list`."


def _memory(config: Config) -> str:
    kind = memory_kind(config)
    choose_backend(config, kind)
    return kind
