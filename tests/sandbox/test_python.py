"""An editable install of the checkout leads to the worktree's code."""

import subprocess
import sys
import venv

import pytest

from tests.sandbox.site import say
from tests.support import needs
from tests.support.repos import write_files

PACKAGES = f"lib/python3.{sys.version_info.minor}/site-packages"
IMPORT = "python -c 'import shop, library; print(shop.WHERE)'"


def activate(site, folder, **options):
    venv.create(folder, symlinks=True, **options)
    write_files(folder / PACKAGES, {"library.py": ""})
    write_files(site.worktree, {"src/shop/__init__.py": "WHERE = 'worktree'\n"})
    site.put_on_path(folder / "bin")
    site.env["VIRTUAL_ENV"] = str(folder)
    return folder / PACKAGES


@pytest.mark.parametrize("place", ["my project/.venv", "environments/shop"])
async def test_a_path_file_leads_to_the_worktree(site, kind, place):
    write_files(activate(site, site.home / place), {"shop.pth": f"{site.root}/src\n"})
    assert await say(site.shell(kind), IMPORT) == "worktree"


async def test_the_users_environment_is_read_only(site, confined):
    packages = activate(site, site.root / "tools/.env")
    shell = site.shell(confined)
    await say(shell, "python -c 'import library'")
    await shell.run(["rm", str(packages / "library.py")], timeout=60)
    assert (packages / "library.py").exists()


async def test_the_projects_own_sitecustomize_still_runs(site):
    write_files(activate(site, site.root / ".venv"), {"sitecustomize.py": "print('theirs')"})
    site.env["PYTHONPATH"] = str(site.root / ".venv" / PACKAGES)
    assert await say(site.shell("none"), "python -c pass") == "theirs"


@pytest.mark.slow
async def test_a_real_editable_install_is_redirected_and_never_repointed(site):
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
    for folder in (site.root, site.worktree):
        write_files(folder, {"pyproject.toml": project})
    python = site.root / ".venv/bin/python"
    packages = activate(site, site.root / ".venv", with_pip=True)
    install = [needs.program("uv"), "pip", "install", "-q", "--python", python, "-e", site.root]
    subprocess.run(install, check=True)
    [finder] = packages.glob("__editable__*finder.py")
    before = finder.read_text()
    for kind in ("bubblewrap", "kernel", "landlock", "none"):
        shell = site.shell(kind)
        assert await say(shell, IMPORT) == "worktree"
        for pip in ("python -m pip uninstall -y", f"{install[0]} pip uninstall"):
            await shell.run(f"{pip} shop", timeout=120)
        assert finder.read_text() == before
