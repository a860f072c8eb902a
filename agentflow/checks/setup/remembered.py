"""The commands that the `setup` conversation last found for a repository."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from agentflow.checks.detect import files_at
from agentflow.core.events import SetupDecided
from agentflow.ecosystems.manifests import MANIFESTS
from agentflow.ecosystems.registry import ecosystems
from agentflow.git.repository import Repository
from agentflow.store.lines import replace_text


@dataclass(frozen=True)
class RememberedSetup:
    """What is stored stays valid while the manifests are the same as in `commit`."""

    repo: Repository
    commit: str

    def load(self) -> SetupDecided | None:
        if not (found := self._read("setup.json")):
            return None
        return SetupDecided(
            setup=found.get("setup", ""),
            check=found.get("check", ""),
            replaces=tuple(found.get("replaces", ())),
            beside=tuple(found.get("beside", ())),
            remembered=True,
        )

    def save(self, decided: SetupDecided) -> None:
        names = ("setup", "check", "replaces", "beside")
        self._write("setup.json", {name: getattr(decided, name) for name in names})

    def unmended(self) -> list[str]:
        """The problems that the setup agent could not fix, although some tests pass."""
        return list(self._read("unmended.json").get("causes", ()))

    def save_unmended(self, causes: list[str]) -> None:
        self._write("unmended.json", {"causes": causes})

    def _read(self, name: str) -> dict[str, Any]:
        with suppress(OSError, ValueError, LookupError, TypeError):
            found = json.loads((self.repo.paths.project / name).read_bytes())
            if found["manifests"] == self._digest():
                return dict(found)
        return {}

    def _write(self, name: str, fields: dict[str, Any]) -> None:
        self.repo.paths.project.mkdir(parents=True, exist_ok=True)
        text = json.dumps({**fields, "manifests": self._digest()})
        replace_text(self.repo.paths.project / name, text)

    def _digest(self) -> str:
        ids, files = self.repo.ls_tree(self.commit), files_at(self.repo, self.commit)
        others = (path for one in ecosystems() for path in one.packages.other_manifests(files))
        listed = [(path, ids.get(path)) for path in (*files.named(*MANIFESTS), *others)]
        return hashlib.sha256(repr(listed).encode()).hexdigest()
