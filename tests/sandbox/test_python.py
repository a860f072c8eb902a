"""An editable install of the checkout leads to the worktree's code."""

import subprocess
import sys
import venv

import pytest

from tests.sandbox.user import output_of
from tests.support import needs
from tests.support.repos import write_files

PACKAGES = f"lib/python3.{sys.version_info.minor}/site-packages"
IMPORT = "python -c 'import shop, library; print(shop.WHERE)'"


def activate(user, folder, **options):
    venv.create(folder, symlinks=True, **options)
    write_files(folder / PACKAGES, {"library.py": ""})
    write_files(user.worktree, {"src/shop/__init__.py": "WHERE = 'worktree'\n"})
    user.put_on_path(folder / "bin")
    user.env["VIRTUAL_ENV"] = str(folder)
    return folder / PACKAGES


@pytest.mark.slow_after_first
@pytest.mark.parametrize("place", ["my project/.venv", "environments/shop"])
async def test_a_path_file_leads_to_the_worktree(user, kind, place):
    write_files(activate(user, user.home / place), {"shop.pth": f"{user.root}/src\n"})
    assert await output_of(user.shell(kind), IMPORT) == "worktree"


@pytest.mark.slow_after_first
async def test_the_users_environment_is_read_only(user, confined):
    packages = activate(user, user.root / "tools/.env")
    shell = user.shell(confined)
    await output_of(shell, "python -c 'import library'")
    await shell.run(["rm", str(packages / "library.py")], timeout=60)
    assert (packages / "library.py").exists()


async def test_the_projects_own_sitecustomize_still_runs(user):
    write_files(activate(user, user.root / ".venv"), {"sitecustomize.py": "print('theirs')"})
    user.env["PYTHONPATH"] = str(user.root / ".venv" / PACKAGES)
    assert await output_of(user.shell("none"), "python -c pass") == "theirs"


@pytest.mark.slow
async def test_a_real_editable_install_is_redirected_and_never_repointed(user):
    project = """
        [build-system]
        requires = ["setuptools"]
        build-backend = "setuptools.build_meta"
        [project]
        name = "shop"
        version = "1"
        [tool.setuptools]
        packages = ["shop"]
        package-dir = { shop = "src/shop" }
    """
    for folder in (user.root, user.worktree):
        write_files(folder, {"pyproject.toml": project})
    python = user.root / ".venv/bin/python"
    packages = activate(user, user.root / ".venv", with_pip=True)
    install = [needs.program("uv"), "pip", "install", "-q", "--python", python, "-e", user.root]
    subprocess.run(install, check=True)
    [finder] = packages.glob("__editable__*finder.py")
    before = finder.read_text()
    for kind in ("bubblewrap", "kernel", "landlock", "none"):
        shell = user.shell(kind)
        assert await output_of(shell, IMPORT) == "worktree"
        for pip in ("python -m pip uninstall -y", f"{install[0]} pip uninstall"):
            await shell.run(f"{pip} shop", timeout=120)
        assert finder.read_text() == before
