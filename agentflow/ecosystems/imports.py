"""Which of a repository's files each import means."""

from collections import defaultdict
from collections.abc import Iterable

from agentflow.ecosystems.modules import Modules
from agentflow.ecosystems.registry import ecosystem_of


class ImportResolver:
    def __init__(self, sources: Iterable[str]) -> None:
        self._modules: dict[str, Modules] = defaultdict(Modules)
        for path in sources:
            ecosystem = ecosystem_of(path)
            self._modules[ecosystem.name].add(ecosystem.syntax.module_name(path), path)

    def imported_by(self, path: str, imports: Iterable[str]) -> list[str]:
        """A path ends in "/" where the language imports whole folders."""
        ecosystem = ecosystem_of(path)
        modules = self._modules[ecosystem.name]
        found = (ecosystem.syntax.find_import(modules, path, name) for name in imports)
        return [target for target in dict.fromkeys(found) if target and target != path]
