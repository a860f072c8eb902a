"""The command that installs a Python project into `.venv`. Its functions are in `setup.sh`."""

import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from posixpath import dirname, normpath

from agentflow.ecosystems.files import ProjectFiles
from agentflow.ecosystems.packages import InstallRequest
from agentflow.ecosystems.python import managers
from agentflow.ecosystems.python.detect import is_package, runs_linters
from agentflow.ecosystems.python.requirements import (
    PACKAGING,
    Requirements,
    for_development,
    for_running,
    for_tests,
    is_workspace_member,
    requirement_files,
)
from agentflow.ecosystems.python.toolchain import SETUP_FUNCTIONS

PLAIN_INSTALL = (
    r"(\S*python[\d.]* +-m +|uv +)?venv .*|uv +venv|(\.|source) +\S*activate"
    r"|(\S*python[\d.]* +-m +|uv +)?\S*pip3? +install( +(-[er] *\S+|-\S+|['\"]?\w[^/\s]*))*"
    r"|(uv|pdm|pipenv) +sync( +(?!--no-editable)\S+)*|(poetry|pdm|pipenv) +install( +\S+)*"
)
_READ_FUNCTIONS = f". {shlex.quote(str(SETUP_FUNCTIONS))}"
_ANY_PYTEST = re.compile(r"pytest\s*(>=?\s*[\d.]+)?")
# A way of starting Python or pytest that is not a path, and not an argument's name.
_RUNNER = re.compile(r"(?<![\w./$-])(?:(python3?)( -m pytest)?|pytest|\.venv/bin/\w+)(?![\w./=-])")
_MANAGER = rf"(?<![\w./-])({'|'.join(managers.LOCK_FILES)})"
_HAS_PYTEST = "import importlib.util as u; raise SystemExit(not u.find_spec('pytest'))"
_COPIED_FOLDER = re.compile(
    r"^\.\.?(/|\[|\s*$)|[\"@ ]file:\S|\{(?![^}]*(editable|develop))[^}]*\bpath *=", re.M
)
_FOLDER = re.compile(
    r"""(?:^(?:-e|--editable)?[ =]*|file:(?:///\$\{PROJECT_ROOT\}/)?|\{root:uri\}/)(\.\.?/[^\s"'#[;]*)"""
    r"""|(?:^|[{,]) *path *= *["']([^"'/][^"']*)""",
    re.M,
)


def builds_source(project: ProjectFiles) -> bool:
    packaging = project.text("pyproject.toml", "setup.py")
    return bool(re.search(r"ext[-_]modules|maturin|scikit.build", packaging))


def copies_source(project: ProjectFiles) -> bool:
    return bool(_COPIED_FOLDER.search(_declarations(project)))


def local_dependencies(project: ProjectFiles) -> list[str]:
    paths = {normpath("".join(groups)) for groups in _FOLDER.findall(_declarations(project))}
    projects = {dirname(path) for path in project.named(*PACKAGING)}
    return sorted(path for path in paths if path.startswith("..") or path in projects)


def _declarations(project: ProjectFiles) -> str:
    return project.text("pyproject.toml", "Pipfile", *requirement_files(project))


def has_member(project: ProjectFiles, folder: str) -> bool:
    is_module = f"{folder}/__init__.py" in project.files  # Its `setup.py` is no manifest.
    return is_module or is_workspace_member(project, folder)


def probes(command: str) -> set[str]:
    runners = (match[0] for match in _RUNNER.finditer(command))
    found = {
        f'{runner.split()[0]} -c "{_HAS_PYTEST}"' if " " in runner else f"command -v {runner}"
        for runner in runners
    }
    tools = re.findall(rf"{_MANAGER} +run\b", command)
    return found | {f"[ -d .venv ] && {tool} --version" for tool in tools}


def with_environment(setup: str, request: InstallRequest) -> str:
    """Without an environment in the worktree, an installer would write to one of the user's."""
    tools = sorted(set(re.findall(rf"{_MANAGER} +(?:install|sync|pip|venv|run)\b", setup)))
    missing = [one for one in tools if not shutil.which(one, path=request.search_path)]
    steps = [managers.need_tool(one, request.project) for one in missing]
    if re.search(r"\b(pip3?|poetry|pdm|pipenv) (install|sync)\b", setup) and "venv" not in setup:
        steps.append(f"{{ [ -d .venv ] || {{ {_new_venv(request.project)} && add_pip; }}; }}")
        steps.append('export VIRTUAL_ENV="$PWD/.venv"')
    return f"{' && '.join([_READ_FUNCTIONS, *steps])}\n{setup}" if steps else setup


def install_if_needed(request: InstallRequest) -> str | None:
    project = request.project
    manager, wanted = managers.manager_of(project), for_tests(project)
    tools = for_development(project) if request.forced or runs_linters(project) else []
    lines = (line for one in [*for_running(project), *wanted, *tools] for line in one.lines)
    needed = manager or is_package(project) or not all(map(_ANY_PYTEST.fullmatch, lines))
    if not (needed or request.probe_failed):
        return None
    probed = " ".join(request.probes)
    names = {*re.findall(rf"{_MANAGER} --version", probed), *filter(None, [manager])}
    steps = [_READ_FUNCTIONS, *(managers.need_tool(name, project) for name in sorted(names))]
    if manager and not (request.manifest_changed and managers.LOCK_FILES[manager] in project.files):
        steps.append(f"keep_lock {managers.LOCK_FILES[manager]}")
    if not needed:
        steps += [_new_venv(project), *(["pip_install pytest"] if "pytest" in probed else [])]
    elif tools := [one for one in tools if one not in wanted]:
        whole, narrow = (_install_packages(request, manager, wanted, more) for more in (tools, []))
        steps.append(f"{{ {whole} || {{ {narrow} && say_tools_failed; }}; }}")
    else:
        steps.append(_install_packages(request, manager, wanted, []))
    # Half an environment would hide the machine's own, which may be enough.
    return f"({' && '.join(steps)} || ! rm -rf .venv)"


def _install_packages(
    request: InstallRequest,
    manager: str | None,
    wanted: list[Requirements],
    tools: list[Requirements],
) -> str:
    """Install the tools, the tests' packages, and last the project, so that its versions win."""
    project = request.project
    steps, package = [_new_venv(project)], is_package(project)
    if manager:
        own = [one for one in wanted + tools if managers.can_install(manager, project, one)]
        steps.append(managers.sync(manager, project, own, relock=request.manifest_changed))
        # Any other list is likely an export of the lock file, or older than it.
        if any(one.has_pytest for one in own) or "pytest" in project.text("Pipfile"):
            wanted = []
        wanted = [one for one in wanted if one not in own]
        tools = [] if set(tools) & set(own) else tools
        package = package and manager == "pipenv"
    else:
        steps.append("add_pip")
        wanted = [*for_running(project), *wanted]
    extras = sorted({one.name for one in wanted + tools if one.kind == "extra"} - {""})
    last = [one for one in wanted if one.kind != "file" and not (package and one.kind == "extra")]
    itself = ["-e", f".[{','.join(extras)}]" if extras else "."] if package else []
    earlier = [[one] for one in tools if not (package and one.kind == "extra")]
    earlier.append([one for one in wanted if one.kind == "file"])
    steps += [f"pip_install {shlex.join(_arguments(each))}" for each in earlier if each]
    is_old = package and "build-system" not in project.document("pyproject.toml")
    arguments = [*itself, *(one for one in _arguments(last) if one != "pytest"), "pytest"]
    steps.append(shlex.join(["pip_install_old" if is_old else "pip_install", *arguments]))
    return " && ".join(steps)


def _arguments(lists: Sequence[Requirements]) -> Iterator[str]:
    for one in dict.fromkeys(lists):
        for line in [f"-r {one.name}"] if one.kind == "file" else one.lines:
            option = re.fullmatch(r"(-\w|--[\w-]+)[ =]*(.*)", line)
            yield from filter(None, option.groups()) if option else [line]


def _new_venv(project: ProjectFiles) -> str:
    """The call of `new_venv`, with the Python versions that the project allows and pins."""
    pins = re.findall(r"(?m)^python(?:_full)?_version.*", project.text("Pipfile"))
    pins = [re.sub("#.*", "", project.text(".python-version")), *pins]
    pinned = re.search(r"(?<![\d.])3\.\d+", " ".join(pins))
    allowed = _allowed_versions(project) or ["3.0", "3.99"]
    words = [allowed[0], allowed[-1], *([pinned[0]] if pinned else [])]
    return " ".join(["new_venv", *words]).removesuffix(" 3.0 3.99")


def _allowed_versions(project: ProjectFiles) -> list[str]:
    stated = re.search(
        r"""\b(?:requires-python|python_requires|(?m:^)python) *= *["']?([<>=~^!\d][^"'\r\n#]*)""",
        project.text(*PACKAGING),
    )
    choices = [
        re.findall(r"([<>=!~^]*) *3\.(\d+)(\.[1-9]|\.0|)", one)
        for one in (stated[1].split("||") if stated else [])
    ]
    fits = (m for m in range(100) if any(all(_fits(m, *one) for one in each) for each in choices))
    return [f"3.{minor}" for minor in fits]


def _fits(minor: int, operator: str, bound: str, patch: str) -> bool:
    """Whether some Python of this minor version meets a clause, in pip's or Poetry's spelling."""
    difference = minor - int(bound)
    if operator in (">=", ">", "^") or (operator == "~=" and not patch):
        return difference >= 0
    if operator == "!=":
        return difference != 0 or bool(patch)
    if operator in ("<", "<="):
        return difference < 0 or (difference == 0 and (operator == "<=" or patch > ".0"))
    return difference == 0
