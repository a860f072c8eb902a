import os
import sys

import pytest

from agentflow.core.network import HostFilter
from tests.sandbox.user import KEY, output_of
from tests.support.repos import commit_files, git, write_files, write_program


async def can_read(shell, path, **options):
    return "classified" in (await shell.run(["cat", str(path)], timeout=60, **options)).output


async def can_write(shell, path):
    return (await shell.run(["sh", "-c", 'echo changed >>"$0"', str(path)], timeout=60)).ok


@pytest.mark.slow
async def test_the_users_files_and_our_state_cannot_be_read(user, confined):
    paths = user.config().paths
    ours = [user.add_worktree("two") / "a", paths.runs / "journal", paths.user_settings / "a.yaml"]
    other = user.shell(confined)
    write_files("/", dict.fromkeys([*ours, other.scratch / "a"], "classified"))
    (user.worktree / "link").symlink_to(user.root / ".env")
    (user.worktree / "own").write_text("classified")
    shell = user.shell(confined)
    for network in (None, HostFilter()):
        assert await can_read(shell, "own", network=network)
        for path in [*ours, other.scratch / "a", user.home / ".ssh/id", user.root / ".env", "link"]:
            assert not await can_read(shell, path, network=network), path


@pytest.mark.slow_after_first
@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
async def test_our_environment_cannot_be_read(user, confined):
    result = await user.shell(confined).run(f"cat /proc/{os.getpid()}/environ", timeout=60)
    assert not result.ok


@pytest.mark.slow_after_first
async def test_only_the_worktree_scratch_home_and_caches_can_be_written(user, confined):
    shell = user.shell(confined)
    await output_of(
        shell, 'touch a "$TMPDIR/a" ~/a && mkdir -p "$PIP_CACHE_DIR" && mv a "$TMPDIR/b"'
    )
    assert (await output_of(shell, "echo $PIP_CACHE_DIR")).startswith(
        str(user.config().paths.cache)
    )
    git_files = [".git/config", ".git/hooks/pre-commit", ".git/refs/heads/main", ".git/objects/a"]
    for path in [user.home / "a", user.root / "a", *(user.root / name for name in git_files)]:
        assert not await can_write(shell, path), path


async def test_namespaces_protect_the_git_file_modes_and_the_kernels_settings(user, namespaced):
    shell, ignore = user.shell(namespaced, read=["."]), user.root / ".gitignore"
    mode = ignore.stat().st_mode
    assert not await can_write(shell, ".git")
    assert not (await shell.run(["chmod", "777", str(ignore)], timeout=60)).ok
    assert ignore.stat().st_mode == mode
    assert not (await shell.run("test -w /proc/sys/kernel/core_pattern", timeout=60)).ok
    assert await output_of(shell, "grep ^Cap /proc/self/status | cut -f2 | sort -u") == "0" * 16
    assert await output_of(shell, "python -c 'import os; os.openpty(); print(os.getuid())'") == str(
        os.getuid()
    )


@pytest.mark.slow
async def test_a_link_in_place_of_the_git_file_opens_nothing_for_later_commands(user, confined):
    shell = user.shell(confined)
    await shell.run(["ln", "-sfn", str(user.home / ".ssh"), ".git"], timeout=60)
    assert not await can_read(shell, user.home / ".ssh/id", network=HostFilter())
    assert not await can_read(user.shell(confined), user.home / ".ssh/id")


@pytest.mark.slow_after_first
async def test_settings_pass_in_variables_and_paths(user, confined):
    write_files(user.home, {"data/a": "classified", "out/a": ""})
    user.env.update(DATABASE_URL="sqlite://", OTHER="other")
    shell = user.shell(confined, env=["DATABASE_URL", "UNSET"], read=["~/data"], write=["../out"])
    assert await output_of(shell, "echo $DATABASE_URL $OTHER") == "sqlite://"
    assert await can_read(shell, user.home / "data/a")
    assert not await can_write(shell, user.home / "data/a")
    assert await can_write(shell, user.home / "out/a")


@pytest.mark.slow_after_first
async def test_opening_a_folder_above_them_does_not_open_the_checkout_or_our_state(user, confined):
    write_files(user.config().paths.runs, {"journal": "classified"})
    shell = user.shell(confined, read=["~"])
    assert await can_read(shell, user.home / ".ssh/id")
    assert not await can_read(shell, user.root / ".env")
    assert not await can_read(shell, user.config().paths.runs / "journal")
    await output_of(shell, "git status")


@pytest.mark.slow_after_first
async def test_opening_the_checkout_does_not_open_its_secrets(user, confined):
    write_files(user.root, {"fixtures/a": "classified"})
    git(user.root, "config", "remote.origin.url", "https://classified@example.invalid/a")
    shell = user.shell(confined, read=["."])
    assert await can_read(shell, user.root / "fixtures/a")
    assert not await can_read(shell, user.root / ".env")
    assert not await can_read(shell, user.root / ".git/config")


@pytest.mark.slow_after_first
async def test_git_reads_the_worktree_and_no_remotes_token(user, confined):
    git(user.root, "remote", "add", "origin", "https://me:classified@example.invalid/a.git")
    git(user.root, "pack-refs", "--all")
    shell = user.shell(confined)
    assert await output_of(shell, "git log --format=%s") == "Start"
    git(user.root, "config", "http.extraheader", "Authorization: classified")
    commit_files(user.worktree, {"a.txt": "old\n"}, "A snapshot")
    assert await output_of(shell, "echo new >a.txt; cd src; git status --short") == "M ../a.txt"
    assert "+new" in await output_of(shell, "git diff")
    assert await output_of(shell, "git log --format=%s") == "A snapshot\nStart"
    assert "classified" not in await output_of(shell, "git config --list")
    assert not await can_read(shell, user.root / ".git/config")
    assert not (await shell.run("git add -A", timeout=60)).ok


@pytest.mark.slow_after_first
async def test_a_projects_tests_can_make_repositories_of_their_own(user, confined):
    commit = "git -c user.name=A -c user.email=a@example.com commit -q --allow-empty -m Own"
    line = (
        f"git init -q $TMPDIR/r && (cd $TMPDIR/r && {commit}) && git -C $TMPDIR/r log --format=%s"
    )
    assert await output_of(user.shell(confined), line) == "Own"


@pytest.mark.slow_after_first
async def test_programs_in_the_home_folder_run_without_opening_it(user, confined):
    home = user.home
    write_program(home / "bin/mine", "echo mine")
    write_program(home / ".cargo/bin/crate", "echo crate")
    write_program(home / "dotfiles/linked", "echo linked")
    write_program(home / "app/bin/other", "echo other")
    for prefix in (".local/share/pipx/venvs/tool", ".nvm/versions/node/v1"):
        write_program(home / prefix / "bin/tool", 'cat "$(dirname "$(readlink -f "$0")")/../lib/a"')
        write_files(home / prefix, {"lib/a": prefix.split("/")[0] + "\n"})
    (home / ".local/bin").mkdir()
    (home / ".local/share/pipx/venvs/now").symlink_to("tool")
    (home / ".local/bin/piped").symlink_to("../share/pipx/venvs/now/bin/tool")
    (home / "bin/linked").symlink_to(home / "dotfiles/linked")
    (home / "bin/key").symlink_to(home / ".ssh/id")
    secrets = [".cargo/credentials.toml", ".local/share/keyrings/a", "dotfiles/netrc", "bin/.env"]
    secrets += [".nvm/versions/node/v1/etc/npmrc", "app/config/master.key", "app/.git/config"]
    write_files(home, {"app/lib/a": "", **dict.fromkeys(secrets, "classified")})
    for name in ("", "bin", ".local/bin", ".cargo/bin", ".nvm/versions/node/v1/bin", "app/bin"):
        user.put_on_path(home / name)
    shell = user.shell(confined)
    printed = await output_of(shell, "mine && crate && linked && other && piped && tool")
    assert printed.split() == ["mine", "crate", "linked", "other", ".local", ".nvm"]
    for name in [*secrets, ".ssh/id", "bin/key"]:
        assert not await can_read(shell, home / name), name
    assert not await can_write(shell, home / "bin/mine")


@pytest.mark.slow_after_first
async def test_a_version_manager_finds_its_versions(user, confined):
    write_program(user.home / ".pyenv/shims/snake", 'exec "$PYENV_ROOT/versions/1/bin/snake"')
    write_program(user.home / ".pyenv/versions/1/bin/snake", "echo hiss")
    user.put_on_path(user.home / ".pyenv/shims")
    assert await output_of(user.shell(confined), "snake") == "hiss"


@pytest.mark.slow_after_first
async def test_the_worktrees_programs_come_before_the_checkouts(user, worker):
    for place, folder in (("checkout", user.root), ("worktree", user.worktree)):
        write_program(folder / "scripts/task", f"echo {place}")
    write_program(user.worktree / "node_modules/.bin/cat", "echo ours")
    user.put_on_path(user.root / "scripts")
    assert await output_of(user.shell(worker), "task; cat") == "worktree\nours"


@pytest.mark.slow
async def test_registry_settings_arrive_without_credentials_unless_named(user, confined):
    files = {
        ".npmrc": "registry=http://mirror.invalid/\n//mirror.invalid/:_authToken=classified\n",
        ".config/pip/pip.conf": "[global]\nindex-url = http://me:classified@mirror.invalid/simple\n"
        f"cert = {user.home}/company.pem\n",
    }
    write_files(user.home, {**files, "company.pem": "certificate"})
    user.env.update(UV_INDEX_URL="http://me:classified@mirror.invalid/uv", UV_INDEX_A_PASSWORD=KEY)
    line = f"cat ~/.npmrc ~/.config/pip/pip.conf {user.home}/company.pem; env"
    seen = await output_of(user.shell(confined), line, network=HostFilter())
    for setting in ("registry=http://mirror.invalid/", "mirror.invalid/simple", "invalid/uv"):
        assert setting in seen
    assert "certificate" in seen and "classified" not in seen and "PASSWORD" not in seen
    assert "classified" in await output_of(user.shell(confined, read=["~/.npmrc"]), "cat ~/.npmrc")


@pytest.mark.slow_after_first
async def test_git_reads_the_objects_that_a_clone_borrows_and_no_more(user, confined):
    first, second = user.home / "first", user.home / "second"
    git(user.home, "clone", "-q", user.root, first)
    git(user.home, "clone", "-q", "--shared", first, second)
    git(user.home, "clone", "-q", "--reference", second, f"file://{first}", "third")
    write_files(first, {"notes": "classified", ".git/description": "classified"})
    user.root = user.home / "third"
    shell = user.shell(confined, user.add_worktree("two"))
    assert await output_of(shell, "git status --short && git log --format=%s") == "Start"
    assert not await can_read(shell, first / "notes")
    assert not await can_read(shell, first / ".git/description")
