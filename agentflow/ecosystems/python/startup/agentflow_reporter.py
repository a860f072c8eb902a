"""Has unittest and pytest report their tests one by one, however a check starts them.

The module is both an import hook and a pytest plugin (PYTEST_DONT_REWRITE). While tests run, it
hides the check's variables from them and from the programs that they start. It has to run on the
oldest Python 3 that a project may use.
"""

# Importing pathlib or typing would slow the start of every Python.
# ruff: noqa: PTH119, PTH122, PTH123
import atexit
import os
import sys
from importlib.machinery import PathFinder, SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

OWN_VARIABLES = {
    "AGENTFLOW_" + name: os.environ.get("AGENTFLOW_" + name, "")
    for name in ("STARTUP", "PYTEST_OPTIONS", "PYTEST_REPORT", "UNITTEST_REPORT")
}
STARTUP, PYTEST_OPTIONS, PYTEST_REPORT, UNITTEST_REPORT = OWN_VARIABLES.values()
STATUSES = {
    "addSuccess": "passed",
    "addFailure": "failed",
    "addError": "failed",
    "addUnexpectedSuccess": "failed",
    "addSubTest": "failed",
    "addSkip": "skipped",
    "addExpectedFailure": "skipped",
}
running: "list[Any]" = []  # The pytest session or unittest result whose test is running.
hidden: "dict[str, str]" = {}
lines: "list[str]" = []


def find_spec(name: str, path: "Any" = None, target: "Any" = None) -> "Any":
    then = WAITING.pop(name, None)
    spec: Any = then and PathFinder.find_spec(name, path)
    if then and spec and isinstance(spec.loader, SourceFileLoader):
        loader: Any = spec.loader

        def execute(module: "Any") -> None:
            del loader.exec_module
            loader.exec_module(module)
            then(module)

        loader.exec_module = execute
    return spec


def hide_variables(owner: "Any") -> None:
    running.append(owner)
    shown = dict.fromkeys(OWN_VARIABLES, "")
    shown["PYTEST_ADDOPTS"] = os.getenv("PYTEST_ADDOPTS", "").replace(PYTEST_OPTIONS, "").strip()
    shown["PYTEST_PLUGINS"] = without("PYTEST_PLUGINS", ",", __name__)
    folders = os.getenv("PATH", "").split(":")
    shown["PATH"] = ":".join(one for one in folders if not one.endswith("/agentflow-launchers"))
    # sitecustomize.py has work to do only in the user's environment, or with no sandbox.
    in_worktree = sys.prefix.startswith(os.getenv("AGENTFLOW_WORKTREE", ""))
    if in_worktree and "AGENTFLOW_USERS_PATH" not in os.environ:
        shown["PYTHONPATH"] = without("PYTHONPATH", ":", STARTUP)
    hidden.clear()
    hidden.update({name: os.environ.pop(name) for name in shown if name in os.environ})
    os.environ.update({name: value for name, value in shown.items() if value})


def without(variable: str, separator: str, part: str) -> str:
    return separator.join(one for one in os.getenv(variable, "").split(separator) if one != part)


def restore_variables() -> None:
    running.clear()
    os.environ.update(hidden)


def join_pytest(module: "Any") -> None:
    if not running:
        others = without("PYTEST_PLUGINS", ",", __name__)
        os.environ["PYTEST_PLUGINS"] = (others + "," + __name__).lstrip(",")


def pytest_load_initial_conftests(args: "list[str]") -> None:
    """Our option would fail under `-p no:junitxml`, and compete with the project's own."""
    args[:] = [one for one in args if one != "--junitxml=" + PYTEST_REPORT]


def own_file(report: str) -> str:
    """A check may start several runners, even at once."""
    return report + "." + os.urandom(8).hex()


def pytest_configure(config: "Any") -> None:
    if PYTEST_REPORT and not hasattr(config, "workerinput"):
        from _pytest.junitxml import LogXML

        config.pluginmanager.register(LogXML(own_file(PYTEST_REPORT), None))


def pytest_collection(session: "Any") -> None:
    hide_variables(session)
    session.config.add_cleanup(restore_variables)


def watch_unittest(module: "Any") -> None:
    for method in ("startTestRun", "startTest", "stopTest", *STATUSES):
        watch(module.TestResult, method)
    atexit.register(write_results)


def watch(owner: "Any", method: str) -> None:
    original = getattr(owner, method)

    def watched(result: "Any", *args: "Any", **options: "Any") -> "Any":
        # A test may run tests of its own, whose results are not the check's.
        if not running or running[0] is result:
            record(result, method, [*args, *options.values()])
        return original(result, *args, **options)

    setattr(owner, method, watched)


def record(result: "Any", method: str, args: "list[Any]") -> None:
    if method == "startTestRun":
        lines.append("\n")
    elif method == "startTest":
        if not running:
            hide_variables(result)
    elif method == "stopTest":
        restore_variables()
    elif method != "addSubTest" or args[2]:
        test = args[0].test_case if type(args[0]).__name__ == "_SubTest" else args[0]
        script = os.path.basename(getattr(sys.modules["__main__"], "__file__", ""))
        name = test.id().replace("__main__", os.path.splitext(script)[0], 1)
        lines.append(STATUSES[method] + " " + " ".join(name.split()) + "\n")


def write_results() -> None:
    """A run that crashes writes none, so that the tests after the crash do not seem removed."""
    if UNITTEST_REPORT and lines:
        with open(own_file(UNITTEST_REPORT), "wb") as report:
            report.write("".join(lines).encode(errors="replace"))


WAITING = {"unittest.result": watch_unittest, "_pytest.config": join_pytest}
