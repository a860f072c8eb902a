"""Which runs' results the user's current branch holds."""

from collections.abc import Mapping
from contextlib import suppress

from agentflow.core.errors import AgentflowError
from agentflow.core.report import Report
from agentflow.git.command import ANY_STATUS, Git
from agentflow.settings.gitdir import RefFiles, find_git_dir
from agentflow.settings.paths import Paths

_MOST_MERGES = 10  # To find a squashed result takes a git process for each run.


def has_unjudged_work(report: Report) -> bool:
    """An interrupted run has no `tip`, though tasks may have merged."""
    return report["status"] == "interrupted" and any(task["commit"] for task in report["tasks"])


def mark_applied(paths: Paths, environ: Mapping[str, str], reports: list[Report]) -> None:
    """It starts no git while the user's branch is at a run's base or at its tip."""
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
    wanted = "".join(f"{name}\n" for name in ["HEAD^{tree}", *names]).encode()
    tree, *found = git.run("cat-file", "--batch-check=%(objectname)", stdin=wanted).line.split("\n")
    present = {line for line in found if " " not in line}
    tips = "".join(f"{tip}\n" for tip in present).encode()
    lacking = set(git.run("rev-list", "--stdin", "^HEAD", "--", stdin=tips).line.split())
    for index, (report, tip) in enumerate(zip(reports, found, strict=True)):
        report["applied"] = tip in present and tip not in lacking
        if tip in lacking and index < _MOST_MERGES:
            merged = git.run("merge-tree", "--write-tree", "HEAD", tip, accept=ANY_STATUS)
            report["applied"] = merged.ok and merged.line == tree
