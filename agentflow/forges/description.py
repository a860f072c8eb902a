"""The title and text of a pull request, and the answers to its comments, from the runs' reports."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from agentflow.core.evidence import TEST_FLAGS, describe_changed_tests, describe_counts, group_cases
from agentflow.core.plan import SUCCEEDED
from agentflow.core.pull_requests import Feedback
from agentflow.core.report import Report, build_report
from agentflow.core.secrets import Secrets
from agentflow.core.state import RunState
from agentflow.core.text import clip, headline, listing, shorten
from agentflow.forges.markdown import CLOSING, code, inert, inert_title
from agentflow.git.commits import Commit

NOT_VERIFIED = "**Not verified.**"
_TITLE_CHARS = 200  # GitHub takes 256, and 65,536 for the text.
_PART_CHARS = 20_000
_MOST_NAMES = 30


@dataclass(frozen=True)
class Description:
    runs: Sequence[RunState]  # Those whose work the pull request holds, oldest first.
    report: Report  # That of the run whose branch is pushed, as git has it now.
    commits: Sequence[Commit]
    project: str
    secrets: Secrets

    @property
    def title(self) -> str:
        """The title comes from the first run, so that a follow-up does not change it."""
        first = self.runs[0].start
        own = [commit for commit in self.commits if commit.task_of(first.run)]
        has_dropped = any(task.status == "dropped" for task in self.runs[0].tasks.values())
        goal = re.sub(r"^[#>\s]+|^title:\s*", "", first.goal, flags=re.I)
        if first.issue:
            text = first.issue.title
        elif own and (len(own) == 1 or has_dropped) and not first.goal.startswith("#"):
            text = "; ".join(headline(commit.text, _TITLE_CHARS) for commit in own)
        else:
            text = goal.partition("\n")[0] or first.run
        line = " ".join(self.secrets.redact(text).split())
        return shorten(inert_title(line), _TITLE_CHARS)

    @property
    def verified(self) -> bool:
        """A follow-up that changed nothing has no verdict, and keeps that of the work before it."""
        report = self.report
        if report["status"] != "succeeded" or report["stale"]:
            return False
        if report["tip"] != report["base"]:
            return bool(report["verified"])
        ends = [run.end for run in self.runs if run.end and run.end.tip != run.start.base]
        passes = report["checks"] and all(check["passed"] for check in report["checks"])
        return bool(ends and ends[-1].verified and (passes or ends[-1].tip == report["tip"]))

    @property
    def parts(self) -> dict[str, str]:
        summary, evidence = ("\n\n".join(part) for part in (self._summary(), self._evidence()))
        return {
            "summary": postable(summary, self.secrets),
            "closes": "\n".join(dict.fromkeys(f"Closes {issue}" for issue in self._issues())),
            "evidence": postable(evidence, self.secrets),
        }

    def _issues(self) -> Iterator[str]:
        for start in (run.start for run in self.runs):
            if issue := start.issue:
                is_here = issue.project.lower() == self.project.lower()
                yield f"{'' if is_here else issue.project}#{issue.number}"
            elif not start.feedback:  # The request is in the user's own words.
                yield from (found[2] for found in CLOSING.finditer(start.goal.partition("\n")[0]))

    def _summary(self) -> Iterator[str]:
        for index, run in enumerate(self.runs):
            if answer := run.end and run.end.answer:
                for item in run.start.feedback:
                    pieces = re.split(rf"`?\b{item.label}\b`?", answer)
                    answer = f"[{item.label}]({item.address})".join(pieces)
                heading = "**After the review**" if run.start.feedback else "**Follow-up**"
                yield f"{heading}\n\n{answer}" if index else answer
        if len(self.commits) > 1 or not self.report["answer"]:
            yield _section("Commits", [headline(commit.text, 200) for commit in self.commits])

    def _evidence(self) -> Iterator[str]:
        report, reports = self.report, [build_report(run) for run in self.runs]
        if self.verified:
            yield "**Verified.** The check passes on a fresh clone of this branch."
        else:
            why = "The check fails." if report["verified"] is False else "No test is known to pass."
            yield f"{NOT_VERIFIED} {report['reason'] or why}"
        checks = [
            f"{code(one['command'])} {'passes' if one['passed'] else 'fails'}:"
            f" {describe_counts(one['tests'])}"
            for one in report["checks"]
        ]
        changed = [test for one in reports for test in one["tests"].get("changed", ())]
        sections = {
            "Checks": checks,
            "Tests": [*_flagged_tests(reports, changed), *_changed_tests(changed)],
            "What the checks do not show": [
                when + caveat for one, when in _with_prefixes(reports) for caveat in one["caveats"]
            ],
            "Assumptions": [
                f"{one['question']} Assumed: {one['assumption']}"
                for each in reports
                for one in each["assumptions"]
            ],
            "Not done": list(_not_done(reports)),
        }
        yield from (_section(title, lines) for title, lines in sections.items() if lines)


def postable(text: str, secrets: Secrets) -> str:
    return inert(clip(secrets.redact(text), _PART_CHARS))


def answer_to(item: Feedback, run: RunState, changes: list[tuple[Commit, list[str]]]) -> str:
    """The reply to a comment. `changes` has the run's commits, each with its files.

    What the reply says was changed comes from those commits, never from the model.
    """
    named, answer = run.tasks_for(item), run.end.answer if run.end else ""
    said = item.paragraph_in(answer)
    if named:
        commits = [one for one, _ in changes if one.task_of(run.start.run) in named]
        done, undone = "The task that covered this made", "No commit was made for this."
    elif item.path:
        commits = [one for one, files in changes if item.path in files]
        done, undone = f"{code(item.path)} was changed in", f"{code(item.path)} is unchanged."
    else:
        commits = [] if said else [one for one, _ in changes]
        done, undone = "The run that was given this comment made", ""
    tasks = named or [commit.task_of(run.start.run) or "" for commit in commits]
    summaries = [run.tasks[name].summary for name in dict.fromkeys(tasks) if name in run.tasks]
    facts = f"{done} {listing([one.id[:12] for one in commits])}." if commits else undone
    return "\n\n".join([said or "\n\n".join(summaries) or answer, facts]).strip()


def _flagged_tests(reports: list[Report], changed: list[Any]) -> Iterator[str]:
    gone = {test["test"] for test in changed if test["change"] in ("removed", "skipped")}
    for report, when in _with_prefixes(reports):
        lasting = ("proving", "rewritten", "flaky")
        for kind in (*lasting, "already_failing") if report is reports[-1] else lasting:
            tests = (test for test in report["tests"].get(kind, ()) if test not in gone)
            if names := [*map(code, group_cases(tests))]:
                yield f"{when}{TEST_FLAGS[kind]}: {listing(names, _MOST_NAMES)}"


def _changed_tests(changed: list[Any]) -> list[str]:
    return describe_changed_tests(
        ({**one, "test": code(one["test"])} for one in changed), _MOST_NAMES
    )


def _not_done(reports: list[Report]) -> Iterator[str]:
    for report, when in _with_prefixes(reports):
        for task in report["tasks"]:
            if task["status"] not in (*SUCCEEDED, "dropped"):
                goal, why = headline(task["goal"], 200), headline(task["summary"], 300)
                yield f"{when}{goal} ({task['status']}) {why}"
        yield from (f"{when}Declined: {headline(one, 200)}" for one in report["declined"])
        for group in report["files"]:
            if group["kind"] == "saved":
                yield f"{when}Written, but not committed: {listing([*map(code, group['files'])])}"


def _with_prefixes(reports: list[Report]) -> Iterator[tuple[Report, str]]:
    """Each report, with words that say which run it is. A later run may have fixed a fault."""
    for index, report in enumerate(reports):
        when = f"In follow-up {index}: " if index else "In the first run: "
        yield report, when if len(reports) > 1 else ""


def _section(title: str, lines: list[str]) -> str:
    return "\n".join([f"**{title}**\n", *(f"- {' '.join(line.split())}" for line in lines)])
