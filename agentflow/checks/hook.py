"""The user's pre-commit hook, as a check."""

import shlex

# The sandbox's git folder is read-only, so the change is staged in a throwaway one.
_SCRIPT = """\
set -e
temp=$(mktemp -d)
printf %s {hook} > "$temp/pre-commit"
chmod +x "$temp/pre-commit"
git init -q "$temp"
git rev-parse --path-format=absolute --git-path objects > "$temp/.git/objects/info/alternates"
after=$(git rev-parse HEAD)
export GIT_DIR="$temp/.git" GIT_WORK_TREE="$PWD"
git update-ref HEAD {before}
git read-tree "$after"
git update-index -q --refresh || true
"$temp/pre-commit"
"""


def hook_command(hook: str, before: str) -> str:
    """A shell script that runs the hook with the changes from `before` to HEAD staged."""
    return _SCRIPT.format(hook=shlex.quote(hook), before=before)
