"""Runs that are written straight into the journal, for the commands that only read it."""

import os

from agentflow.core import events as ev
from agentflow.core.messages import Usage
from agentflow.core.plan import Task
from agentflow.core.secrets import Secrets
from agentflow.git.stale_verdicts import open_runs
from agentflow.settings.paths import locate
from agentflow.store.codec import FORMAT
from agentflow.store.journal import Journal
from tests.support.repos import git


def begin(repo, goal="Add orders", tasks=("model", "api"), follows=None):
    run = open_runs(locate(repo, os.environ), os.environ).create()
    where = {
        "folder": str(repo),
        "base": git(repo, "rev-parse", "HEAD"),
        "branch": f"agentflow/{run.id}",
        "follows": follows,
    }
    start = ev.RunStarted(format=FORMAT, run=run.id, goal=goal, model="m", workers=4, **where)
    Journal.begin(run, start)
    journal = Journal(run, Secrets())
    journal.emit(ev.CheckChosen(command="pytest", source="pyproject.toml"))
    planned = [Task(id=name, goal=f"Write the {name}") for name in tasks]
    journal.emit(ev.TasksAdded(tasks=planned, origin="plan"))
    return journal


def work(journal, task, words="Done", status="merged"):
    usage = Usage(1, 1200, 300, cost=0.25)
    for event in (
        ev.TaskStarted(branch=f"agentflow/{journal.run.id}-{task}"),
        ev.ToolStarted(call="1", name="bash", brief=words, arguments=words),
        ev.ToolFinished(call="1", name="bash", failed=False, output=f"out: {words}", seconds=1),
        ev.ModelReplied(model="m", text=words, usage=usage, seconds=1),
        ev.TaskFinished(status=status, summary=words),
    ):
        event.task = task
        journal.emit(event)


def finished(repo, goal="Add orders", words="Done"):
    journal = begin(repo, goal)
    for task in journal.state.tasks:
        work(journal, task, f"{words} ({task})")
    tip = git(repo, "commit-tree", "-p", "HEAD", "-m", "Work", "HEAD^{tree}")
    git(repo, "branch", journal.state.start.branch, tip)
    journal.emit(ev.RunFinished(status="succeeded", verified=True, answer=words, tip=tip))
    return journal.run
