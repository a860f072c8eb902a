"""Whole runs through the Python API, with scripted replies."""

import json
import os
import threading
from dataclasses import dataclass
from pathlib import Path

from agentflow import Project
from tests.support.model_server import ModelServer, by_task, call
from tests.support.repos import git
from tests.support.waiting import WAIT_SECONDS


def task(name, goal=None, **fields):
    return {"id": name, "goal": goal or f"Do {name}.", **fields}


def write(path, content):
    return call("write", path=path, content=content)


def edit(path, old, new):
    return call("edit", path=path, old=old, new=new)


def bash(command, **more):
    return call("bash", command=command, **more)


@dataclass
class Ran:
    folder: Path
    report: dict
    requests: list
    events: list

    @property
    def status(self):
        return self.report["status"]

    @property
    def tasks(self):
        return {one["id"]: one for one in self.report["tasks"]}

    @property
    def statuses(self):
        return {one["id"]: one["status"] for one in self.report["tasks"]}

    def asked(self, name):
        """The requests of one task, or with None those of the supervisor."""
        return [request for request in self.requests if request.task == name]

    def of_type(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def show(self, path, branch=None):
        return git(self.folder, "show", f"{branch or self.report['branch']}:{path}")

    def files(self):
        return git(self.folder, "ls-tree", "-r", "--name-only", self.report["branch"]).split("\n")

    def commits(self):
        span = f"{self.report['base']}..{self.report['branch']}"
        return git(self.folder, "rev-list", "--reverse", span).split()

    def log(self, form="%(trailers:key=Agentflow-Task,valueonly,separator=)"):
        """One entry for each commit of the result. By default it is the commit's task."""
        return [git(self.folder, "log", "-1", f"--format={form}", one) for one in self.commits()]


class Cues:
    """Lets a script hold a reply until something has happened in the run."""

    def __init__(self):
        self.events = []
        self.run = None
        self._changed = threading.Condition()

    def __call__(self, event):
        with self._changed:
            self.events.append(event)
            self._changed.notify_all()

    def wait(self, kind, name=None, count=1):
        def matching():
            return [e for e in self.events if isinstance(e, kind) and name in (None, e.task)]

        with self._changed:
            assert self._changed.wait_for(lambda: len(matching()) >= count, WAIT_SECONDS), (
                kind,
                name,
            )
            return matching()[count - 1]

    def after(self, kind, name, answer, count=1):
        def reply(request):
            self.wait(kind, name, count)
            return answer(request) if callable(answer) else answer

        return reply


def run_scripted(folder, script, begin, *, cues=None, server=None, env=None, **settings):
    """`begin` takes the Project and returns its Run. `script` may be a table for `by_task`."""
    cues = cues or Cues()
    script = by_task(script) if isinstance(script, dict) else script
    with ModelServer(script, **(server or {})) as model:
        environ = {**os.environ, **model.env, **(env or {})}
        cues.run = begin(Project(folder, environ=environ, **settings))
        report = cues.run.wait(cues)
    return Ran(folder, report, model.requests, cues.run.stored.events())


def deploy(folder, script, goal="Improve the project.", **how):
    return run_scripted(folder, script, lambda project: project.deploy(goal), **how)


def resume(folder, script, **how):
    return run_scripted(folder, script, lambda project: project.resume(), **how)


def run_flow(folder, flow, script=None, inputs=None, **how):
    """`flow` is a flow file's data, or only its tasks."""
    path = folder.parent / "flow.yaml"
    path.write_text(json.dumps(flow if isinstance(flow, dict) else {"tasks": flow}))
    return run_scripted(folder, script or {}, lambda project: project.run(path, inputs), **how)


def retry(folder, script, *tasks, text=None, **how):
    return run_scripted(folder, script, lambda one: one.retry(None, tasks, text=text), **how)


def drop(folder, name, script=None, **how):
    return run_scripted(folder, script or {}, lambda project: project.drop(None, name), **how)


def rebase(folder, script=None, onto=None, **how):
    return run_scripted(folder, script or {}, lambda project: project.rebase(onto=onto), **how)


def follow_up(folder, script, goal="Go on.", **how):
    return run_scripted(folder, script, lambda project: project.deploy(goal, follows=""), **how)
