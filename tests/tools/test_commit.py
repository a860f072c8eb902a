import json
import os

import pytest

from agentflow.git.repository import Repository
from agentflow.settings.paths import locate
from agentflow.tools.commit_reader import commit_tools
from tests.support.repos import commit_files, make_repo, write_files
from tests.support.tools import Caller

FILES = {
    "a.py": "one\r\ntwo\r\n",
    "-n": "two\n",
    "src/AGENTS.md": "Rule.",
    "src/é x.py": "two\n",
    "src/data.bin": b"\0two",
    "src.txt": "",
    "web/node_modules/p/i.js": "two",
}


def supervisor(root, commit):
    return Caller(commit_tools(Repository.open(locate(root, os.environ), os.environ), commit))


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        *(("read", {"path": path}) for path in (".", "src/", "src/é x.py", "src/data.bin")),
        *(("read", {"path": path}) for path in ("none", "../x", ".git/config", "--help")),
        ("read", {"path": "a.py", "offset": 2}),
        ("grep", {"pattern": "two$"}),
        ("grep", {"pattern": "two", "path": "-n"}),
        ("grep", {"pattern": "two", "glob": "*.py"}),
        ("grep", {"pattern": "two", "path": "web/node_modules"}),
    ],
)
async def test_a_commit_reads_like_its_checkout(files, root, tool, arguments):
    commit = commit_files(make_repo(root), FILES)
    caller, text = supervisor(root, lambda: commit), json.dumps(arguments)
    assert await caller.raw(tool, text) == await files.raw(tool, text)
    assert all(spec in files.toolbox.specs for spec in caller.toolbox.specs)


async def test_it_follows_the_commit_and_not_the_checkout(repo):
    commits = [commit_files(repo, {"a": "first"})]
    caller = supervisor(repo, lambda: commits[-1])
    write_files(repo, {"a": "second"})
    assert await caller.ok("read", path=str(repo / "a")) == "first"
    (repo / "link").symlink_to("../elsewhere")
    commits.append(commit_files(repo, {"huge": "x" * 20_000_001}))
    assert await caller.ok("read", path="a") == "second"
    assert (
        await caller.fails("read", "not_a_file", path="link") == "link is a link to ../elsewhere."
    )
    await caller.fails("read", "file_too_large", path="huge")
    assert await caller.ok("grep", pattern="second|elsewhere") == (
        "a:1:second\n[Too large to search in full: huge.]"
    )
