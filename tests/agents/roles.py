"""Roles that the scripted ACP agent plays."""

from contextlib import suppress
from pathlib import Path

import psutil

from agentflow.process import interpreter
from tests.support.model_server import call
from tests.support.runs import run_flow, task

PROGRAM = [str(interpreter()), "-IS", str(Path(__file__).with_name("scripted_acp.py"))]


def scripted(*options, access=None, **fields):
    access = {**(access or {}), "env": ["AGENTFLOW_BASE_URL", *(access or {}).get("env", ())]}
    return {"acp": [*PROGRAM, *options], "access": access, **fields}


def run_one(repo, turns, role=None, fields=None, **how):
    """One task, `a`, for that role."""
    script = {"a": turns} if isinstance(turns, list) else turns
    tasks = [task("a", agent="own", **(fields or {}))]
    return run_flow(repo, tasks, script, agents={"own": role or scripted()}, **how)


def own_write(path, content="x", **more):
    return call("own_write", path=path, content=content, **more)


def python(code):
    """The program itself evaluates it."""
    return call("python", code=code)


def results(request):
    return [message["content"] for message in request.messages if message["role"] == "tool"]


def sessions(requests):
    return {request.body["session"] for request in requests}


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def programs_left(naming=PROGRAM[-1]):
    """Our descendants that have this in their command line."""
    lines = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            lines.append(" ".join(process.cmdline()))
    return [line for line in lines if str(naming) in line]
