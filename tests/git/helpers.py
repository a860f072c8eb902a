import os
from types import SimpleNamespace

from agentflow.core.secrets import Secrets
from agentflow.git.merges import squash_merge
from agentflow.git.recovery import save_unfinished_work
from agentflow.git.repository import Repository
from agentflow.git.worktree import Worktree
from agentflow.settings.paths import locate
from tests.support.repos import git, write_files

RUN = "20270104-101500-3fa2"
BRANCH = f"agentflow/{RUN}"
KEY = "made-up-key-0123456789"


def open_repository(folder, **env):
    environ = {**os.environ, **env}
    return Repository.open(locate(folder, environ), environ, Secrets([KEY]))


def open_worktree(repository, name="api", commit=None):
    worktree = Worktree(repository, RUN, name, commit or repository.head(), f"{BRANCH}-{name}")
    save_unfinished_work(worktree)
    worktree.checkout()
    worktree.store_authorship()
    return worktree


def commit_worktree(worktree, message):
    before = worktree.head
    selection = worktree.commit(message)
    return SimpleNamespace(commit=worktree.head, changed=worktree.head != before, **vars(selection))


def edit(folder, files):
    """Write files, and delete those given as None."""
    for name in (name for name, content in files.items() if content is None):
        (folder / name).unlink()
    write_files(folder, {name: content for name, content in files.items() if content is not None})


def commit_edits(worktree, files):
    edit(worktree.path, files)
    return commit_worktree(worktree, "Work")


def merge_task(repository, files, name="api", base=None):
    """Take one task all the way to the run's branch, and return the new tip."""
    tip = repository.ensure_branch(BRANCH, base or repository.head())
    worktree = open_worktree(repository, name, tip)
    commit = commit_edits(worktree, files).commit
    merge = squash_merge(repository, tip, commit, message=f"Do {name}", run=RUN, task=name)
    repository.update_branch(BRANCH, merge.commit, tip)
    worktree.remove()
    return merge.commit


def saved(repo, path):
    """Each version of a file that is kept under refs/agentflow/."""
    refs = git(repo, "for-each-ref", "--format=%(refname)", "refs/agentflow/").split()
    return {git(repo, "show", f"{ref}:{path}") for ref in refs if git(repo, "ls-tree", ref, path)}


def checkout_state(repo):
    """All of the user's checkout: files, index and HEAD."""
    files = [path for path in repo.rglob("*") if path.is_file() and ".git" not in path.parts]
    refs = git(repo, "for-each-ref", "refs/heads/main")
    contents = {path: path.read_bytes() for path in files}
    return contents, git(repo, "ls-files", "--stage"), (repo / ".git/HEAD").read_text(), refs
