"""Shims of mise and asdf choose the same versions in a worktree as in the user's checkout."""

import subprocess
from pathlib import Path

import pytest

from tests.sandbox.user import output_of
from tests.support import needs
from tests.support.repos import write_files, write_program

# It looks for versions where asdf does. asdf itself is in no registry that CI uses.
ASDF_SHIM = """\
up=$PWD
while [ -n "$up" ] && [ ! -f "$up/.tool-versions" ]; do up=${up%/*}; done
version=${ASDF_TOOL_VERSION:-$(sed 's/tool //;q' "${up:-$HOME}/.tool-versions")}
exec "${ASDF_DATA_DIR:-$HOME/.asdf}/installs/tool/$version/bin/tool"
"""


@pytest.fixture
def mise(user):
    """Versions 1 and 2 of `node` are linked, the default is 1, and the project is trusted."""
    program = Path(needs.program("mise"))
    settings = "[env]\nSTRIPE = 'private'\n\n[settings]\noffline = true\n\n[tools]\nnode = '1'\n"
    write_files(user.home, {".config/mise/config.toml": settings})
    user.put_on_path(program.parent)

    def run(*arguments):
        subprocess.run([program, *arguments], cwd=user.root, env=user.env, check=True)

    for version in "12":
        write_program(user.home / f"builds/{version}/bin/node", f'echo "{version} $MODE"')
        run("link", f"node@{version}", user.home / "builds" / version)
    for folder in (user.root, user.worktree):
        write_files(folder, {"mise.toml": "[tools]\nnode = '2'\n\n[env]\nMODE = 'test'\n"})
    run("trust")
    run("reshim")
    user.put_on_path(user.home / ".local/share/mise/shims")


@pytest.mark.slow_after_first
async def test_mise_gives_the_projects_version_and_else_the_users(user, mise, worker):
    shell = user.shell(worker)
    assert await output_of(shell, "node") == "2 test"
    assert await output_of(shell, "rm mise.toml; node") == "1"


@pytest.mark.slow
async def test_the_variables_in_the_users_mise_settings_stay_out(user, mise, confined):
    seen = await output_of(user.shell(confined), "mise env; cat ~/.config/mise/config.toml")
    assert "[tools]" in seen and "private" not in seen


@pytest.mark.slow
async def test_asdf_gives_the_projects_version_and_else_the_users(user, confined):
    write_program(user.home / ".asdf/shims/tool", ASDF_SHIM)
    for version in "123":
        write_program(user.home / f".asdf/installs/tool/{version}/bin/tool", f"echo {version}")
    write_files(user.home, {".tool-versions": "tool 1\n"})
    user.put_on_path(user.home / ".asdf/shims")
    line = "tool; echo tool 2 >.tool-versions; tool"
    assert await output_of(user.shell(confined), line) == "1\n2"
    user.env["ASDF_TOOL_VERSION"] = "3"
    assert await output_of(user.shell(confined), "tool") == "3"
