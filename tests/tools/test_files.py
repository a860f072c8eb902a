import base64
import os
import threading
import tracemalloc

import pytest

from agentflow.tools.files import file_tools
from tests.support.repos import write_files
from tests.support.tools import Caller


async def test_what_is_written_can_be_read_by_any_path_inside(files, root):
    assert "Created a/b/c.py" in await files.ok("write", path="a/b/c.py", content="é\n")
    (root / "link").symlink_to(root / "a")
    for path in ("a/b/c.py", "./a/../a/b/c.py", str(root / "a/b/c.py"), "link/b/c.py"):
        assert await files.ok("read", path=path) == "é\n"
    assert files.wrote == ["a/b/c.py"]
    assert files.saw == ["a/b/c.py"] * 4


async def test_a_long_file_comes_in_pages(files, root):
    write_files(root, {"n": "".join(f"{n}\n" for n in range(1, 2501))})
    first = await files.ok("read", path="n")
    assert first.endswith("2000\n\n[Lines 1-2000 of 2500. Continue with offset=2001.]")
    assert (await files.ok("read", path="n", offset=7, limit=2)).startswith("7\n8\n\n[Lines 7-8")
    assert await files.ok("read", path="n", offset=-1) == "2500\n\n[Lines 2500-2500 of 2500.]"
    assert "2500 lines" in await files.fails("read", "offset_past_end", path="n", offset=2501)


async def test_a_page_fits_a_small_window(root):
    write_files(root, {"n": "a line of some length\n" * 1000})
    caller = Caller(file_tools(root, saw=len, wrote=len, max_chars=4000), max_chars=4000)
    text = await caller.ok("read", path="n")
    assert "left out" not in text
    assert text.endswith(f"offset={text.count('a line') + 1}.]")


async def test_folders_images_binaries_and_empty_files(files, root):
    png = b"\x89PNG\r\n\x1a\n\0\0"
    write_files(root, {"d/x": "", "shot": png, "a.bin": b"\0\1\2", ".git/HEAD": "x"})
    assert await files.ok("read", path=".") == "a.bin\nd/\nshot\n"
    assert await files.ok("read", path="d/x") == "[d/x is empty.]"
    assert await files.ok("read", path="a.bin") == "[a.bin is a binary file of 3 bytes.]"
    [image] = (await files.raw("read", '{"path": "shot"}')).images
    assert (image.media_type, base64.b64decode(image.base64)) == ("image/png", png)


async def test_a_huge_line_or_file_takes_bounded_memory(files, root):
    write_files(root, {"huge": b"x" * 10_000_000 + b"\nsecond\n"})
    os.truncate(root / "huge", 1_000_000_000)
    tracemalloc.start()
    text = await files.ok("read", path="huge")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "the line has 10,000,001 characters]\nsecond\n" in text
    assert "of its 1,000,000,000 bytes" in text
    assert peak < 100_000_000
    await files.fails("edit", "not_editable", path="huge", old="second", new="2")
    assert "Too large to search in full: huge" in await files.ok("grep", pattern="second")


@pytest.mark.parametrize(
    "path",
    [
        "../outside/file",
        "{outside}/file",
        "../project-2/file",
        "~/file",
        "to-folder/file",
        "to-file",
        "dangling",
        "loop/../to-file",
        ".git/config",
        ".GIT/config",
        "sub/.git",
        "to-git/config",
        "nul\0",
    ],
)
async def test_no_tool_leaves_the_folder_or_touches_git(files, root, tmp_path, path):
    outside = tmp_path / "outside"
    write_files(tmp_path, {"outside/file": "private", "project/.git/config": "private"})
    links = {"to-folder": outside, "to-file": outside / "file", "dangling": outside / "new"}
    for name, target in {**links, "to-git": ".git", "loop": "loop"}.items():
        (root / name).symlink_to(target)
    before = sorted(tmp_path.rglob("*"))
    path = path.format(outside=outside)
    assert "private" not in await files.fails("read", path=path)
    await files.fails("write", path=path, content="x")
    await files.fails("edit", path=path, old="private", new="x")
    await files.fails("grep", path=path, pattern="private")
    assert await files.ok("grep", pattern="private") == "No matches."
    assert sorted(tmp_path.rglob("*")) == before
    assert (outside / "file").read_text() == (root / ".git/config").read_text() == "private"


async def test_links_that_change_meanwhile_lead_nowhere(files, root, tmp_path):
    write_files(tmp_path, {"outside/file": "private", "project/real/file": "public"})
    (root / "link").symlink_to(tmp_path / "outside")
    done = threading.Event()

    def swap():
        while not done.is_set():
            for name in ("real", "link"):
                (root / name).rename(root / "x")
                (root / "x").rename(root / name)

    swapper = threading.Thread(target=swap)
    swapper.start()
    try:
        for _ in range(200):
            assert "private" not in (await files.raw("read", '{"path": "x/file"}')).text
            assert "private" not in await files.ok("grep", pattern="p")
            await files.raw("edit", '{"path": "x/file", "old": "p", "new": "pp"}')
    finally:
        done.set()
        swapper.join()
    assert [path.read_text() for path in (tmp_path / "outside").iterdir()] == ["private"]


async def test_writing_spares_a_hard_links_other_name(files, root, tmp_path):
    write_files(tmp_path, {"store": "shared"})
    (root / "copy").hardlink_to(tmp_path / "store")
    await files.ok("write", path="copy", content="mine")
    assert (tmp_path / "store").read_text() == "shared"


async def test_a_fifo_hangs_nothing(files, root):
    os.mkfifo(root / "pipe")
    await files.fails("read", "not_a_file", path="pipe")
    await files.fails("write", "not_a_file", path="pipe", content="x")
    assert await files.ok("grep", pattern=".") == "No matches."


async def test_wrong_paths_are_named(files, root):
    write_files(root, {"d/file": "x"})
    assert "d/none" in await files.fails("read", "path_not_found", path="d/none")
    await files.fails("write", "not_a_file", path="d", content="x")
    assert "new/" in await files.fails("write", "not_a_file", path="new/", content="")
    assert "Not a directory" in await files.fails(
        "write", "file_error", path="d/file/x", content=""
    )
    assert "../x" in await files.fails("read", "outside_project", path="../x")
    assert ".git/HEAD" in await files.fails("read", "inside_git_folder", path=".git/HEAD")
    await files.fails("read", "unusable_path", path="nul\0")
    assert files.saw == files.wrote == []


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"a\r\nb\r\n", "é\r\nz\r\n".encode()),
        (b"\xef\xbb\xbfa\n", "\ufeffé\nz\n".encode()),
        (b"caf\xe9\n", b"\xe9\nz\n"),
    ],
)
async def test_a_replaced_file_keeps_its_encoding_line_ends_and_mode(files, root, before, after):
    write_files(root, {"f": before})
    (root / "f").chmod(0o750)
    await files.ok("write", path="f", content="é\nz\n")
    assert (root / "f").read_bytes() == after
    assert (root / "f").stat().st_mode & 0o777 == 0o750
    assert await files.ok("read", path="f") == "é\nz\n"
