"""What a repository that git-crypt has unlocked needs beyond git-crypt's own filter."""

import os
import time
from pathlib import Path

from agentflow.git.command import ANY_STATUS, Git
from agentflow.settings.gitdir import encrypted_files, find_git_dir

# Git merges what it stores, and would take any two changes to a cipher text for a conflict.
_MERGE_DRIVER = """\
temp=$(mktemp -d) && trap 'rm -r "$temp"' EXIT && for side in %O %A %B; do
git cat-file --filters --path=%P $(git hash-object -w --no-filters $side) >"$temp/$side" || exit 129
done
git merge-file --marker-size=%L -L HEAD -L base -L theirs "$temp/%A" "$temp/%O" "$temp/%B"
conflicts=$?
git cat-file blob $(git hash-object -w --path=%P --stdin <"$temp/%A") >%A || exit 129
test $conflicts = 0"""
MERGE_SETTINGS = ("merge.default=decrypted", f"merge.decrypted.driver={_MERGE_DRIVER}")


def key_folder(root: Path) -> Path | None:
    """The folder with the checkout's keys, or None unless git-crypt has unlocked it."""
    git_dir = find_git_dir(root)
    return git_dir / "git-crypt" if git_dir and (git_dir / "git-crypt/keys").is_dir() else None


def mark_unchanged(git: Git, keys: Path) -> None:
    """Date the decrypted files back, so that git trusts its index about them.

    Git reads a file that is as new as the index. In a sandbox it has no key, and would report it
    as changed.
    """
    earlier = time.time() - 2
    for path in git.run("ls-files", "-z", "--", *encrypted_files(keys.parent)).fields:
        file = git.folder / path
        if file.resolve() == git.folder.resolve() / path and file.is_file():
            os.utime(file, (min(earlier, file.stat().st_mtime),) * 2)
    git.run("update-index", "-q", "--refresh", accept=ANY_STATUS)
