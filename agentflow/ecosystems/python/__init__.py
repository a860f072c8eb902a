"""Python, with pytest, unittest and Django, and with pip, uv, Poetry, PDM and Pipenv."""

import re
import sys

from agentflow.ecosystems.base import Ecosystem, Packages, Syntax
from agentflow.ecosystems.generated import DEPENDENCIES, Trait
from agentflow.ecosystems.modules import Modules, module_or_folder
from agentflow.ecosystems.python import environments, indexes, install
from agentflow.ecosystems.python.doctests import GRAMMAR
from agentflow.ecosystems.python.managers import LOCK_FILES
from agentflow.ecosystems.python.requirements import MANIFESTS, requirement_files
from agentflow.ecosystems.python.runners import RUNNER_SETTINGS, TESTS
from agentflow.ecosystems.python.toolchain import TOOLCHAIN


def _read_imports(text: str) -> list[str]:
    text = re.sub(r"#.*|\s+as\s+\w+", "", text)
    found = re.match(r"(?s)(?:from\s*(\.*)([\w.]*)\s+)?import\b(.*)", text)
    if not found:
        return []
    dots, package, names = found.groups("")
    start = ["."] + [".."] * (len(dots) - 1) if dots else []
    return [
        "/".join([*start, *filter(None, f"{package}.{name}".split("."))])
        for name in re.findall(r"[\w.]+|\*", names)
        if dots or (package or name).partition(".")[0] not in sys.stdlib_module_names
    ]


def _find_import(modules: Modules, importer: str, name: str) -> str | None:
    # `import json` does not mean some package's json.py.
    return modules.find(importer, name, 1, lambda top: f"{top}/__init__.py" not in modules.files)


ECOSYSTEM = Ecosystem(
    name="python",
    suffixes=[".py"],
    generated={
        ".venv": DEPENDENCIES,
        "venv": Trait.UNTESTED,
        "site-packages": Trait.UNSEARCHED | Trait.UNTESTED,
        ".tox .nox": Trait.UNSEARCHED | Trait.CACHE | Trait.INSTALLED,
        ".eggs .pdm-python .pdm-build": Trait.CACHE | Trait.INSTALLED,
        "*.egg-info": Trait.CACHE | Trait.INSTALLED | Trait.BYPRODUCT,
        "__pycache__": Trait.UNSEARCHED | Trait.CACHE | Trait.BYPRODUCT,
        ".mypy_cache .ruff_cache": Trait.UNSEARCHED | Trait.CACHE | Trait.REUSED,
        # It is not reused, since it holds the last failures and the tests' own data.
        ".pytest_cache": Trait.UNSEARCHED | Trait.CACHE,
        "*.py[co] .hypothesis .coverage .coverage.*": Trait.CACHE,
        "htmlcov */build/bdist.* */build/lib.*-* */build/temp.*-*": Trait.OUTPUT,
        "*.whl coverage.xml": Trait.LIKELY_OUTPUT,
    },
    markers={
        "pyvenv.cfg": DEPENDENCIES | Trait.ENVIRONMENT,
        "conda-meta": Trait.ENVIRONMENT,
        "RECORD": Trait.PACKAGE,
    },
    output_folders={"dist": {"pyproject.toml": "", "setup.py": ""}},
    is_output_folder=lambda path: path.match("build/lib") and any(path.parent.glob("bdist.*")),
    tests=TESTS,
    runner=RUNNER_SETTINGS,
    packages=Packages(
        manifests=[*MANIFESTS, "*requirements*.txt", *LOCK_FILES.values()],
        lock_files=list(LOCK_FILES.values()),
        project_files=[*MANIFESTS, "manage.py"],
        has_member=install.has_member,
        local_dependencies=install.local_dependencies,
        other_manifests=lambda project: [
            *requirement_files(project),
            *(name for name in (*environments.FILES, ".python-version") if name in project.files),
        ],
        install=install.install_if_needed,
        probes=install.probes,
        adapt_setup=install.with_environment,
        plain_install=install.PLAIN_INSTALL,
        rewritten_paths=["**/*.egg-info/**"],
        installs_in_worktree=True,
        builds_source=install.builds_source,
        copies_source=install.copies_source,
        rebuild_triggers=["pyproject.toml", "setup.py"],  # For uv.
        index_files=["uv.toml", "pip.conf", "pdm.toml"],
        index_manifests=["pyproject.toml"],
        index_urls=indexes.index_urls,
        sample_downloads=indexes.sample_downloads,
        declared_downloads=indexes.declared_downloads,
        no_retries={"PIP_RETRIES": "0", "UV_HTTP_RETRIES": "0", "PIP_REQUIRE_VIRTUALENV": "0"},
    ),
    toolchain=TOOLCHAIN,
    syntax=Syntax(
        grammars={".py": GRAMMAR, ".pyi": GRAMMAR},
        import_nodes=["import_statement", "import_from_statement"],
        read_imports=_read_imports,
        module_name=lambda path: module_or_folder(path, "__init__"),
        find_import=_find_import,
        harmless_statement=r"import \w+(\.\w+)+",
    ),
)
