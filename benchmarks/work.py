"""The project that is worked on, and what the scripted model does to it."""

from dataclasses import dataclass

from tests.support.model_server import call
from tests.support.runs import bash, edit, task, write

_MODULES = 20
_FUNCTIONS = 12


def _module(name):
    return "\n\n".join(
        f'def {name}_price_{n}(order):\n    """The price under rule {n}."""\n'
        f"    return sum(line.price for line in order) * {n}\n"
        for n in range(_FUNCTIONS)
    )


PROJECT = {
    "README.md": "# Shop\n",
    **{f"shop/part{n}.py": _module(f"part{n}") for n in range(_MODULES)},
}


@dataclass(frozen=True)
class ScriptedTask:
    task: dict
    replies: list
    files: dict  # What the run's branch must hold for it.


def one_file(name):
    """Two calls: it writes a file, and says so."""
    path, text = f"shop/{name}.py", _module(name)
    return ScriptedTask(
        task(name, f"Add {path}.", files=[path]), [write(path, text), "Done."], {path: text}
    )


def coding(name, calls, *, needs=(), command=None):
    """It reads, greps and writes, then edits and reads in turn. The last call is its summary."""
    path, text = f"shop/{name}.py", _module(name) + "\n\nVERSION = 0\n"
    steps = [_read(0), call("grep", pattern="part3_price_[12]"), write(path, text)]
    steps = steps[-(calls - 1) :]
    version = 0
    while len(steps) < calls - 1:
        if len(steps) % 2:
            old, new = f"VERSION = {version}\n", f"VERSION = {version + 1}\n"
            steps.append(edit(path, old, new))
            text, version = text.replace(old, new), version + 1
        else:
            steps.append(_read(version))
    if command:
        steps[-1] = bash(command.format(path=path))
    described = task(name, f"Add {path}.", files=[path], needs=list(needs))
    return ScriptedTask(described, [*steps, "Done."], {path: text})


def browsing(name, replies, reads):
    """Each reply asks for many short reads at once, which makes many events for few calls."""
    job = one_file(name)
    looks = [
        [_read(n, offset=1 + n // _MODULES, limit=1 + reply) for n in range(reads)]
        for reply in range(replies)
    ]
    return ScriptedTask(job.task, [*looks, *job.replies], job.files)


def team(count, job, *arguments, **options):
    return [job(f"t{number}", *arguments, **options) for number in range(count)]


def _read(number, **part):
    return call("read", path=f"shop/part{number % _MODULES}.py", **part)
