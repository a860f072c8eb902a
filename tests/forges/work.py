"""Short ways to a run, and to its pull request."""

import json
import os

from agentflow import Project
from tests.support.cli import agentflow
from tests.support.model_server import ModelServer, by_task, plan
from tests.support.runs import run_scripted, task, write

CHECK = "test ! -e broken"


def writes(answer="All is written.", **files):
    """A script with one task for each file, which is named after it."""
    turns = {name: [write(name, text), f"Wrote {name}."] for name, text in files.items()}
    return {None: [plan(*map(task, files)), answer], **turns}


def work(repo, script, goal="Write the files.", check=CHECK, **deploy):
    return run_scripted(repo, script, lambda project: project.deploy(goal, **deploy), check=check)


def publish(repo, run=None, script=None, **how):
    """Return the requests that the model got."""
    with ModelServer(by_task(script or {})) as model:
        Project(repo, environ={**os.environ, **model.env}).pull_request(run, **how)
    return model.requests


def opened(repo, forge, script=None, **how):
    work(repo, script or writes(a="a\n"), **how)
    publish(repo)
    return forge.pulls[-1]


def command(repo, script, *arguments, env=None, **server):
    """The ended process, with the model's `requests` and any JSON `report`."""
    with ModelServer(by_task(script) if isinstance(script, dict) else script, **server) as model:
        done = agentflow(repo, *arguments, env={**model.env, **(env or {})})
    done.requests = model.requests
    done.report = json.loads(done.stdout) if "--json" in arguments and done.stdout else None
    return done


def files(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if path.is_file()}
