"""Which runs' results the user's current branch holds."""

from collections.abc import Mapping
from contextlib import suppress

from agentflow.core.errors import AgentflowError
from agentflow.core.report import Report
from agentflow.git.command import ANY_STATUS, Git
from agentflow.settings.gitdir import RefFiles, find_git_dir
from agentflow.settings.paths import Paths

_MOST_MERGES = 10  # Finding a squashed result takes one git process for each run.


def has_unjudged_work(report: Report) -> bool:
    """An interrupted run has no `tip`, though tasks may have merged."""
    return report["status"] == "interrupted" and any(task["commit"] for task in report["tasks"])


def mark_applied(paths: Paths, environ: Mapping[str, str], reports: list[Report]) -> None:
    """Set each report's `applied`. Git is not started if HEAD is at the run's base or tip."""
    git_dir = find_git_dir(paths.root)
    head = RefFiles(git_dir).head() if git_dir else None
    doubted = []
    for report in reports:
        has_work = report["tip"] not in (None, report["base"]) or has_unjudged_work(report)
        report["applied"] = has_work and bool(head) and report["tip"] == head
        if has_work and (not head or head not in (report["base"], report["tip"])):
            doubted.append(report)
    if doubted:
        with suppress(AgentflowError):  # The reports say so if git cannot be read.
            _ask_git(Git.find(paths.root, environ), doubted)


def _ask_git(git: Git, reports: list[Report]) -> None:
    names = [report["tip"] or f"refs/heads/{report['branch']}" for report in reports]
    ids = git.object_ids(["HEAD^{tree}", *names])
    tree = ids.pop("HEAD^{tree}", None)
    tips = "".join(f"{tip}\n" for tip in ids.values()).encode()
    lacking = set(git.run("rev-list", "--stdin", "^HEAD", "--", stdin=tips).line.split())
    for index, (report, name) in enumerate(zip(reports, names, strict=True)):
        tip = ids.get(name, "")
        report["applied"] = bool(tip) and tip not in lacking
        if tip in lacking and index < _MOST_MERGES:
            merged = git.run("merge-tree", "--write-tree", "HEAD", tip, accept=ANY_STATUS)
            report["applied"] = merged.ok and merged.line == tree
