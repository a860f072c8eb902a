"""Runs as any Python starts in a worktree, so that an editable install imports the worktree's code.

It has to run on the oldest Python 3 that a project may use.
"""

# Importing pathlib would slow the start of every Python.
# ruff: noqa: PTH110, PTH112, PTH119, PTH120, PTH123
import os
import sys

CHECKOUT = os.environ.get("AGENTFLOW_CHECKOUT", "")
WORKTREE = os.environ.get("AGENTFLOW_WORKTREE", "")


def inside(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder + os.sep)


def moved(path: str) -> str:
    # An environment may itself live in the checkout, and the worktree has no copy of that.
    if "site-packages" in path or inside(path, sys.base_prefix + "/lib"):
        return path
    for spelling in (os.path.normpath(path), os.path.realpath(path)):
        if inside(spelling, CHECKOUT):
            return WORKTREE + spelling[len(CHECKOUT) :]
    return path


def redirect_imports() -> None:
    sys.path[:] = [moved(path) for path in sys.path]
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):  # The finders that setuptools writes.
            mapping = getattr(module, "MAPPING", {})
            mapping.update({package: moved(path) for package, path in mapping.items()})
            for paths in getattr(module, "NAMESPACES", {}).values():
                paths[:] = [moved(path) for path in paths]
        elif name == "editables.redirector":  # Hatch's and PDM's.
            mapping = module.RedirectingFinder._redirections
            mapping.update({package: moved(path) for package, path in mapping.items()})


def add_source_folder() -> None:
    """A `src` layout that needs no setup is never installed, and a worker runs its tests too."""
    source = WORKTREE + "/src"
    manifests = [WORKTREE + name for name in ("/pyproject.toml", "/setup.py", "/setup.cfg")]
    is_package = os.path.exists(source + "/__init__.py")
    if os.path.isdir(source) and not is_package and any(map(os.path.exists, manifests)):
        sys.path.append(source)


def guard_pip() -> None:
    """With no sandbox, nothing else keeps `pip install -e .` from repointing the user's Python."""
    words = getattr(sys, "orig_argv", getattr(sys, "argv", []))
    is_pip = any(os.path.basename(word).rstrip("0123456789.") == "pip" for word in words[:3])
    elsewhere = any(word.startswith(("--target", "--prefix", "--python", "-t")) for word in words)
    if not is_pip or elsewhere or not {"install", "uninstall"} & set(words):
        return
    users_path = map(os.path.realpath, os.environ["AGENTFLOW_USERS_PATH"].split(":"))
    if sys.prefix == sys.base_prefix or os.path.realpath(sys.prefix + "/bin") in users_path:
        sys.stderr.write(sys.prefix + " is the user's. Install into the worktree's own .venv.\n")
        os._exit(1)


def load_reporter() -> None:
    """It is given no file name, so that coverage.py does not count it as the project's code."""
    module = sys.modules["agentflow_reporter"] = type(sys)("agentflow_reporter")
    with open(os.path.dirname(__file__) + "/agentflow_reporter.py", "rb") as source:
        exec(compile(source.read(), "<agentflow_reporter>", "exec"), vars(module))
    sys.meta_path.insert(0, module)


def run_the_shadowed_module() -> None:
    """A distribution or a project may have a sitecustomize too."""
    here = os.path.dirname(__file__)
    sys.path[:] = [path for path in sys.path if path != here]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError:
        sys.modules[__name__] = ours


if __name__ == "sitecustomize":
    if CHECKOUT and WORKTREE:
        redirect_imports()
        add_source_folder()
    if "AGENTFLOW_USERS_PATH" in os.environ:
        guard_pip()
    if "AGENTFLOW_STARTUP" in os.environ:
        load_reporter()
    run_the_shadowed_module()
