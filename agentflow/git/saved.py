"""Copies of work that no commit of a task may hold: under a ref, or else in the state folder."""

import hashlib
import json
import os
import shutil
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from agentflow.core.checkpoints import Saved
from agentflow.core.secrets import Secret
from agentflow.git import changes
from agentflow.git.changes import FileChange, Selection
from agentflow.git.command import ANY_STATUS, nul_joined, os_errors_halt_run
from agentflow.git.files import delete, is_readable_file, signature, stays_inside
from agentflow.git.large import large_files
from agentflow.git.saved_refs import SAVED
from agentflow.git.secrets import secrets_held, withhold_secrets
from agentflow.git.selector import Selector
from agentflow.settings.env_files import is_env_file


class SavedFiles:
    """Saves and restores files of one worktree. The same files always go to the same place."""

    def __init__(self, selector: Selector, run: str, name: str) -> None:
        self._selector = selector
        self._repo = selector.repo
        self._git = selector.git
        self._run = run
        self._name = name

    @os_errors_halt_run()
    def save(self, parent: str, paths: Iterable[str], *, label: str = "") -> Saved:
        """`label` goes into the names of the ref and the folder."""
        root = self._git.folder
        readable = sorted(path for path in paths if is_readable_file(root, path))
        large = large_files(root, readable, self._selector.authorship.written)
        public = [path for path in readable if path not in large and not self._is_private(path)]
        selection = Selection(dict.fromkeys(public, FileChange(new=True)))
        withhold_secrets(self._repo, root, parent, selection)
        in_folder = [path for path in readable if path not in selection.kept]
        name = f"{self._name}.{label}" if label else self._name
        commit = self._commit(parent, selection) if selection.kept else None
        ref = self._repo.save_commit(f"{self._run}-{name}", commit) if commit else None
        folder = self._copy_out(name, in_folder) if in_folder else None
        return Saved(commit, ref, list(selection.kept), folder, in_folder)

    @os_errors_halt_run()
    def restore(self, saved: Saved, only: Collection[str] | None = None) -> None:
        """Put back the files whose copies still exist."""
        wanted = [path for path in saved.in_commit if only is None or path in only]
        if wanted and self._repo.rev_parse(f"{saved.commit}^{{commit}}"):
            with self._git.scratch_index(saved.commit) as scratch:
                scratch.run("checkout-index", "-f", "-z", "--stdin", stdin=nul_joined(wanted))
        folder = self.folder_of(saved)
        for path in saved.in_folder:
            if folder and (only is None or path in only):
                self._copy_back(folder, path)

    @os_errors_halt_run()
    def drop(self, saved: Saved, *, but: Saved) -> None:
        """Delete copies that later ones have replaced."""
        if saved.ref and saved.ref != but.ref and saved.ref.startswith(SAVED):
            # Deleting needs a lock that all refs share. If another has it, the ref just stays.
            self._repo.git.run("update-ref", "-d", "--", saved.ref, accept=ANY_STATUS)
        if saved.folder != but.folder and (folder := self.folder_of(saved)):
            delete(folder)
            delete(_secrets_file(folder))

    def recall_secrets(self) -> None:
        """Hide the secrets in the run's copies, which the user's own files may no longer have."""
        for file in (self._repo.saved_folder / self._run).glob(".*.secrets"):
            with suppress(OSError, ValueError, TypeError):
                self._repo.secrets.extend(Secret(**one) for one in json.loads(file.read_bytes()))

    def places(self, saved: Saved) -> dict[str, list[str]]:
        """The files under the ref and in the folder, by the name that the user is shown."""
        places = {saved.ref: saved.in_commit, self.folder_of(saved): saved.in_folder}
        return {str(place): paths for place, paths in places.items() if place}

    def _is_private(self, path: str) -> bool:
        """Whether it stays out of git, since it may hold secrets that we do not know of."""
        return path in self._selector.copied or is_env_file(path)

    def _commit(self, parent: str, selection: Selection) -> str:
        tree = changes.write_tree(self._git, parent, selection.kept)
        newest = max((self._git.folder / path).lstat().st_mtime for path in selection.kept)
        date = f"@{max(int(newest), 0)} +0000"
        git = self._git.with_env(GIT_AUTHOR_DATE=date, GIT_COMMITTER_DATE=date)
        message = "Save files that were not committed"
        return git.run("commit-tree", "-p", parent, "-m", message, tree).line

    def _copy_out(self, name: str, paths: list[str]) -> str:
        root, home = self._git.folder, self._repo.saved_folder / self._run
        signatures = {path: signature(root / path) for path in paths}
        digest = hashlib.sha256(ascii(signatures).encode()).hexdigest()[:10]
        folder, draft = home / f"{name}-at-{digest}", home / f".{self._name}.draft"
        if not folder.exists():
            earlier = list(home.glob(f"{self._name}-at-*"))
            delete(draft)
            draft.mkdir(mode=0o700, parents=True)
            for path, now in signatures.items():
                (draft / path).parent.mkdir(parents=True, exist_ok=True)
                same = (one / path for one in earlier if signature(one / path) == now)
                _copy(root / path, draft / path, next(same, None))
            if held := secrets_held((draft / path for path in paths), self._repo.secrets):
                _secrets_file(folder).touch(mode=0o600)
                _secrets_file(folder).write_text(json.dumps(list(map(asdict, held))))
            draft.rename(folder)
        return f"{self._run}/{folder.name}"

    def _copy_back(self, folder: Path, path: str) -> None:
        file = self._git.folder / path
        if not is_readable_file(folder, path) or not stays_inside(self._git.folder, path):
            return
        if signature(file) != signature(folder / path):
            with suppress(FileExistsError, NotADirectoryError):  # A file has a folder's place.
                file.parent.mkdir(parents=True, exist_ok=True)
                delete(file)
                shutil.copy2(folder / path, file, follow_symlinks=False)

    def folder_of(self, saved: Saved) -> Path | None:
        """The copies' folder. Its name is checked, since it may come from another machine."""
        home = self._repo.saved_folder
        return home / saved.folder if saved.folder and stays_inside(home, saved.folder) else None


def _secrets_file(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.secrets")


def _copy(source: Path, target: Path, earlier_copy: Path | None) -> None:
    """A hard link to an earlier copy takes no room, where the file system allows one."""
    if earlier_copy:
        with suppress(OSError):
            os.link(earlier_copy, target, follow_symlinks=False)
            return
    with suppress(FileNotFoundError):  # A command may still be running.
        shutil.copy2(source, target, follow_symlinks=False)
