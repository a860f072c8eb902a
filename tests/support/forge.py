"""Connects a test's repository to a forge of our own."""

import threading
from contextlib import ExitStack, contextmanager

from tests.forges.server import HOST, PROJECT
from tests.support import needs
from tests.support.repos import git


@contextmanager
def hosted(kind, repo, monkeypatch):
    """`gh` and `glab` get a home of their own, and know no host but this forge."""
    needs.program(kind.program)
    (folder := repo.parent / "forge").mkdir()
    forge = kind(folder)
    variables = {
        **{"GH_CONFIG_DIR": folder / "gh", "GLAB_CONFIG_DIR": folder / "glab"},
        **{"HOME": folder, "XDG_STATE_HOME": folder, "DBUS_SESSION_BUS_ADDRESS": "disabled:"},
        **{"GH_NO_UPDATE_NOTIFIER": 1, "GH_TELEMETRY": "false"},
        **{"GLAB_CHECK_UPDATE": "false", "GLAB_SEND_TELEMETRY": "false"},
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    for name in ("GH_HOST", "GH_REPO", "GITLAB_HOST", "GITLAB_URI", "GL_HOST", "GITLAB_API_HOST"):
        monkeypatch.delenv(name, raising=False)
    git(folder, "init", "-qb", "main", "--bare", forge.bare())
    git(repo, "config", f"url.{folder}/.insteadOf", f"https://{HOST}/")
    git(repo, "remote", "add", "origin", f"https://{HOST}/{PROJECT}.git")
    git(repo, "push", "-qu", "origin", "main")
    with ExitStack() as stack:
        server = stack.enter_context(forge.listen(stack))
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        stack.callback(server.shutdown)
        yield forge
    assert not forge.failures
