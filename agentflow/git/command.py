"""The one place that runs git."""

import os
import shutil
import tempfile
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from agentflow.core.errors import InputError, RunHalted
from agentflow.core.text import clip

if TYPE_CHECKING:
    from subprocess import Popen

ANY_STATUS = range(256)

# What `git rev-parse --local-env-vars` lists, and what else would change the meaning of a command.
_INHERITED = frozenset(
    f"GIT_{name}"
    for name in (
        *("ALTERNATE_OBJECT_DIRECTORIES", "CONFIG", "CONFIG_PARAMETERS", "OBJECT_DIRECTORY"),
        *("DIR", "WORK_TREE", "IMPLICIT_WORK_TREE", "GRAFT_FILE", "INDEX_FILE", "PREFIX"),
        *("NO_REPLACE_OBJECTS", "REPLACE_REF_BASE", "INTERNAL_SUPER_PREFIX", "SHALLOW_FILE"),
        *("COMMON_DIR", "NAMESPACE", "DIFF_OPTS", "EXTERNAL_DIFF"),
        *("GLOB_PATHSPECS", "NOGLOB_PATHSPECS", "ICASE_PATHSPECS", "LITERAL_PATHSPECS"),
    )
)
_SETTINGS = (
    f"core.hooksPath={os.devnull}",
    "core.fsmonitor=false",
    "core.ignoreStat=false",
    "core.quotePath=false",
    "core.safecrlf=false",
    "core.abbrev=no",
    "color.ui=false",
    "maintenance.auto=false",
    "rerere.enabled=false",
    "submodule.recurse=false",
)
_OUR_OPTIONS = ("--no-optional-locks", *(part for each in _SETTINGS for part in ("-c", each)))
_CURE = "Fix that, then try again."


class GitFailed(RunHalted):
    """Git could not do as it was asked, for the reason that it gave."""

    code = "git_failed"


@dataclass(frozen=True)
class GitOutput:
    code: int
    data: bytes
    errors: str

    @property
    def ok(self) -> bool:
        return self.code == 0

    @property
    def line(self) -> str:
        return os.fsdecode(self.data).removesuffix("\n")

    @property
    def fields(self) -> list[str]:
        """The output of a `-z` command. Names keep their bytes, as those of `os.listdir` do."""
        return os.fsdecode(self.data).split("\0")[:-1]

    def failure(self, command: str) -> GitFailed:
        reason = clip(self.errors, 2000).rstrip(".") or f"exit status {self.code}"
        return GitFailed(f"git {command} failed: {reason}.", _CURE)


@dataclass(frozen=True)
class Git:
    """Git in one folder. It holds no state, so threads can share it."""

    program: tuple[str, ...]
    env: Mapping[str, str]
    folder: Path
    options: tuple[str, ...] = ()
    inherited: tuple[int, ...] = ()  # File descriptors that git is to hold open.

    @classmethod
    def find(cls, folder: Path, environ: Mapping[str, str]) -> "Git":
        program = shutil.which("git", path=environ.get("PATH"))
        if not program or not shutil.which("git"):
            cure = "Install git 2.38 or newer."
            raise InputError("git is not installed, or not on PATH.", cure, code="git_missing")
        env = without_repository(environ)
        # GitPython can add variables but not remove inherited ones, so /usr/bin/env removes them.
        unset = [f"-u{name}" for name in os.environ if name.startswith("GIT_") and name not in env]
        changed = {name: value for name, value in env.items() if os.environ.get(name) != value}
        launcher = ("/usr/bin/env", *unset) if unset else ()
        return cls((*launcher, program), {**changed, "LC_ALL": "C"}, folder)

    def at(self, folder: Path, git_dir: Path) -> "Git":
        """Git in another folder. It uses `git_dir`, and not a `.git` that a worker could edit."""
        place = {"GIT_DIR": str(git_dir), "GIT_WORK_TREE": str(folder)}
        return replace(self, folder=folder, env={**self.env, **place})

    def with_env(self, **variables: str) -> "Git":
        return replace(self, env={**self.env, **variables})

    def with_settings(self, settings: Iterable[str]) -> "Git":
        options = (part for setting in settings for part in ("-c", setting))
        return replace(self, options=(*self.options, *options))

    @contextmanager
    def scratch_index(self, tree: str | None = None) -> Iterator["Git"]:
        """Git with a temporary index that holds this tree, or nothing."""
        with tempfile.TemporaryDirectory(prefix="agentflow-") as folder:
            git = self.with_env(GIT_INDEX_FILE=f"{folder}/index")
            git = git.with_settings(["core.splitIndex=false", "core.sparseCheckout=false"])
            if tree:
                git.run("read-tree", tree)
            yield git

    def command(self, arguments: Sequence[str], *, as_user: bool = False) -> list[str]:
        ours = () if as_user else _OUR_OPTIONS
        return [*self.program, "-C", str(self.folder), *ours, *self.options, *arguments]

    def run(
        self,
        *arguments: str,
        stdin: bytes | BinaryIO | None = None,
        accept: Container[int] = (0,),
        as_user: bool = False,
    ) -> GitOutput:
        """Run a command. `as_user` leaves it the user's hooks and terminal, as a push needs."""
        with self.start(*arguments, stdin=stdin, as_user=as_user) as process:
            data, errors = process.communicate()
        output = GitOutput(process.returncode, data, errors.decode(errors="replace").strip())
        if output.code not in accept:
            raise output.failure(arguments[0])
        return output

    def rev_parse(self, name: str) -> str | None:
        found = self.run("rev-parse", "-q", "--verify", "--end-of-options", name, accept=(0, 1))
        return found.line or None

    def object_ids(self, names: Sequence[str]) -> dict[str, str]:
        """Look up many names with one process. Those that do not exist are left out."""
        wanted = "".join(f"{name}\n" for name in names).encode()
        lines = self.run("cat-file", "--batch-check=%(objectname)", stdin=wanted).line.split("\n")
        return {name: line for name, line in zip(names, lines, strict=True) if " " not in line}

    @contextmanager
    def start(
        self, *arguments: str, stdin: bytes | BinaryIO | None, as_user: bool = False
    ) -> Iterator["Popen[bytes]"]:
        from git import Git as GitPython  # Importing it fails where git is missing.
        from git import GitCommandNotFound

        with os_errors_halt_run(), ExitStack() as stack:
            source = None if isinstance(stdin, bytes) else stdin
            if isinstance(stdin, bytes):
                source = stack.enter_context(tempfile.TemporaryFile())
                source.write(stdin)
                source.seek(0)
            try:
                # In a session of its own, Ctrl-C cannot cut git off half way through a write.
                started = GitPython("/").execute(
                    self.command(arguments, as_user=as_user),
                    source,
                    as_process=True,
                    env=self.env,
                    start_new_session=not as_user,
                    pass_fds=self.inherited,
                )
            except GitCommandNotFound as error:
                raise GitFailed(f"git could not be started: {error.__cause__}.", _CURE) from error
            assert started.proc
            yield stack.enter_context(started.proc)


def without_repository(environ: Mapping[str, str]) -> dict[str, str]:
    """Drop the variables by which a hook or an alias ties git to one repository."""
    return {name: value for name, value in environ.items() if name not in _INHERITED}


def nul_joined(names: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{name}\0" for name in names))


@contextmanager
def os_errors_halt_run() -> Iterator[None]:
    """A full or unwritable disk stops the run in a way that can be resumed."""
    try:
        yield
    except OSError as error:
        cause = f"A file could not be read or written: {error}."
        raise RunHalted(cause, _CURE, code="file_error") from error
