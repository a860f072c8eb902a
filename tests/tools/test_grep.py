import asyncio

import pytest

from tests.support.repos import git, write_files


def names(text):
    return {line.partition(":")[0] for line in text.splitlines()}


@pytest.mark.parametrize(
    ("pattern", "lines"),
    [
        (r"^\s*def \w+\(", [2]),
        (r"(?i)TOTAL|return\b", [2, 3]),
        (r"\d{2}$", [3]),
        (r"[[:digit:]]+", [3]),
        (r"(?<=def )\p{L}+?", [2]),
        (r"\Adef", [2]),
        (r"42(?!\s)", [3]),
        ("--force", [4]),
        ("café", [4]),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "latin-1"])
async def test_the_dialect_that_models_write(files, root, pattern, lines, encoding):
    source = ["", "def total():", "    return 42", "# --force café"]
    write_files(root, {"a.py": "\r\n".join(source).encode(encoding)})
    expected = "\n".join(f"a.py:{n}:{source[n - 1]}" for n in lines)
    assert await files.ok("grep", pattern=pattern) == expected


async def test_other_dialects_get_a_word(files, root):
    write_files(root, {"a": "total(x)\n"})
    assert "a:1:total(x)\n[Searched as plain text" in await files.ok("grep", pattern="total(")
    assert "a|b" in await files.ok("grep", pattern=r"total\|sum")


async def test_it_skips_what_git_ignores(files, root):
    paths = "a.py a.log keep.log out/x src/out src/gen/x src/b.py src/b.tmp src/more.log c.tmp"
    write_files(root, dict.fromkeys(paths.split(), "needle"))
    ignores = {".gitignore": "*.log\r\n!keep.log\nout/\n!\n", "src/.gitignore": "/gen\n*.tmp\n!m*"}
    write_files(root, ignores)
    found = names(await files.ok("grep", pattern="needle"))
    git(root, "init", "-q")
    assert found == set(git(root, "grep", "--untracked", "-l", "needle").split())
    in_src = names(await files.ok("grep", pattern="needle", path="src"))
    assert in_src == {name for name in found if name.startswith("src/")}


async def test_dependencies_and_ignored_files_are_searched_only_by_name(files, root):
    hidden = ["node_modules/p/i.js", "out/deep/x", "env/lib/y"]
    write_files(root, {"env/pyvenv.cfg": ""})
    write_files(root, {**dict.fromkeys(hidden, "needle"), ".gitignore": "out/", "b": b"\0needle"})
    assert await files.ok("grep", pattern="needle") == "No matches."
    for name in hidden:
        for path in (name, name.rpartition("/")[0], name.partition("/")[0]):
            assert names(await files.ok("grep", pattern="needle", path=path)) == {name}


@pytest.mark.parametrize(
    ("path", "glob", "found"),
    [
        (".", "*.py", "a.py src/b.py src/ui/e.py"),
        (".", "**/*.{ts,tsx}", "src/c.ts src/ui/d.tsx"),
        (".", "*.ts, *.tsx", "src/c.ts src/ui/d.tsx"),
        (".", "src/**/*.py", "src/b.py src/ui/e.py"),
        (".", "!*.py", "src/c.ts src/ui/d.tsx"),
        ("src", "ui/*.py", "src/ui/e.py"),
    ],
)
async def test_globs(files, root, path, glob, found):
    paths = ["a.py", "src/b.py", "src/c.ts", "src/ui/d.tsx", "src/ui/e.py"]
    write_files(root, dict.fromkeys(paths, "x"))
    assert names(await files.ok("grep", pattern="x", path=path, glob=glob)) == set(found.split())


async def test_output_is_bounded_and_shows_the_match(files, root):
    write_files(root, {"long": "x" * 5_000_000 + "needle" + "x" * 5_000_000, "many": "y\n" * 9999})
    text = await files.ok("grep", pattern="needle")
    assert "xneedlex" in text
    assert len(text) < 300
    lines = (await files.ok("grep", pattern="y")).splitlines()
    assert len(lines) == 201
    assert "more matches" in lines[-1]


@pytest.mark.slow
async def test_a_catastrophic_pattern_ends_and_leaves_the_loop_free(files, root):
    write_files(root, {"a": "a" * 200 + "!", "b": "aa"})
    search = asyncio.create_task(files.ok("grep", pattern=r"^(a|aa)+\1$"))
    ticks = 0
    while not search.done():
        await asyncio.sleep(0.01)
        ticks += 1
    assert search.result().startswith("b:1:aa\n[The pattern takes too long on a.")
    assert ticks > 20


async def test_patterns_that_would_not_compile_in_time_are_refused(files):
    assert "repeat" in await files.fails(
        "grep", "pattern_too_complex", pattern="((a{999}){999}){999}"
    )
    assert "glob" in await files.fails(
        "grep", "pattern_too_complex", pattern="a", glob="{a,b}" * 40
    )
    assert "glob" in await files.fails("grep", "pattern_too_complex", pattern="a", glob="*a" * 40)
