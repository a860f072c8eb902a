"""A check on a kept or a copied install gives what a fresh install would."""

import io
import json
import tarfile

import pytest

from agentflow.checks.extra_checker import ExtraChecker
from agentflow.checks.setup import shared_install
from agentflow.core.executor import CheckRequest
from tests.checks.committed import committed
from tests.support import needs
from tests.support.repos import make_config

pytestmark = pytest.mark.slow
MEMBER = "packages/ui/button/package.json"
DOWNLOAD = "mkdir -p ~/.cache && echo $PWD > ~/.cache/browser"


@pytest.fixture(autouse=True)
def copying_is_quicker(monkeypatch):
    needs.program("npm")
    monkeypatch.setattr(shared_install, "_is_worth_it", lambda install, pack: True)


def package(postinstall):
    manifest = {"name": "dep", "version": "1.0.0", "scripts": {"postinstall": postinstall}}
    content, packed = json.dumps(manifest).encode(), io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        member = tarfile.TarInfo("package/package.json")
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def project(postinstall="true", **manifest):
    own = json.dumps({"dependencies": {"dep": "./dep.tgz"}, **manifest})
    return {"package.json": own, "dep.tgz": package(postinstall), ".gitignore": "built\n"}


async def check_in_both(top, files, change, command):
    """Whether the change passes in the first worktree and in another, and whether that copied."""
    async with committed(top, files) as made:
        await made.check(command=command)
        made.commit(change)
        first = await made.check(command=command)
        parts = make_config(made.folder), made.repo, made.sandbox, made.setups
        extra = ExtraChecker(*parts, "run", 2)
        try:
            second = await extra.check(CheckRequest(made.repo.head(), command))
        finally:
            await extra.close()
        assert not (first.setup_error or second.setup_error), first.output + second.output
        commands = [getattr(event, "command", "") for event in made.events]
        return first.passed, second.passed, shared_install.COPY in commands


async def test_what_a_package_downloads_to_the_home_is_copied_too(tmp_path):
    command = 'test "$(cat ~/.cache/browser)" = "$PWD/node_modules/dep"'
    found = await check_in_both(tmp_path, project(DOWNLOAD), {"a.js": ""}, command)
    assert found == (True, True, True)


async def test_a_dependency_that_a_deep_member_drops_is_gone(tmp_path):
    member = {"name": "button", "version": "1.0.0"}
    files = project(dependencies={}, workspaces=["packages/*/*"])
    files[MEMBER] = json.dumps({**member, "dependencies": {"dep": "../../../dep.tgz"}})
    found = await check_in_both(
        tmp_path, files, {MEMBER: json.dumps(member)}, "ls node_modules/dep"
    )
    assert found == (False, False, False)


async def test_what_is_built_before_the_install_is_built_again(tmp_path):
    files = {**project(scripts={"preinstall": "cp source built"}), "source": "old"}
    found = await check_in_both(tmp_path, files, {"source": "new"}, "grep new built")
    assert found == (True, True, False)


@pytest.mark.parametrize("path", ["prisma/schema.prisma", "patches/dep+1.0.0.patch"])
async def test_a_change_to_an_input_of_the_install_is_installed(tmp_path, path):
    files = {**project(f'cp "$INIT_CWD/{path}" made'), path: "old"}
    found = await check_in_both(tmp_path, files, {path: "new"}, "grep new node_modules/dep/made")
    assert found == (True, True, False)
