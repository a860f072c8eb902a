"""The commands that the `setup` conversation last found for a repository."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass

from agentflow.core.events import SetupDecided
from agentflow.ecosystems.files import ProjectFiles
from agentflow.ecosystems.manifests import MANIFESTS
from agentflow.ecosystems.registry import ecosystems
from agentflow.git.repository import Repository
from agentflow.store.lines import replace_text


@dataclass(frozen=True)
class RememberedSetup:
    """They hold for as long as the manifests are those of `commit`."""

    repo: Repository
    commit: str

    def load(self) -> SetupDecided | None:
        with suppress(OSError, ValueError, LookupError, TypeError):
            found = json.loads((self.repo.paths.project / "setup.json").read_bytes())
            if found["manifests"] == self._digest():
                return SetupDecided(
                    setup=found["setup"],
                    check=found["check"],
                    replaces=tuple(found["replaces"]),
                    beside=tuple(found["beside"]),
                    remembered=True,
                )
        return None

    def save(self, decided: SetupDecided) -> None:
        fields = {name: getattr(decided, name) for name in ("setup", "check", "replaces", "beside")}
        fields["manifests"] = self._digest()
        self.repo.paths.project.mkdir(parents=True, exist_ok=True)
        replace_text(self.repo.paths.project / "setup.json", json.dumps(fields))

    def _digest(self) -> str:
        ids = self.repo.ls_tree(self.commit)
        files = ProjectFiles(ids, lambda path: self.repo.cat_file(self.commit, path))
        others = (path for one in ecosystems() for path in one.packages.other_manifests(files))
        listed = [(path, ids.get(path)) for path in (*files.named(*MANIFESTS), *others)]
        return hashlib.sha256(repr(listed).encode()).hexdigest()
