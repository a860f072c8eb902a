"""The user's repository: its commits, and the branches and refs that runs keep in it."""

import os
import re
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from agentflow.core.errors import AgentflowError, InputError, RunHalted
from agentflow.core.secrets import Secrets
from agentflow.git import crypt, trees
from agentflow.git.command import ANY_STATUS, Git, GitFailed, os_errors_halt_run
from agentflow.git.outside_packages import find_outside_packages
from agentflow.git.preflight import require_usable
from agentflow.git.saved_refs import saved_ref
from agentflow.settings.env_files import env_file_secrets
from agentflow.settings.gitdir import ENCRYPTED_START
from agentflow.settings.paths import Paths
from agentflow.settings.secret_sources import exempt_committed

OUR_WORKTREES = "agentflow-"  # How their folders under `.git/worktrees` begin.
_IDENTITY = {"name": "agentflow", "email": "agentflow@localhost"}
_EMPTY_ROOT_ENV = {
    f"GIT_{role}_{part.upper()}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in {**_IDENTITY, "date": "2000-01-01T00:00:00Z"}.items()
}


class Repository:
    def __init__(
        self, git: Git, paths: Paths, environ: Mapping[str, str], secrets: Secrets, common_dir: Path
    ) -> None:
        self.git = git
        self.paths = paths
        self.environ = environ
        self.secrets = secrets
        self.common_dir = common_dir
        self.reftable = (common_dir / "reftable").is_dir()
        self.crypt_keys = crypt.key_folder(paths.root)
        self.known_trees: dict[str, str] = {}  # Of the commits that this process has made.
        self._contents: dict[str, tuple[frozenset[str], bool]] = {}
        self._contents_lock = threading.Lock()

    @classmethod
    def open(
        cls, paths: Paths, environ: Mapping[str, str], secrets: Secrets | None = None
    ) -> "Repository":
        git = Git.find(paths.root, environ)
        common_dir = require_usable(git, paths, environ)
        git = git.with_settings(_missing_identity(git, environ))
        if crypt.key_folder(paths.root):
            git = git.with_settings(crypt.MERGE_SETTINGS)
        return cls(git, paths, environ, secrets or Secrets(), common_dir)

    @property
    def saved_folder(self) -> Path:
        """The folder for work that must not go into git."""
        return self.paths.project / "saved"

    # The user's checkout

    def head(self) -> str:
        return self.rev_parse("HEAD") or self.empty_root()

    def current_branch(self) -> str:
        """Empty if HEAD is detached."""
        return self.git.run("branch", "--show-current").line

    @property
    def signs_commits(self) -> bool:
        wanted = self.git.run("config", "--type=bool", "commit.gpgSign", accept=ANY_STATUS)
        return wanted.line == "true"

    def empty_root(self) -> str:
        """The commit that stands for a repository with none. It is the same every time."""
        git = self.git.with_env(**_EMPTY_ROOT_ENV)
        return git.run("commit-tree", "-m", "Start", trees.empty_tree(git)).line

    def local_files(self) -> frozenset[str]:
        """The untracked files that `.worktreeinclude` lists."""
        patterns = self.paths.root / ".worktreeinclude"
        if not patterns.is_file():
            return frozenset()
        listed = self.git.run("ls-files", "-z", "-o", "-i", f"--exclude-from={patterns}").fields
        if (self.paths.root / ".env").is_fifo():  # Git lists no pipes.
            from pathspec import GitIgnoreSpec

            lines = patterns.read_text("utf-8-sig", "replace").splitlines()
            listed += GitIgnoreSpec.from_lines(lines).match_files([".env"])
        return frozenset(path for path in listed if not path.endswith("/"))

    def worktree_contents(self, run: str, commit: str) -> tuple[frozenset[str], bool]:
        """The local files, and whether there are submodules. Neither changes during a run."""
        with self._contents_lock:
            if run not in self._contents:
                submodules = trees.list_tree(self.git, commit, "commit")
                self._contents[run] = self.local_files(), bool(submodules)
            return self._contents[run]

    @cached_property
    def outside_packages(self) -> list[str]:
        return find_outside_packages(self.git)

    def hide_env_secrets(self, folder: Path, paths: Iterable[str]) -> None:
        """Hide the values in those of the folder's paths that are environment files."""
        known = self.secrets.hidden
        self.secrets.extend(env_file_secrets(folder, paths))
        if self.secrets.hidden != known:
            self.exempt_committed_secrets("HEAD")

    def exempt_committed_secrets(self, commit: str) -> None:
        exempt_committed(self.secrets, self.paths.root, self.environ, commit)

    # Branches and refs

    def branch_name(self, run: str) -> str:
        """The run's branch. It has a hyphen if a branch `agentflow` blocks `agentflow/...`."""
        return f"agentflow-{run}" if self.rev_parse("refs/heads/agentflow") else f"agentflow/{run}"

    def tip(self, branch: str) -> str | None:
        return self.rev_parse(f"refs/heads/{branch}") or self.rev_parse(saved_ref(branch))

    def ref_of(self, branch: str) -> str | None:
        """The branch's name if it exists, or else the ref under which `clean` saved it."""
        return next(filter(self.rev_parse, (branch, saved_ref(branch))), None)

    def require_tip(self, branch: str) -> str:
        if tip := self.tip(branch):
            return tip
        cause = f"The branch {branch} is gone, and no saved ref holds it."
        raise AgentflowError(cause, code="branch_gone")

    def ensure_branch(self, branch: str, start: str) -> str:
        """Return its tip. A missing branch is created from its saved ref, or else at `start`."""
        self.mark_branch(branch)
        self.remove_ref_lock(f"refs/heads/{branch}")
        if tip := self.rev_parse(f"refs/heads/{branch}"):
            return tip
        tip = self.rev_parse(saved_ref(branch)) or start
        self.git.run("update-ref", "--", f"refs/heads/{branch}", tip, "")
        return tip

    def create_named_branch(self, branch: str, start: str) -> None:
        """Raise InputError unless the user's name is one that a new branch can have."""
        made = self.git.run("check-ref-format", f"refs/heads/{branch}", accept=ANY_STATUS)
        if not made.ok or re.match(r"-|agentflow($|/|-\d{8}-)", branch):
            cause = f"{branch!r} cannot be the name of the result's branch."
            raise InputError(cause, "Choose one such as fix/login.", code="bad_branch")
        if not (made := self.git.run("branch", "--no-track", branch, start, accept=ANY_STATUS)).ok:
            reason = made.errors.partition("\n")[0].removeprefix("fatal: ").rstrip(".")
            cause = f"The branch {branch} cannot be made: {reason}."
            raise InputError(cause, "Choose another name.", code="bad_branch")

    def update_branch(self, branch: str, new: str, old: str) -> None:
        self.require_not_checked_out(branch)
        try:
            self.git.run("update-ref", "--", f"refs/heads/{branch}", new, old)
        except GitFailed as error:
            if self.rev_parse(f"refs/heads/{branch}") == old:
                raise
            cause = f"Something else has moved the branch {branch}."
            cure = "Run `agentflow resume` to go on from where it is now."
            raise RunHalted(cause, cure, code="branch_moved") from error

    def require_not_checked_out(self, branch: str) -> None:
        """Moving a branch that is checked out would make its checkout look full of changes."""
        if branch in self.checked_out_branches():
            cause = f"You have the branch {branch} checked out."
            cure = "Switch to another branch there, then run `agentflow resume`."
            raise RunHalted(cause, cure, code="branch_checked_out")

    def checked_out_branches(self) -> set[str]:
        """Only the user's checkouts count. `git worktree list` would read all of ours too."""
        linked = self.common_dir / "worktrees"
        names = os.listdir(linked) if linked.is_dir() else []  # noqa: PTH208
        theirs = [linked / name for name in names if not name.startswith(OUR_WORKTREES)]
        heads = map(self._head_ref, (self.common_dir, *theirs))
        return {head.removeprefix("refs/heads/") for head in heads}

    def _head_ref(self, git_dir: Path) -> str:
        if self.reftable:
            git = self.git.at(self.paths.root, git_dir)
            return git.run("symbolic-ref", "-q", "HEAD", accept=ANY_STATUS).line
        head = git_dir / "HEAD"
        return os.fsdecode(head.read_bytes()).removeprefix("ref:").strip() if head.is_file() else ""

    def branch_marker(self, branch: str) -> Path:
        """This file exists for each branch of ours, so that `clean` spares look-alikes."""
        return self.paths.project / "branches" / branch.replace("/", "-")

    @os_errors_halt_run()
    def mark_branch(self, branch: str) -> None:
        self.branch_marker(branch).parent.mkdir(parents=True, exist_ok=True)
        self.branch_marker(branch).touch()

    def remove_ref_lock(self, ref: str) -> None:
        """Remove a lock that a killed git left. Call it only for a run that we have locked."""
        if (lock := self.common_dir / f"{ref}.lock").exists():
            lock.unlink()

    def save_commit(self, name: str, commit: str) -> str:
        """Keep work that no branch will hold any more, under a ref that is never overwritten."""
        ref = saved_ref(name, commit)
        self.remove_ref_lock(ref)
        self.git.run("update-ref", "--", ref, commit)
        return ref

    # Commits

    def rev_parse(self, name: str) -> str | None:
        return self.git.rev_parse(name)

    def tree(self, commit: str) -> str:
        if commit in self.known_trees:
            return self.known_trees[commit]
        return self.git.run("rev-parse", "--verify", "--end-of-options", f"{commit}^{{tree}}").line

    def merge_base(self, one: str, other: str) -> str | None:
        found = self.git.run("merge-base", "--end-of-options", one, other, accept=(0, 1))
        return found.line or None

    def contains(self, commit: str, ancestor: str) -> bool:
        return commit == ancestor or self.merge_base(commit, ancestor) == ancestor

    def commit_tree(self, tree: str, parents: Sequence[str], message: str) -> str:
        options = [part for parent in parents for part in ("-p", parent)]
        commit = self.git.run(
            "commit-tree", *options, tree, stdin=self.commit_message(message)
        ).line
        self.known_trees[commit] = tree
        return commit

    def commit_message(self, text: str) -> bytes:
        return self.secrets.redact(text.replace("\0", "")).strip().encode(errors="replace") + b"\n"

    def commit_with(
        self, commit: str, source: str, paths: Collection[str], written: Mapping[str, bytes]
    ) -> str:
        """A commit for a check to run on. `trees.replace_files` explains the arguments."""
        tree = trees.replace_files(self.git, commit, source, paths, written)
        return self.commit_tree(tree, [commit], "A tree to run a check on")

    def graft(self, commit: str, base: str) -> str:
        """Copy the commit onto `base` to force a merge base, which git before 2.40 cannot take."""
        return self.commit_tree(self.tree(commit), [base], "The run's branch")

    # Contents

    def changed_files(self, before: str, after: str) -> list[str]:
        return list(trees.tree_changes(self.git, before, after))

    def diff(
        self, before: str, after: str, paths: Sequence[str] = (), *, stat: bool = False
    ) -> str:
        form = ("--stat",) if stat else ("--patch", "--abbrev=12")
        literal = [f":(literal){path}" for path in paths]
        command = ("diff-tree", "-r", "-M", *form, "--end-of-options")
        return self.git.run(*command, before, after, "--", *literal).data.decode(errors="replace")

    def ls_tree(self, commit: str) -> dict[str, str]:
        """The blob id of each file, by path."""
        return trees.list_tree(self.git, commit, "blob")

    def cat_file(self, commit: str, path: str) -> bytes | None:
        if "\0" in path:
            return None
        command = ("cat-file", "blob", "--end-of-options", f"{commit}:{path}")
        blob = self.git.run(*command, accept=(0, 128))
        if self.crypt_keys and blob.data.startswith(ENCRYPTED_START):
            blob = self.git.run("cat-file", "--filters", *command[2:], accept=(0, 128))
        return blob.data if blob.ok else None

    def read_blobs(self, ids: Iterable[str]) -> Iterator[bytes]:
        """Yield each object's content in turn, since together they may not fit in memory."""
        wanted = "".join(f"{blob}\n" for blob in ids).encode()
        with self.git.start("cat-file", "--batch", "--buffer", stdin=wanted) as process:
            assert process.stdout
            for _ in range(wanted.count(b"\n")):
                size = process.stdout.readline().rpartition(b" ")[2].strip()
                if not size.isdigit():
                    cause = "The repository lacks a file's contents."
                    raise GitFailed(cause, "Run `git fsck`.", code="git_object_missing")
                yield process.stdout.read(int(size) + 1)[:-1]


def _missing_identity(git: Git, environ: Mapping[str, str]) -> list[str]:
    """Settings for whichever of a name and an address the user has not given git."""
    entries = git.run("config", "-z", "--get-regexp", r"^user\.", accept=(0, 1)).fields
    given = {key for key, _, value in (entry.partition("\n") for entry in entries) if value}
    identity = {**_IDENTITY, "email": environ.get("EMAIL") or _IDENTITY["email"]}
    return [
        f"user.{part}={value}" for part, value in identity.items() if f"user.{part}" not in given
    ]
