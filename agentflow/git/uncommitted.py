"""The changes in the user's checkout that are not committed, which a run may start from."""

from agentflow.git import changes
from agentflow.git.command import os_errors_halt_run
from agentflow.git.repository import Repository
from agentflow.git.secrets import withhold_secrets
from agentflow.settings.env_files import is_personal_env_file

UNCOMMITTED_TRAILER = "Agentflow-Base: uncommitted"


def uncommitted_files(repo: Repository) -> list[str]:
    return sorted(_select(repo, repo.head()).kept)


@os_errors_halt_run()
def commit_uncommitted(repo: Repository) -> str:
    """A commit on HEAD with the user's changes, except secrets. No ref or file changes."""
    head = repo.head()
    selection = _select(repo, head)
    repo.hide_env_secrets(repo.paths.root, selection.kept)
    withhold_secrets(repo, repo.paths.root, head, selection)
    tree = changes.write_tree(repo.git, head, selection.kept)
    if tree == repo.tree(head):
        return head
    return repo.commit_tree(tree, [head], f"Add uncommitted changes\n\n{UNCOMMITTED_TRAILER}")


def _select(repo: Repository, head: str) -> changes.Selection:
    status = changes.scan(repo.git)
    found = {
        path: change for path, change in status.changes.items() if not is_personal_env_file(path)
    }
    found |= dict.fromkeys(status.submodules, changes.FileChange())
    return changes.select(repo.git, head, found, repo.local_files())
