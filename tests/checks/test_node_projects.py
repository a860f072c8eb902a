"""What a Node project's files say about its manager, its workspace and its tests."""

import json

import pytest

from agentflow.ecosystems.files import ProjectFiles
from agentflow.ecosystems.node import ECOSYSTEM
from agentflow.ecosystems.node.managers import manager_name, manager_of

PNPM_9 = {"pnpm-lock.yaml": "\ufefflockfileVersion: '9.0'\r\n"}


def project(manifest, files=()):
    texts = {"package.json": json.dumps(manifest), **dict(files)}
    return ProjectFiles(texts, lambda path: texts[path].encode())


@pytest.mark.parametrize(
    ("manifest", "files", "wanted"),
    [
        ({"packageManager": "pnpm@10.1.0-0+sha512.ab"}, {"yarn.lock": ""}, "pnpm 10.1.0-0"),
        (
            {"devEngines": {"packageManager": [{"name": "bun", "version": "^1.2"}]}},
            {},
            "bun ^1.2 1",
        ),
        ({"volta": {"npm": "9.0.0", "yarn": "1.22.4"}}, {"yarn.lock": ""}, "yarn 1.22.4"),
        ({"engines": {"pnpm": ">=8"}}, PNPM_9, "pnpm >=8 10"),
        ({"engines": {"pnpm": ">= 8.6 <10.0.0 || 7"}}, PNPM_9, "pnpm >=8.6 <10.0.0 9"),
        ({"engines": {"npm": "1.2.x", "bun": ">=1"}}, {}, "npm 10"),
        ({"engines": {"npm": "use-yarn", "yarn": ">=1"}}, {}, "yarn >=1 1"),
        ({"packageManager": "pnpm@$(touch x)"}, PNPM_9, "pnpm 10"),
        ({}, {"pnpm-lock.yaml": "lockfileVersion: 5.4\n"}, "pnpm 7"),
        ({}, {"pnpm-lock.yaml": "lockfileVersion: '6.0'\n"}, "pnpm 8"),
        ({}, {"yarn.lock": "# A comment.\r\n\r\n__metadata:\r\n  version: 6\r\n"}, "yarn 3.8.7"),
        ({}, {"bun.lockb": ""}, "bun 1"),
    ],
)
def test_the_manager_and_its_version(manifest, files, wanted):
    made = project(manifest, files)
    manager = manager_of(made, manager_name(made))
    assert f"{manager.name} {manager.wanted}" == wanted


GLOBS = ["./packages/*", "apps/**", "{docs,site}/", "!**/fixtures/**"]


@pytest.mark.parametrize(
    "made",
    [
        project({"workspaces": GLOBS}),
        project({"workspaces": {"packages": GLOBS}}),
        project({}, {"pnpm-workspace.yaml": f"\ufeffpackages: {json.dumps(GLOBS)}\r\n"}),
    ],
)
def test_the_members_of_a_workspace(made):
    members = ["packages/a", "apps/web/admin", "site"]
    others = ["packages/a/example", "apps/web/fixtures", "server"]
    assert [one for one in members + others if ECOSYSTEM.packages.has_member(made, one)] == members


def test_local_dependencies():
    top = {"kit": "file:../kit", "ms": "^2", "packed": "file:../a.tgz", "plain": "../plain"}
    member = json.dumps({"devDependencies": {"ui": "portal:../../../ui", "top": "link:../.."}})
    made = project({"workspaces": ["p/*"], "dependencies": top}, {"p/a/package.json": member})
    assert ECOSYSTEM.packages.local_dependencies(made) == ["../kit", "../plain", "../ui"]


@pytest.mark.parametrize(
    ("scripts", "files", "command"),
    [
        ({}, {"a.test.ts": 'import { test } from "bun:test";'}, "bun test"),
        ({}, {"a.test.ts": "", "bun.lock": ""}, "bun test"),
        ({}, {"a.test.ts": ""}, None),
        ({"test": "vitest"}, {"bun.lock": ""}, "bun run test"),
        ({"test": "bun test --watch src"}, {"bun.lock": ""}, "bun test src"),
    ],
)
def test_bun_is_detected(scripts, files, command):
    found = ECOSYSTEM.tests.detect(project({"scripts": scripts}, files))
    assert (found and found[0]) == command


@pytest.mark.parametrize(
    ("scripts", "files", "builds"),
    [
        ({}, {"test/a.js": 'require("..")'}, True),
        ({}, {"test/a.js": 'import a from "../dist/a.js"'}, True),
        ({}, {"a.test.js": 'import a from "shop"'}, True),
        ({"test": "mocha dist/test"}, {}, True),
        ({}, {"test/a.js": 'import a from "../src/a.js"'}, False),
        ({}, {"test/a.js": 'require("..")', "dist/index.js": ""}, False),
        ({"pretest": "npm run build"}, {"test/a.js": 'require("..")'}, False),
        ({"prepare": "tsc"}, {"test/a.js": 'require("..")'}, False),
    ],
)
def test_a_build_comes_first_where_the_tests_use_its_output(scripts, files, builds):
    scripts = {"test": "mocha", "build": "tsc", **scripts}
    made = project({"name": "shop", "main": "./dist/index.js", "scripts": scripts}, files)
    expected = ("npm run build && npm test", "package.json") if builds else None
    assert ECOSYSTEM.tests.own_runner(made) == expected
