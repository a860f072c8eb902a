"""What earlier versions stored, restored into a test's folder.

Commit e08bc2f (version 0.1.0) made `format1/`, 62b1506 made `format2/`, 324b1aa made `format3/`,
16222be made `format4/`, 29ecc9c made `format5/` and 569df2f made `format6/`.
Each ran its own `agentflow` command against its own scripted model server. An interrupted run was
ended by SIGKILL or `agentflow stop` while the server held back a reply, or while a question waited.

`NAME.tar.gz` holds the repository, the state folder and any git remote as they were left, with the
worktrees and SQLite's write-ahead log. Only paths were changed, to lie under /home/user.
`NAME.json` holds what that version was seen to do:

    reports        what `status RUN --json` printed for each run, newest first
    files, diff    an ended run's branch, and what `diff` printed
    replies        the scripted replies of each conversation, by turn
    answered       the conversation and turn of each call that was answered
    last_requests  the messages of each conversation's last request, without the system message
    undisturbed    how the same run ended when nothing interrupted it

Never make these again with a later version: they stand for what users have on their disks.
"""

import hashlib
import json
import tarfile
import time
from dataclasses import dataclass
from pathlib import Path

from tests.support.cli import agentflow
from tests.support.repos import git

FOLDER = Path(__file__).parent
STORED_HOME = Path("/home/user")


def archive_names(having):
    """The archives whose record has this key, each as `format1/finished`."""
    return [
        f"{path.parent.name}/{path.stem}"
        for path in sorted(FOLDER.glob("format*/*.json"))
        if having in json.loads(path.read_bytes())
    ]


@dataclass
class Restored:
    repo: Path
    record: dict
    journals: dict  # Each run's events, read before today's code could change them.

    @property
    def report(self):
        return self.record["reports"][0]

    @property
    def run(self):
        return self.report["run"]

    def output(self, *arguments, env=None):
        """What a command that must succeed prints."""
        done = agentflow(self.repo, *arguments, env=env)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def files(self, revision=None):
        """The files of a commit, or else of the folder. Their texts are stripped."""
        if revision is None:
            paths = filter(Path.is_file, self.repo.iterdir())
            return {path.name: path.read_text().strip() for path in paths}
        names = git(self.repo, "ls-tree", "-r", "--name-only", revision).split()
        return {name: git(self.repo, "show", f"{revision}:{name}") for name in names}


def restore(name, home):
    """`home` is the test's `tmp_path`, in which AGENTFLOW_HOME already names `state`."""

    def relocate(data):
        data = data.replace(_format_1_folder(STORED_HOME), _format_1_folder(home))
        return data.replace(bytes(STORED_HOME), bytes(home))

    with tarfile.open(FOLDER / f"{name}.tar.gz") as archive:
        for member in archive:
            path = home / relocate(member.name.encode()).decode()
            if member.isdir():
                path.mkdir(parents=True, exist_ok=True)
            else:
                path.write_bytes(relocate(archive.extractfile(member).read()))
            path.chmod(member.mode)
    # Format 2 takes files that changed after a worker's stop for the user's edits, and the time at
    # which a file changed cannot be restored. So the stop moves to now.
    for path in home.glob("state/projects/*/worktrees/*/.*.stop"):
        _, status = path.read_bytes().split(b"\0", 1)
        path.write_bytes(b"%d\0%s" % (time.time_ns(), status))
    journals = {
        path.parent.name: [json.loads(line) for line in path.read_bytes().splitlines()]
        for path in home.glob("state/projects/*/runs/*/journal.jsonl")
    }
    record = json.loads(relocate((FOLDER / f"{name}.json").read_bytes()))
    return Restored(home / "repo", record, journals)


def stripped(files):
    return {name: text.strip() for name, text in files.items()}


def fields_of(old, new):
    """`new` without the fields that `old` lacks, at any depth. Later versions may add fields."""
    if isinstance(old, dict) and isinstance(new, dict) and old:
        return {key: fields_of(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(fields_of, old, new))
    return new


def _format_1_folder(home):
    """Format 1 names a repository's state after its path."""
    return hashlib.sha256(bytes(home / "repo")).hexdigest()[:10].encode()
