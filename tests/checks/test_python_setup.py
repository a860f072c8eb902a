"""What a Python project's setup installs, with the real installers."""

import os
import re
import sys
from pathlib import Path

import pytest

from agentflow.core.network import HostFilter
from agentflow.ecosystems.files import ProjectFiles, scan
from agentflow.ecosystems.packages import InstallRequest
from agentflow.ecosystems.python import install
from tests.sandbox.hosts import Host, publish
from tests.support import needs
from tests.support.repos import write_program

TEST = {"test_shop.py": "import shop\ndef test_shop(): pass\n"}
BUILD = '[build-system]\nrequires = ["flit_core"]\nbuild-backend = "flit_core.buildapi"\n'
SHOP = '[project]\nname = "shop"\nversion = "1"\ndescription = ""\n'
GROUPS = """
[project]
name = "my_shop"
[project.optional-dependencies]
ci = ["pytest-cov", "My-Shop[yaml]"]
yaml = ["pyyaml", "my-shop[ci]"]
docs = ["sphinx"]
[dependency-groups]
test = [{include-group = "base"}]
base = ["six"]
"""
TOX = """\
[tox]
envlist = lint, py3{9,10,11,12,13,14,15}-web{4,5}
[base]
deps = six  # A comment.
[latest]
deps =
    web==99
    other==99
[testenv]
deps =
    {[base]deps}
    latest: {[latest]deps}
    -r{toxinidir}/ci/pins.txt
    web4: web<5
    web5: web>=5
    py27,pypy: mock
extras = yaml
commands = pytest
[testenv:lint]
deps = flake8
"""
EXTRAS = f'{BUILD}{SHOP}[project.optional-dependencies]\nyaml = ["pyyaml"]\ndocs = ["sphinx"]\n'
HATCH = '[tool.hatch.envs.default]\ndependencies = ["pytest-mock"]\nfeatures = ["yaml"]\n'


def files_of(files, start="", ending="\n"):
    saved = {path: (start + text.replace("\n", ending)).encode() for path, text in files.items()}
    return ProjectFiles(saved, saved.get)


@pytest.mark.parametrize("saved_as", [(), ("\ufeff", "\r\n")])
@pytest.mark.parametrize(
    ("files", "installs"),
    [
        ({"pyproject.toml": GROUPS}, ["six pytest-cov pyyaml pytest"]),
        (
            {"setup.py": "setup(extras_require={'tests': ['six']}, tests_require=['a'])"},
            ["-e '.[tests]' a pytest"],
        ),
        (
            {"requirements/dev.txt": "six", "requirements-docs.txt": "sphinx"},
            ["-r requirements/dev.txt", "pytest"],
        ),
        (
            {"requirements/dev.txt": "-r tests.txt\nshop==0", "requirements/tests.txt": "pytest<9"},
            ["-r requirements/tests.txt", "pytest"],
        ),
        (
            {"requirements.txt": "pytest", "dev_requirements.txt": "pytest-mock"},
            ["-r requirements.txt -r dev_requirements.txt", "pytest"],
        ),
        (
            {"tox.ini": TOX, "ci/pins.txt": "idna", "pyproject.toml": EXTRAS},
            ["-r ci/pins.txt", "-e '.[yaml]' six 'web<5' pytest"],
        ),
        (
            {
                "requirements/tests.txt": "pytest",
                "requirements/dev.txt": "trio>=0.2\nsphinx\nshop==0",
                "src/shop/__init__.py": "",
                "tests/test_a.py": "import shop\ntry:\n    import trio\nexcept ImportError: pass",
            },
            ["-r requirements/tests.txt", "'trio>=0.2' pytest"],
        ),
        (
            {
                "tox.ini": f"[testenv:py3{sys.version_info.minor}-extra]\ndeps =\n  idna\n  twine",
                "test_a.py": "def test_a():\n    import idna",
                "requirements.txt": "six",
            },
            ["-r requirements.txt", "idna pytest"],
        ),
        ({"requirements/prod.txt": "six"}, ["-r requirements/prod.txt", "pytest"]),
        ({"pyproject.toml": EXTRAS + HATCH}, ["-e '.[yaml]' pytest-mock pytest"]),
        (
            {"pyproject.toml": EXTRAS, ".github/workflows/ci.yml": "run: uv sync --all-extras"},
            ["-e '.[yaml]' pytest"],
        ),
    ],
)
def test_what_the_tests_need_is_installed_and_no_more(files, installs, saved_as):
    command = install.install_if_needed(InstallRequest(files_of(files, *saved_as)))

    assert re.findall(r"pip_install\w* (.*?) (?:&&|\|\|)", command) == installs


@pytest.mark.parametrize(
    ("files", "versions"),
    [
        ({"pyproject.toml": 'requires-python = ">=3.9, <3.13"'}, "3.9 3.12"),
        ({"pyproject.toml": 'requires-python = "~=3.12.1"'}, "3.12 3.12"),
        ({"pyproject.toml": 'python = "^3.10"', ".python-version": "3.12.4\n"}, "3.10 3.99 3.12"),
        ({"setup.cfg": "python_requires = >=2.7, !=3.0.*, <3.8.2"}, "3.1 3.8"),
    ],
)
def test_the_projects_python_versions_are_asked_for(files, versions):
    request = InstallRequest(files_of(files), probe_failed=True)

    assert f"new_venv {versions} |" in install.install_if_needed(request)


def test_a_workspace_and_its_neighbours_are_known():
    settings = '[tool.uv.workspace]\nmembers = ["libs/*"]\nexclude = ["libs/old"]\n'
    settings += '[tool.uv.sources]\nkit = {path = "../kit"}\n[tool.a]\nb = [{path = "tests"}]\n'
    project = files_of({"pyproject.toml": settings, "requirements.txt": "-e ../a[b]\n-r ../c.txt"})

    assert [install.has_member(project, f"libs/{name}") for name in ("new", "old")] == [True, False]
    assert install.local_dependencies(project) == ["../a", "../kit"]


async def anywhere(_):
    return "any"


async def run(made, command):
    done = await made.shell.run(command, timeout=400, network=HostFilter(others=anywhere))
    assert done.ok, done.output
    return done.output


async def set_up(made, **request):
    return await run(made, install.install_if_needed(InstallRequest(scan(made.folder), **request)))


async def versions(made):
    script = "import importlib.metadata as m; [print(d.name, d.version) for d in m.distributions()]"
    return dict(map(str.split, (await run(made, f"python -c '{script}'")).splitlines()))


def path_with(folder, python):
    """The system's tools and this Python, but no uv."""
    folder.mkdir()
    (folder / "python3").symlink_to(Path(python).resolve())
    return {"PATH": f"{folder}:{os.defpath}"}


def pyproject(*packages):
    return {"pyproject.toml": f'{SHOP}requires-python = ">=3.10"\ndependencies = {[*packages]}\n'}


def table_of(*packages):
    pins = (re.fullmatch(r"(\w+)(.*)", one).groups() for one in packages)
    return "".join(f'{name} = "{version or "*"}"\n' for name, version in pins)


def old_poetry(*packages):
    about = '[tool.poetry]\nname = "app"\nversion = "1"\ndescription = ""\nauthors = []\n'
    needed = f'[tool.poetry.dependencies]\npython = "^3.10"\n{table_of(*packages)}'
    return {"pyproject.toml": about + needed}


def pipfile(*packages):
    return {"Pipfile": f"[packages]\n{table_of(*packages)}"}


@pytest.mark.slow
class TestRealInstalls:
    @pytest.mark.parametrize(
        ("tool", "lock", "manifest", "seed"),
        [
            ("uv", "uv.lock", pyproject, 'version = 1\nrequires-python = ">=3.10"\n'),
            ("poetry", "poetry.lock", old_poetry, "package = []\n[metadata]\nlock-version = '2.0'"),
            ("pdm", "pdm.lock", pyproject, ""),
            ("pipenv", "Pipfile.lock", pipfile, None),
        ],
        ids=["uv", "poetry", "pdm", "pipenv"],
    )
    async def test_a_lock_file_is_followed_and_changes_only_with_its_manifest(
        self, project, tool, lock, manifest, seed
    ):
        needs.program("uv")
        made = project({**manifest("six==1.15.0"), "shop.py": "import six, idna", **TEST})
        if seed is None:
            await set_up(made, manifest_changed=True)
            assert not (made.folder / lock).exists()
            await run(made, f"{tool} lock")
        else:
            made.write({lock: seed})
            await set_up(made, manifest_changed=True)
        made.write(manifest("six", "idna"))
        stale = (made.folder / lock).read_bytes()

        await set_up(made)
        assert (made.folder / lock).read_bytes() == stale
        assert (await versions(made))["six"] == "1.15.0"

        await set_up(made, manifest_changed=True)
        assert "idna" in (made.folder / lock).read_text()
        assert (await versions(made))["six"] == "1.15.0"
        result = await made.check(f"{tool} run python -m pytest")
        assert result.passed and result.tests, result.output

    async def test_a_pipfile_lock_that_no_longer_installs_is_passed_over(self, project):
        made = project({**pipfile("six"), "shop.py": "import six", **TEST})
        await set_up(made)
        await run(made, "pipenv lock")
        lock = made.folder / "Pipfile.lock"
        gone = re.sub(r'"version": "==[^"]+"', '"version": "==0.0.404"', lock.read_text())
        made.write({"Pipfile.lock": gone})
        await run(made, "rm -rf .venv")

        await set_up(made)
        assert "six" in await versions(made)
        assert "0.0.404" in lock.read_text()

    async def test_coverage_does_not_measure_our_reporter(self, project):
        made = project({"requirements.txt": "pytest\ncoverage\n", "shop.py": "A = 1\n", **TEST})
        await set_up(made)
        result = await made.check("coverage run -m pytest && coverage report --fail-under=100")
        assert result.passed and result.tests, result.output

    async def test_a_missing_uv_is_fetched_and_adds_no_lock_file(self, project, tmp_path):
        settings = f'{SHOP}[tool.uv]\ndev-dependencies = ["pytest", "six"]\n'
        files = {"pyproject.toml": settings, "shop.py": "import six", **TEST}
        made = project(files, path_with(tmp_path / "bin", sys.executable))

        setup = await made.setup.ensure(check="uv run pytest")

        assert setup.ok, setup.output
        assert (await made.check("uv run python -m pytest")).passed
        assert not (made.folder / "uv.lock").exists()

    async def test_a_workspace_gets_the_lists_of_its_members(self, project):
        lists = '[project.optional-dependencies]\nurls = ["idna"]\ndocs = ["mccabe"]\n'
        lists += '[dependency-groups]\ntest = ["pytest", "six"]\n'
        files = {
            "pyproject.toml": '[tool.uv.workspace]\nmembers = ["libs/*"]\n',
            "libs/shop/pyproject.toml": SHOP + lists,
            ".github/workflows/python.yaml": "run: uv sync --all-packages --all-extras",
        }
        made = project(files)

        await set_up(made)

        assert {"idna", "six", "mccabe"} & set(await versions(made)) == {"idna", "six"}

    async def test_uv_is_fetched_at_the_version_that_the_project_requires(self, project):
        needs.program("uv")
        made = project({"pyproject.toml": f'{SHOP}[tool.uv]\nrequired-version = "0.8.22"\n'})

        await set_up(made)

        assert "0.8.22" in await run(made, "uv --version")

    async def test_the_checkout_wins_over_a_pinned_copy_and_has_metadata(self, project):
        test = "import importlib.metadata as m, os\ndef test_it():\n"
        test += "    assert m.version('six') == '99' and 'PYTHONPATH' not in os.environ\n"
        settings = BUILD + SHOP.replace("shop", "six").replace('"1"', '"99"')
        files = {"pyproject.toml": settings, "src/six.py": "", "test_a.py": test}
        made = project({**files, "requirements/tests.txt": "six==1.15.0"})

        await set_up(made)

        result = await made.check()
        assert result.passed, result.output

    @pytest.mark.parametrize("tools", ["requirements-lint.txt", "tests/requirements-linting.txt"])
    async def test_development_tools_come_on_request_and_spoil_nothing(self, project, tools):
        made = project({"requirements-test.txt": "pytest\nsix", tools: "mccabe"})
        await set_up(made)
        assert "mccabe" not in await versions(made)

        await set_up(made, forced=True)
        assert {"mccabe", "six"} <= set(await versions(made))

        made.write({tools: "./absent"})
        assert "development tools failed" in await set_up(made, forced=True)
        assert {"pytest", "six"} <= set(await versions(made))

    async def test_a_python_without_ensurepip_uses_the_machines_pip(self, project, tmp_path):
        real = Path(sys.executable).resolve()
        refusal = 'case "$*" in *--without-pip*) ;; "-m venv"*) exit 1 ;; esac'
        write_program(tmp_path / "bin/python3", f'{refusal}\nexec {real} "$@"')
        made = project({}, {"PATH": f"{tmp_path / 'bin'}:{real.parent}:{os.defpath}"})

        await run(
            made, f". {install.SETUP_FUNCTIONS} && make_venv .venv python3 && pip_install six"
        )

        assert "six" in await versions(made)

    async def test_uv_asks_the_index_that_the_user_gave_pip(self, project):
        needs.program("uv")
        with Host("127.0.0.1", "127.0.0.1") as index:
            for name in ("part", "pytest"):
                publish(name, index, index)
            made = project({"requirements.txt": "part"}, {"PIP_INDEX_URL": f"{index.url}/simple"})
            setup = await made.setup.ensure()
            index.shutdown()

        assert setup.ok, setup.output
        assert await versions(made) == {"part": "1", "pytest": "1"}
