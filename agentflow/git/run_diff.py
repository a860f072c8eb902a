"""What `diff` shows: a run's result, or one task's part in it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from agentflow.core.checkpoints import last_position
from agentflow.core.errors import InputError
from agentflow.core.plan import SUCCEEDED
from agentflow.core.report import Report, base_and_branch, find_task
from agentflow.git.apply_plan import NothingToMerge, Preview, plan_merge, preview, run_result
from agentflow.git.commits import list_commits
from agentflow.git.repository import Repository
from agentflow.store.checkpoints import CheckpointFile
from agentflow.store.runs import RunStore, StoredRun

READABLE = ("--patch", "--abbrev=12")
APPLICABLE = ("--binary",)
STAT = ("--stat",)
_APPLIED = "This is what this run changed. Your branch already has it."


@dataclass(frozen=True)
class RunDiff:
    repo: Repository
    parts: list[Preview]  # A task has a second, if its correction has stayed a commit of its own.

    @classmethod
    def of(cls, repo: Repository, runs: RunStore, run: StoredRun, task: str | None) -> "RunDiff":
        if not task:
            return cls(repo, [preview(repo, plan_merge(repo, run_result(repo, runs, run)))])
        return cls(repo, _task_parts(repo, run, task))

    @classmethod
    def to_review(
        cls, repo: Repository, runs: RunStore, run: StoredRun, task: str | None
    ) -> "RunDiff":
        """The same, but once the run is applied it shows what the run changed, and not nothing."""
        if task:
            return cls.of(repo, runs, run, task)
        report = run.report()
        base, branch = base_and_branch(report)
        if report["applied"] and report["stale"] == "gone":
            return cls(repo, [Preview(base, str(report["tip"]), _APPLIED)])
        plan = plan_merge(repo, run_result(repo, runs, run))
        if isinstance(plan, NothingToMerge) and plan.is_applied:
            return cls(repo, [Preview(base, repo.require_tip(branch), _APPLIED)])
        return cls(repo, [preview(repo, plan)])

    @property
    def note(self) -> str:
        return " ".join(part.note for part in self.parts if part.note)

    def patch(
        self, form: Sequence[str] = READABLE, paths: Sequence[str] = (), folder: Path | None = None
    ) -> bytes:
        """`paths` are git's pathspecs, from `folder` or else from the repository's top."""
        git = replace(self.repo.git, folder=folder or self.repo.git.folder)
        root = self.repo.paths.root
        for path in paths:
            if not path or not Path(os.path.normpath(git.folder / path)).is_relative_to(root):
                raise InputError(f"{path!r} is not a path in the repository.", code="bad_path")
        command, wanted = ("diff-tree", "-r", "-M", *form), paths or [":/"]
        return b"".join(
            git.run(*command, part.before, part.after, "--", *wanted).data for part in self.parts
        )


def _task_parts(repo: Repository, run: StoredRun, name: str) -> list[Preview]:
    report = run.recorded_report()
    task, (base, branch) = find_task(report, name), base_and_branch(report)
    tip = repo.require_tip(branch) if task["commit"] else repo.tip(branch) or base
    # A task with `for_each` has no commit but those of its parts.
    owners = [name] if task["branch"] else _parts_of(report, name)
    commits = [c for c in list_commits(repo, tip, base) if c.task_of(run.id) in owners]
    parts = [Preview(f"{commit.id}^", commit.id) for commit in commits]
    work, status = task["branch"] and repo.tip(task["branch"]), task["status"]
    is_corrected = bool(parts and task["commit"]) and status not in (*SUCCEEDED, "pending")
    if parts and not (work and is_corrected):
        return parts
    if task["branch"] and not work and status not in SUCCEEDED:
        return [Preview(base, base, f"The branch {task['branch']} is gone, with any work on it.")]
    if not work or status in SUCCEEDED:
        return [Preview(base, base, f"{name} has no commit.")]
    note = f"{name} is {status}, so this is not in the result."
    if parts:
        note = f"The last part is a correction that is not in the result, since {name} is {status}."
    return [*parts, Preview(_start_of(repo, run, str(task["branch"]), tip, work), work, note)]


def _parts_of(report: Report, whole: str) -> list[str]:
    return [task["id"] for task in report["tasks"] if task["parent"] == whole]


def _start_of(repo: Repository, run: StoredRun, branch: str, tip: str, work: str) -> str:
    """Where the task's own changes begin. A drop or a rebase may have replaced that commit."""
    common = repo.merge_base(tip, work) or tip
    checkpoint = CheckpointFile(run.folder, run.start().attempt_of(branch), repo.secrets)
    base = last_position(checkpoint.records).base
    return base if base and repo.rev_parse(f"{base}^0") and repo.contains(base, common) else common
