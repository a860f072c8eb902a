"""Builds the list of trials and runs them. Bad input is refused before the first one starts."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

from agentflow.agents.registry import planning_role, roles_in_use
from agentflow.core.errors import InputError
from agentflow.core.events import ignore
from agentflow.core.task_groups import task_group
from agentflow.evals.pace import Pace
from agentflow.evals.recording import Cassette, Player, Recorder, file_name
from agentflow.evals.schema import Case
from agentflow.evals.suite import Suite
from agentflow.evals.trial import Trial, TrialResult
from agentflow.flows.load import load_flow
from agentflow.flows.templates import list_templates, template_text
from agentflow.models.registry import ModelRegistry
from agentflow.sandbox.factory import create_sandbox
from agentflow.settings.config import Config
from agentflow.settings.layers import Layer, combine
from agentflow.settings.load import load_config
from agentflow.settings.syntax import parse_yaml
from agentflow.settings.trust import Confirm

T = TypeVar("T")
Options = Mapping[str, Any]  # Settings, and perhaps a `team`.
MAX_TRIALS = 10_000
# No trial learns from another or leaves this machine, and nobody is there to approve.
_ISOLATED = {"memory": "off", "temporal": "", "remote": ""}
_UNATTENDED = {"review_plan": False, "approval_timeout": 0.001}


@dataclass(frozen=True)
class Harness:
    suite: Suite
    folder: Path  # Where the keys and the usual settings come from.
    options: Options
    confirm: Confirm | None = None
    recordings: Path | None = None
    replay: bool = False
    pace: Pace = field(default_factory=Pace)

    def trials(
        self,
        cases: Sequence[Case],
        axes: Mapping[str, Sequence[Any]],
        repeats: int,
        judge: Options | None,
    ) -> list[Trial]:
        """Each of the file's configurations is tried with each mix of the values in `axes`."""
        configurations = dict(_crossed(self.suite.configurations, axes))
        if (total := len(cases) * len(configurations) * repeats) > MAX_TRIALS:
            cause = f"That makes {total:,} trials, and the most is {MAX_TRIALS:,}."
            raise InputError(cause, code="too_many_trials")
        judging = None if judge is None else self._judge(cases, judge)
        trials = []
        for case, name in product(cases, configurations):
            config = self.config(case, configurations[name])
            self._validate(case, config)
            for repeat in range(1, repeats + 1):
                path = self.recordings and self.recordings / file_name(case.name, name, repeat)
                cassette = Cassette()
                if path:
                    cassette = Player(path, case.task) if self.replay else Recorder()
                result = TrialResult(case.name, name, repeat)
                trials.append(
                    Trial(self.suite, case, config, result, cassette, path, judging, self.pace)
                )
        return trials

    def config(self, case: Case, configuration: Options) -> Config:
        own = case.settings.model_dump(exclude_unset=True)
        options = combine([own, configuration, self.options, _ISOLATED, _UNATTENDED])
        team = _team(options.pop("team", None) or case.team)
        config = load_config(self.folder, options=options, flow=team, confirm=self.confirm)
        create_sandbox(config)
        return config

    def _judge(self, cases: Sequence[Case], options: Options) -> Config:
        if not any(case.judge for case in cases):
            cure = "Give one its criteria, or drop --judge."
            raise InputError("No case has a `judge`.", cure, code="no_judge")
        config = load_config(self.folder, options=options, confirm=self.confirm)
        self._require_models(config, [None])
        return config

    def _validate(self, case: Case, config: Config) -> None:
        settings, roles = config.settings, list(roles_in_use(config.settings))
        if unknown := [role for role in case.expect.roles if role not in settings.agents]:
            cause = f"The case {case.name!r} expects the role {unknown[0]!r}, which its team lacks."
            where = ("cases", self.suite.cases.index(case), "expect", "roles")
            raise self.suite.document.error(
                where, cause, "Name a team with `team` or --team.", code="bad_eval"
            )
        planner = planning_role(settings)
        external = planner or any(role.external for role in roles)
        if self.recordings and (settings.attempts != 1 or external):
            cause = "External agents and `attempts` cannot be recorded or replayed."
            raise InputError(cause, code="not_recordable")
        names = [role.model for role in roles if role.kind == "builtin"]
        if not planner:
            names.append(settings.supervisor.model)
        priced = settings.model_copy(update={"max_cost": settings.max_cost or case.budget.cost})
        self._require_models(replace(config, settings=priced), names)

    def _require_models(self, config: Config, names: Iterable[str | None]) -> None:
        if not self.replay:
            for name in names:
                ModelRegistry(config, ignore).get(name)


def is_sandboxed(config: Config) -> bool:
    """Whether the sandbox stands between every agent and the eval file."""
    outside = any(role.privileged for role in roles_in_use(config.settings))
    return config.settings.sandbox.enabled and not outside


async def in_parallel(
    work: Iterable[Callable[[], Awaitable[T]]], jobs: int, done: Callable[[T], None]
) -> list[T]:
    slots = asyncio.Semaphore(jobs)

    async def do(one: Callable[[], Awaitable[T]]) -> T:
        async with slots:
            result = await one()
        done(result)
        return result

    async with task_group() as group:
        tasks = [group.create_task(do(one)) for one in work]
    return [task.result() for task in tasks]


def _crossed(
    named: Mapping[str, Options], axes: Mapping[str, Sequence[Any]]
) -> Iterator[tuple[str, Options]]:
    choices = [[(key, value) for value in values] for key, values in axes.items() if values]
    for (name, options), *chosen in product((named or {"": {}}).items(), *choices):
        words = [name, *(f"{key}={value}" for key, value in chosen)]
        yield ",".join(filter(None, words)) or "default", {**options, **dict(chosen)}


def _team(name: str | None) -> Options | None:
    if name is None:
        return None
    if name in list_templates():
        return Layer.of(parse_yaml(template_text(name), name))
    flow = load_flow(Path(name), {})
    if flow.tasks:
        cause = f"{name} lists its tasks, so it is no team."
        raise InputError(cause, "Name one without `tasks`.", code="not_a_team")
    return flow.settings
