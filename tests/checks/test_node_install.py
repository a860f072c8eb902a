"""The real package managers, fetched and run as a setup runs them."""

import json
import os
import re
import subprocess

import pytest

from agentflow.core.network import HostFilter
from agentflow.ecosystems.files import scan
from agentflow.ecosystems.node import ECOSYSTEM
from agentflow.ecosystems.packages import InstallRequest
from tests.support import needs
from tests.support.repos import git

pytestmark = pytest.mark.slow

TEST = 'require("node:test")("loads", () => { require("ms"); require("kit"); });'


def manifest(pin, packages, **scripts):
    fields = {
        "name": "shop",
        "private": True,
        "packageManager": pin,
        "workspaces": ["kit"],
        "dependencies": {
            "kit": "1.0.0" if re.match("npm|yarn@1", pin) else "workspace:*",
            **packages,
        },
        "scripts": {"test": "node --test a.test.js", **scripts},
    }
    return {"package.json": json.dumps(fields)}


async def anywhere(endpoint):
    return "any"


async def install(made, **request):
    command = ECOSYSTEM.packages.install(InstallRequest(scan(made.folder), **request))
    result = await made.shell.run(command, timeout=300, network=HostFilter(others=anywhere))
    assert result.ok, result.output


@pytest.mark.parametrize(
    ("pin", "lock"),
    [
        ("npm@10.9.2", "package-lock.json"),
        ("pnpm@10.14.0", "pnpm-lock.yaml"),
        ("yarn@1.22.19", "yarn.lock"),
        ("yarn@4.5.3", "yarn.lock"),
        ("bun@1.2.20", "bun.lock"),
    ],
)
async def test_a_pinned_manager_writes_its_lock_only_for_a_changed_manifest(project, pin, lock):
    needs.program("npm")
    name, version = pin.split("@")
    files = {"kit/package.json": '{"name": "kit", "version": "1.0.0"}', "kit/index.js": ""}
    if name == "pnpm":
        files["pnpm-workspace.yaml"] = "packages: [kit]\n"
    made = project({**files, **manifest(pin, {"ms": "2.1.1"}), "a.test.js": TEST})
    await install(made, task_files=[lock])
    assert (await made.shell.run(f"{name} --version", timeout=60)).output.strip() == version
    result = await made.check()
    assert (result.passed, [*result.tests]) == (True, ["a.test.js::loads"]), result.output

    before = (made.folder / lock).read_bytes()
    made.write(manifest(pin, {"ms": "^2.1.1", "is-number": "7"}))
    await install(made)
    assert (made.folder / lock).read_bytes() == before
    if pin != "yarn@4.5.3":  # It runs nothing with a lock file that is out of date.
        assert (await made.shell.run("node -p 'require(\"is-number\")'", timeout=60)).ok

    await install(made, manifest_changed=True)
    assert "is-number" in (made.folder / lock).read_text()


@pytest.mark.parametrize("lock", ["yarn.lock", "package-lock.json"])
async def test_a_lock_from_another_registry_installs_through_the_users(project, node_tools, lock):
    url = "https://mirror.invalid/npm/ms/-/ms-2.1.1.tgz"
    root = {"dependencies": {"ms": "^2.1.1"}}
    packages = {"": root, "node_modules/ms": {"version": "2.1.1", "resolved": url}}
    text = {
        "yarn.lock": f'# yarn lockfile v1\n\nms@^2.1.1:\n  version "2.1.1"\n  resolved "{url}"\n',
        "package-lock.json": json.dumps({"lockfileVersion": 3, "packages": packages}),
    }[lock]
    made = project({"package.json": json.dumps(root), lock: text}, node_tools)
    result = await made.setup.ensure()
    assert result.ok, result.output
    assert scan(made.folder / "node_modules/ms").document("package.json")["version"] == "2.1.1"
    assert (made.folder / lock).read_text() == text

    if lock == "yarn.lock":
        made.write({"package.json": '{"dependencies": {"ms": "^2.1.1", "is-number": "7"}}'})
        await install(made, manifest_changed=True)
        hosts = re.findall(r"https://(.*?)/", (made.folder / lock).read_text())
        assert hosts == ["mirror.invalid"] * 2


async def test_a_check_gets_its_manager_in_spite_of_corepacks_shim(project, tmp_path):
    shims = tmp_path / "shims"
    shims.mkdir()
    subprocess.run([needs.program("corepack"), "enable", "--install-directory", shims], check=True)
    files = {"package.json": '{"scripts": {"test": "exit 0"}}'}
    made = project(files, {"PATH": f"{shims}:{os.environ['PATH']}"})
    assert await made.setup.ensure(check="npm test") is None
    assert (await made.setup.ensure(check="yarn test")).ok
    assert (await made.check("yarn test")).passed
    assert [path.name for path in made.folder.iterdir()] == ["package.json"]


async def test_a_setup_of_the_users_gets_its_manager(project):
    needs.program("npm")
    files = {"package.json": '{"packageManager": "yarn@1.22.19"}'}
    made = project(files, setup="corepack enable && yarn --version")
    result = await made.setup.ensure()
    assert (result.ok, result.output.split()[-1]) == (True, "1.22.19")


async def test_a_prepare_script_leaves_gits_settings_alone(project):
    needs.program("npm")
    prepare = "git config --local core.hooksPath .hooks && touch prepared"
    fields = {"dependencies": {"ms": "2"}, "scripts": {"prepare": prepare}}
    made = project({"package.json": json.dumps(fields)})
    git(made.folder, "init")
    result = await made.setup.ensure()
    assert result.ok, result.output
    assert (made.folder / "prepared").exists()
    assert "hooksPath" not in (made.folder / ".git/config").read_text()
    assert not (made.folder / "package-lock.json").exists()
