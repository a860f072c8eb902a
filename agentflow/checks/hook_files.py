"""The files that make up one of the user's hooks, which no task's change may alter for it."""

import base64
import io
import json
import os
import re
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from posixpath import basename

from agentflow.checks.detect import files_at
from agentflow.ecosystems.files import is_inside
from agentflow.ecosystems.generated import in_dependency
from agentflow.ecosystems.registry import any_of, ecosystems
from agentflow.git.files import files_under
from agentflow.git.repository import Repository
from agentflow.settings.env_files import is_env_file

_SETTINGS = re.compile(rf"(^|/)({any_of(one.runner.hook_files for one in ecosystems()).pattern})$")
_KEYS = {name: keys for one in ecosystems() for name, keys in one.runner.hook_keys.items()}
# A hook also names the code that it checks, so a path counts only if it looks like a script's.
_SCRIPT = re.compile(r"^(scripts?|bin|tools?|ci|\.\w+)/|hook|commit|\.(ba)?sh$")
_HOOK = re.compile(r"post-|pre-|.*-msg")
_OUTSIDE = ".git/user-hooks"


class HookFiles:
    """Committed files are as in `commit`, and the others as in the user's checkout now."""

    def __init__(self, repo: Repository, hook: Path, commit: str) -> None:
        self._repo, self._commit, self._root = repo, commit, repo.paths.root
        self._project = files_at(repo, commit)
        self.program = self._place(hook)  # Its path from a worktree's top.
        folder = hook.parent.parent if hook.parent.name == "_" else hook.parent
        own = [] if self._root.is_relative_to(folder) else [folder]
        self._folders = [self._place(path) for path in own]
        files = [hook, *(f for path in {*own, repo.common_dir / "hooks"} for f in _files(path))]
        settings = [path for path in self._root.glob("*") if _SETTINGS.search(path.name)]
        places = {self._place(file): file for file in [*files, *settings] if file.is_file()}
        local = {place: file for place, file in places.items() if place not in self._project.files}
        linked = [self._place(file.resolve()) for file in places.values()]
        self._paths = {*places, *linked}
        self.archive = self._pack(local)  # The files that are not committed, as tar in base64.
        # The other hooks of the folder, such as pre-push, call other scripts.
        texts = [
            file
            for file in places.values()
            if file.name.startswith(hook.name) or not _HOOK.match(file.name)
        ]
        self._text = "\n".join(file.read_text(errors="replace") for file in texts)
        self._follow_calls()

    def restore(self, commit: str) -> str:
        """The commit, with the hook's files and its parts of other files put back."""
        changed = self._repo.changed_files(self._commit, commit)
        whole = list(filter(self._is_own, changed))
        parts = {path: text for path in changed if (text := self._restored_part(commit, path))}
        if not (whole or parts):
            return commit
        return self._repo.commit_with(commit, self._commit, whole, parts)

    def _is_own(self, path: str) -> bool:
        near = any(is_inside(path, one) or is_inside(one, path) for one in self._folders)
        return near or path in self._paths or bool(_SETTINGS.search(path))

    def _restored_part(self, commit: str, path: str) -> bytes | None:
        runners = [one.runner for one in ecosystems() if basename(path) in one.runner.mixed_files]
        if not (runners and (data := self._repo.cat_file(commit, path))):
            return None
        new, old = data.decode("utf-8-sig", "replace"), self._project.text(path)
        text = _with_old_keys(new, old, _KEYS.get(basename(path), ()))
        for runner in runners:
            if old and runner.called_lines(self._text, self._text, self._project):
                text = runner.restore(self._text, text, old)
        return None if text == new else f"{text.rstrip()}\n".encode()

    def _follow_calls(self) -> None:
        """Add the package scripts, rules and script files that the hook leads to."""
        for name, keys in _KEYS.items():
            self._text += f"\n{json.dumps([*map(self._project.document(name).get, keys)])}"
        scripts = set(filter(_SCRIPT.search, self._project.files))
        while True:
            for runner in (ecosystem.runner for ecosystem in ecosystems()):
                called = runner.called_lines(self._text, self._text, self._project)
                self._text = "\n".join([self._text, *called])
            words = {*re.findall(r"[\w.-]+", self._text)}
            named = {
                p for p in scripts if p in self._text or (p[-3:] == ".sh" and basename(p) in words)
            }
            if not named:
                return
            scripts -= named
            self._paths |= named
            self._text += f"\n{self._project.text(*sorted(named))}"

    def _place(self, path: Path) -> str:
        """The file's path in a worktree. The layout is kept, since scripts use relative paths."""
        for folder, place in ((self._repo.common_dir.resolve(), ".git"), (self._root, "")):
            if path.is_relative_to(folder):
                return str(place / path.relative_to(folder))
        return f"{_OUTSIDE}{path}"

    def _pack(self, files: dict[str, Path]) -> str:
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz", dereference=True) as archive:
            for place, file in files.items():
                if (target := self._place(file.resolve())) in self._project.files:
                    link = tarfile.TarInfo(place)
                    link.type = tarfile.SYMTYPE
                    link.linkname = os.path.relpath(target, Path(place).parent)
                    archive.addfile(link)
                elif not is_env_file(str(file.resolve())):
                    archive.add(file, place)
        return base64.b64encode(packed.getvalue()).decode()


def _files(folder: Path) -> Iterator[Path]:
    with suppress(OSError):
        for name in files_under(folder, "."):
            if not (fnmatchcase(name, "*.sample") or in_dependency(name)):
                yield folder.resolve() / name


def _with_old_keys(new_text: str, old_text: str, keys: Sequence[str]) -> str:
    with suppress(ValueError, AttributeError):
        new, old = json.loads(new_text), json.loads(old_text or "{}")
        if any(new.get(key) != old.get(key) for key in keys):
            kept = {key: value for key, value in new.items() if key not in keys}
            return json.dumps(kept | {k: old[k] for k in keys if k in old}, indent=2)
    return new_text
