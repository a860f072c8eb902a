"""A run's report, for a person."""

from collections import Counter

from agentflow.cli.format import clock, colour, compact, count, format_usage, mark, settings_lines
from agentflow.cli.output import Part, console, say, table, text
from agentflow.cli.streams import plain
from agentflow.core.errors import NO_TESTS_RAN
from agentflow.core.evidence import TEST_FLAGS, describe_changed_tests, describe_counts, group_cases
from agentflow.core.messages import Usage
from agentflow.core.plan import SUCCEEDED, UNSUCCESSFUL
from agentflow.core.report import FileGroup, Report, TaskReport
from agentflow.core.text import clip, headline, listing

_WIDEST_TEXT = 100
_WIDEST_NAME = 24
_MOST_PROVING = 3
_MOST_ROWS = 30
_LONGEST_FAILURE = 1200


def show_outcome(report: Report, *, as_json: bool) -> None:
    """How a run has just ended. With JSON on stdout, only the reason is left to say."""
    if not as_json:
        show_results(report, brief=console().is_terminal)
    elif report["reason"]:
        say(f"Run {report['status']}: {report['reason']}", err=True)


def show_results(report: Report, *, brief: bool = False) -> None:
    """With `brief`, a large plan gets rows only for its failed tasks, and counts of the rest."""
    if found := caveats(report):
        say()
        table([("!", "bold yellow"), (caveat, "yellow")] for caveat in found)
    if report["tasks"]:
        say()
        _show_tasks(report, brief)
    if report["answer"]:
        say()
        _show_answer(report["answer"])
    show_found_settings(report["found_settings"])
    say()
    _show_verdict(report)


def show_found_settings(settings: dict[str, str]) -> None:
    if settings:
        say()
        say("An agent found how to run the tests. To keep that, add this to agentflow.yaml:")
        for line in settings_lines(settings):
            say((line, "cyan"))


def show_places(report: Report) -> None:
    """The branches and worktrees that hold the work."""
    tasks = report["tasks"]
    places = {
        "Branches": [report["branch"], *(task["branch"] for task in tasks)],
        "Worktrees": [task["worktree"] for task in tasks],
    }
    for label, found in places.items():
        for index, place in enumerate(filter(None, found)):
            say((f"{'' if index else label:<11}", "dim"), place)


def task_label(task: TaskReport) -> Part:
    name = headline(task["id"], _WIDEST_NAME) if console().is_terminal else task["id"]
    return text(mark(task["status"]), " ", name)


def has_changes(report: Report) -> bool:
    return any(task["status"] == "merged" for task in report["tasks"]) or (
        report["tip"] not in (None, report["base"])
    )


def show_next(
    report: Report, *, applied: bool = False, pushed: bool = False, err: bool = False
) -> None:
    """The commands that are worth typing now."""
    run, status = report["run"], report["status"]
    is_new = not (applied or report["applied"] or report["stale"] == "gone")
    changed = has_changes(report) and is_new and report["code"] != "rewrite_unfinished"
    waiting = report["approvals"][:1]
    wants_text = waiting and waiting[0]["assumption"] is not None
    failed = [task for task in report["tasks"] if task["status"] in UNSUCCESSFUL]
    can_retry = status == "failed" and (failed or report["code"] in NO_TESTS_RAN)
    fixable = [task["id"] for task in failed if task["status"] == "failed" and task["branch"]]
    on_forge = status in ("succeeded", "failed") and (report["issue"] or report["pr"])
    steps = [
        (waiting and not wants_text, f"approve {run}", "say yes to what it asks"),
        (waiting, f'answer {run} "TEXT"', "answer with text"),
        (status == "running", f"logs -f {run}", "watch it"),
        (status == "interrupted", f"resume {run}", "continue from here"),
        (status == "failed", f"logs {run}", "see what went wrong"),
        (can_retry and fixable, f"open {run} {''.join(fixable[:1])}", "fix it by hand"),
        (can_retry, f"retry {run}", "try again; -t gives a hint"),
        (changed, f"diff {run}", "read the change"),
        (changed and status == "succeeded", f"apply {run}", "merge it into your branch"),
        (changed and on_forge and not pushed, f"pr {run}", "open or update its pull request"),
        (changed and status == "failed", f"apply {run}", "take the part that merged"),
    ]
    show_commands([(f"agentflow {rest}", why) for fits, rest, why in steps if fits], err=err)


def show_commands(commands: list[tuple[str, str]], *, err: bool = False) -> None:
    if commands:
        say(err=err)
        width = max(len(command) for command, _ in commands)
        for command, why in commands:
            say((f"  {command:<{width}}", "cyan"), (f"  # {why}", "dim"), err=err)


def caveats(report: Report) -> list[str]:
    """What a reader must not miss. It is shown before the rest of the report."""
    tests = dict(report["tests"])
    changed = describe_changed_tests(tests.get("changed", ()))
    for kind in ("proving", "removed", "skipped") if changed else ("proving",):
        tests.pop(kind, None)
    return [
        *changed,
        *(
            f"{label} ({count(len(tests[kind]), 'test')}): {', '.join(tests[kind])}"
            for kind, label in TEST_FLAGS.items()
            if tests.get(kind)
        ),
        *report["caveats"],
        *(
            f"Nobody answered {one['task'] or 'the supervisor'}: {one['question']} "
            f"It assumed: {one['assumption']}"
            for one in report["assumptions"]
        ),
        *map(_flagged_files, report["files"]),
        *(f"Declined: {headline(' '.join(subject.split()))}" for subject in report["declined"]),
    ]


def _flagged_files(flagged: FileGroup) -> str:
    files = listing(flagged["files"])
    if flagged["kind"] == "large":
        return f"Very large, from {flagged['task']}: {files}"
    return f"Written by {flagged['task']}, but not committed: {files}. Saved in {flagged['place']}"


def _show_tasks(report: Report, brief: bool) -> None:
    # In a run that succeeded, a failed task is a part whose failure was dealt with.
    tasks, succeeded = report["tasks"], report["status"] == "succeeded"
    failed = [task for task in tasks if task["status"] == "failed" and not succeeded]
    crowded = brief and len(tasks) > _MOST_ROWS
    rows = map(_task_row, failed if crowded else tasks)
    table(rows, ("  Task", "State", "Tokens", "Time", "Result"), wrap=False)
    if crowded:
        statuses = Counter(task["status"] for task in tasks)
        table((mark(status), f"{number} {status}") for status, number in statuses.items())
    for task in tasks:
        if task["status"] == "dropped" and task["branch"]:
            say((f"{task['id']}: {task['summary']}", "dim"))
    for task in failed:
        say()
        say((f"{task['id']} failed: ", "bold red"), clip(task["summary"].strip(), _LONGEST_FAILURE))


def _task_row(task: TaskReport) -> list[Part]:
    status, tokens = task["status"], Usage(**task["usage"]).tokens
    return [
        task_label(task),
        (status, colour(status)),
        (f"{compact(tokens) if tokens else '':>6}", "dim"),
        ("" if task["seconds"] is None else clock(task["seconds"]), "dim"),
        (headline(task["summary"] or task["goal"], 200), "" if status in SUCCEEDED else "dim"),
    ]


def _show_answer(answer: str) -> None:
    if not console().is_terminal:
        say(answer.strip())
        return
    from rich.markdown import Markdown

    # A link shows its address, so that a model cannot hide one behind other words.
    markdown = Markdown(plain(answer), hyperlinks=False, code_theme="ansi_dark")
    console().print(markdown, width=min(console().width, _WIDEST_TEXT))


def _show_verdict(report: Report) -> None:
    status, usage = report["status"], Usage(**report["usage"])
    say(mark(status), (f" Run {status}", f"bold {colour(status)}"), " ", _verification(report))
    if report["reason"]:
        say("  ", report["reason"])
    for check in report["checks"]:
        say(f"  `{headline(check['command'])}`: {describe_counts(check['tests'])}")
    if proving := report["tests"].get("proving"):
        say(f"  {TEST_FLAGS['proving']} ({len(proving)}):")
        entries = group_cases(proving)
        for entry in entries[:_MOST_PROVING]:
            say(f"    {entry}")
        if len(entries) > _MOST_PROVING:
            say(f"    and {len(entries) - _MOST_PROVING} more")
    requests = [count(usage.requests, "request")] if usage.requests else []
    facts = [clock(report["seconds"]), *requests, *format_usage(usage)]
    if report["branch"] and has_changes(report):
        facts.append(report["branch"])
    say("  ", (" · ".join(facts), "dim"))


def _verification(report: Report) -> Part:
    check = f"`{headline(report['check']['command'])}`" if report["check"] else "the check"
    if report["stale"]:
        return ("· not verified", "yellow")
    if report["verified"]:
        return f"· verified: {check} passes"
    if report["verified"] is False:
        if report["checks"] and all(one["passed"] for one in report["checks"]):
            return ("· not verified", "yellow")
        old = report["status"] == "succeeded"
        return (f"· {check} {'still fails, as it did before' if old else 'fails'}", "yellow")
    if report["status"] != "succeeded" or not report["branch"]:
        return ""
    # The answer above is a model's, and may speak of a change that it never made.
    doubt = "not verified: no tests ran" if has_changes(report) else "no change to apply"
    if has_changes(report) and report["checks"] and report["caveats"]:
        doubt = "not verified"
    return (f"· {doubt}", "yellow")
