"""Reads an eval file. In the result paths are absolute, and commits are ids."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from agentflow.compat import agentpack_cases
from agentflow.core.errors import InputError
from agentflow.evals.schema import Case, EvalFile, Files
from agentflow.flows.templates import list_templates
from agentflow.git.repository import Repository
from agentflow.settings.document import Document, Where, suggest
from agentflow.settings.files import read_document
from agentflow.settings.layers import Layer, absolute, without_notes
from agentflow.settings.paths import locate
from agentflow.settings.schema import Settings
from agentflow.settings.validation import validate


@dataclass(frozen=True)
class Suite:
    document: Document
    root: Path  # The top of the repository that holds the file, or else the file's folder.
    cases: list[Case]
    configurations: dict[str, dict[str, Any]]
    repeats: int
    withheld: list[Path]  # What would give the answers away.

    def select(self, patterns: Sequence[str]) -> list[Case]:
        """The cases with a name or a tag that matches. With no pattern, all."""

        def fits(case: Case, pattern: str) -> bool:
            return any(w == pattern or fnmatchcase(w, pattern) for w in (case.name, *case.tags))

        for pattern in patterns:
            if not any(fits(case, pattern) for case in self.cases):
                known = {word: None for case in self.cases for word in (case.name, *case.tags)}
                cause = f"No case matches {pattern!r}."
                raise InputError(cause, suggest(pattern, known), code="unknown_case")
        return [case for case in self.cases if any(fits(case, p) for p in patterns or "*")]


def load_suite(path: Path) -> Suite:
    document = without_notes(read_document(path))
    if agentpack_cases.recognises(document.data):
        document = agentpack_cases.translate(document)
    file = validate(EvalFile, document)
    if not file.cases:
        raise document.error(("cases",), "There are no cases.", "Add one.", code="bad_eval")
    path = path.resolve()
    resolver = _PathResolver(document, path.parent, [path])
    for index, case in enumerate(file.cases):
        if any(case.name == other.name for other in file.cases[:index]):
            cause = f"Two cases are named {case.name!r}."
            raise document.error(("cases", index), cause, code="bad_eval")
        resolver.resolve_case(case, ("cases", index))
    configurations = {}
    for name, configuration in file.configurations.items():
        if configuration.team:
            configuration.team = resolver.team(configuration.team, ("configurations", name, "team"))
        configurations[name] = resolver.settings(configuration)
    return Suite(
        document, resolver.root, file.cases, configurations, file.repeats, resolver.withheld
    )


@dataclass(frozen=True)
class _PathResolver:
    document: Document
    folder: Path
    withheld: list[Path]

    @property
    def root(self) -> Path:
        return locate(self.folder, os.environ).root

    def resolve_case(self, case: Case, where: Where) -> None:
        self._refuse_contradictions(case, where)
        if case.fixture is not None:
            case.fixture = self._files(case.fixture, (*where, "fixture"))
        elif case.repo or (self.root / ".git").exists() or case.commit != "HEAD":
            self._find_commit(case, where)
        case.hidden = self._files(case.hidden, (*where, "hidden"))
        if case.reference:
            case.reference.files = self._files(case.reference.files, (*where, "reference", "files"))
        secret = (case.hidden, case.reference and case.reference.files)
        self.withheld.extend(Path(files) for files in secret if isinstance(files, str))
        case.settings = Settings(**self.settings(case.settings))
        if case.team:
            case.team = self.team(case.team, (*where, "team"))

    def settings(self, settings: Settings) -> dict[str, Any]:
        return Layer(settings.model_dump(exclude_unset=True), self.document).resolve(self.folder)

    def team(self, name: str, where: Where) -> str:
        if name in (templates := list_templates()):
            return name
        if not (path := absolute(name, self.folder)).is_file():
            cause = f"The team {name!r} is neither a template nor a file."
            raise self._error(where, cause, suggest(name, templates))
        return str(path)

    def _error(self, where: Where, cause: str, cure: str = "") -> InputError:
        return self.document.error(where, cause, cure, code="bad_eval")

    def _refuse_contradictions(self, case: Case, where: Where) -> None:
        faults = {
            "has no task": not case.task.strip(),
            "has both a `fixture` and a `repo` or `commit`": case.fixture is not None
            and (case.repo or case.commit != "HEAD"),
            "has `hidden` files and no `check` to use them": case.hidden and not case.check,
            "asks for more roles than it lists": (case.expect.min_roles or 0)
            > len(case.expect.roles),
        }
        for fault in filter(faults.get, faults):
            raise self._error(where, f"The case {case.name!r} {fault}.")

    def _find_commit(self, case: Case, where: Where) -> None:
        folder = Path(self._folder(case.repo, (*where, "repo"))) if case.repo else self.root
        if not (folder / ".git").exists():
            cause = f"{folder} is not the top of a git repository."
            raise self._error((*where, "repo"), cause, "For plain files, use `fixture`.")
        repo = Repository.open(locate(folder, os.environ), os.environ)
        if not (commit := repo.rev_parse(f"{case.commit}^{{commit}}")):
            raise self._error((*where, "commit"), f"{folder} has no commit {case.commit}.")
        case.repo, case.commit = str(folder), commit

    def _files(self, files: Files, where: Where) -> Files:
        if isinstance(files, str):
            return self._folder(files, where)
        for name, text in files.items():
            parts = Path(name.lower()).parts
            if not parts or parts[0] == "/" or {"..", ".git"} & {*parts} or "\0" in name:
                raise self._error((*where, name), f"{name!r} is no path in the project.")
            if both := [up for up in map(str, Path(name).parents) if files.get(up) is not None]:
                raise self._error((*where, name), f"{both[0]} is both a file and a folder.")
            if not isinstance(text, str | None):
                cause = f"What {name} holds should be text."
                raise self._error((*where, name), cause, "Put it in quotes, or after |.")
        return files

    def _folder(self, name: str, where: Where) -> str:
        if not (path := absolute(name, self.folder)).is_dir():
            cure = "Paths start at the eval file's folder."
            raise self._error(where, f"There is no folder {path}.", cure)
        return str(path)
