"""A verdict belongs to the tree that was judged, so it ends when the run's branch holds another."""

from collections.abc import Callable, Iterator, Mapping

from agentflow.core.errors import AgentflowError
from agentflow.core.events import ignore
from agentflow.core.report import Report, Stale
from agentflow.git.applied import has_unjudged_work, mark_applied
from agentflow.git.command import Git
from agentflow.git.saved_refs import saved_ref
from agentflow.settings.gitdir import RefFiles, find_git_dir
from agentflow.settings.paths import Paths
from agentflow.store.runs import RunStore


def open_runs(
    paths: Paths, environ: Mapping[str, str], warn: Callable[[str], None] = ignore
) -> RunStore:
    """The repository's runs, whose reports are compared with git each time that they are read."""

    def verify(reports: list[Report]) -> None:
        withdraw_stale_verdicts(paths, environ, reports)
        mark_applied(paths, environ, reports)

    return RunStore(paths.runs, verify, warn)


def withdraw_stale_verdicts(
    paths: Paths, environ: Mapping[str, str], reports: list[Report]
) -> None:
    """Unverify each report whose branch has changed. Git runs once at most, and only for those."""
    git_dir = find_git_dir(paths.root)
    files = RefFiles(git_dir) if git_dir else None
    doubted = []
    for report in reports:
        report["stale"] = None
        if report["branch"] and (report["tip"] or has_unjudged_work(report)):
            tip = next(filter(None, (files and files.get(ref) for ref in _refs(report))), None)
            if not tip or report["tip"] not in (None, tip):
                doubted.append(report)
    if not doubted:
        return
    try:
        trees = _trees(Git.find(paths.root, environ), doubted)
    except AgentflowError as error:
        for report in doubted:
            _withdraw(report, "unknown", f"cannot be read: {error.cause.rstrip('.')}")
        return
    for report in doubted:
        held, tip = next(filter(None, map(trees.get, _refs(report))), None), str(report["tip"])
        if held and report["tip"] and held != trees.get(tip):
            since = f"the run judged it at {tip[:10]}"
            _withdraw(report, "changed", f"has changed since {since}, so it is not verified")
        elif not held and report["tip"] != report["base"]:
            _withdraw(report, "gone", "is gone, so nothing is verified")


def _refs(report: Report) -> Iterator[str]:
    """Where the result is, before and after `clean`."""
    yield f"refs/heads/{report['branch']}"
    yield saved_ref(str(report["branch"]))


def _trees(git: Git, reports: list[Report]) -> dict[str, str]:
    """The tree of each of the reports' refs and commits that exists."""
    names = [name for report in reports for name in (*_refs(report), str(report["tip"]))]
    found = git.object_ids([f"{name}^{{tree}}" for name in names])
    return {name.removesuffix("^{tree}"): tree for name, tree in found.items()}


def _withdraw(report: Report, stale: Stale, why: str) -> None:
    reason = f"{report['reason']} The branch {report['branch']} {why}.".strip()
    report.update({"stale": stale, "verified": None, "checks": [], "reason": reason})
