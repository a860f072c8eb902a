import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentflow.tools.editing import apply_edit
from agentflow.tools.tree import File
from tests.support.repos import write_files


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\r\nc", "a\nb", "a\nx\nb", b"a\r\nx\r\nb\r\nc"),
        (b"a\r\nb\r\n", "b", "b\nc", b"a\r\nb\r\nc\r\n"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (b"a\r\nb\r\n", "a\r\nb", "c\r\nd", b"c\r\nd\r\n"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "a\nb\nc\nD", b"a\r\nb\nc\r\nD\n"),
        (b"\xef\xbb\xbfa\n", "a", "b", b"\xef\xbb\xbfb\n"),
        (b"caf\xe9 \xff\n", "café", "thé", b"th\xe9 \xff\n"),
        (b"a  \nb\t\nc\n", "a\nb\nc", "a\nb\nC", b"a  \nb\t\nC\n"),
        (b"x = 12\nx = 1\n", "x = 1 ", "x = 2", b"x = 12\nx = 2\n"),
        (b"a\nb", "b\n", "b\nc\n", b"a\nb\nc"),
        (b"a\x0cb\rc\n", "c", r"\1 $&", b"a\x0cb\r\\1 $&\n"),
    ],
)
async def test_only_the_meant_bytes_change(files, root, before, old, new, after):
    write_files(root, {"f": before})
    (root / "f").chmod(0o755)
    await files.ok("edit", path="f", old=old, new=new)
    assert (root / "f").read_bytes() == after
    assert (root / "f").stat().st_mode & 0o777 == 0o755
    assert files.wrote == ["f"]


WORDS = st.text("ab é\t\x85", max_size=5)
LINES = st.lists(WORDS, min_size=1, max_size=4).map("\n".join)
AROUND = st.lists(st.tuples(WORDS, st.sampled_from(["\n", "\r\n", ""])).map("".join)).map("".join)


@settings(max_examples=300)
@given(
    before=AROUND,
    after=AROUND,
    old=st.tuples(LINES, LINES).map(lambda parts: "<{}\n{}>".format(*parts)),
    new=LINES,
    end=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "latin-1"]),
)
def test_all_around_the_edit_is_kept(before, after, old, new, end, encoding):
    def saved(middle):
        return f"é {before}{middle.replace(chr(10), end)}{after}".encode(encoding)

    assert apply_edit(File(saved(old), len(saved(old))), old, new, False)[0] == saved(new)


@given(st.text("ab \n", min_size=1), st.data(), st.text("c\n"))
def test_replace_all_agrees_with_str_replace(text, data, new):
    start = data.draw(st.integers(0, len(text) - 1))
    old = text[start : data.draw(st.integers(start + 1, len(text)))]
    changed, _ = apply_edit(File(text.encode(), len(text)), old, f"!{new}", True)
    assert changed.decode() == text.replace(old, f"!{new}")


async def test_several_matches_are_counted(files, root):
    write_files(root, {"f": "x\ny\nx\naaa\n"})
    assert "2 times, at lines 1, 3" in await files.fails(
        "edit", "many_matches", path="f", old="x", new="z"
    )
    assert "2 times" in await files.fails("edit", "many_matches", path="f", old="aa", new="z")
    done = await files.ok("edit", path="f", old="x", new="z", replace_all=True)
    assert done == "Edited f at lines 1, 3."


@pytest.mark.parametrize("old", ["def total(items):\n  return sum(items)", "return sum(item)"])
async def test_a_miss_shows_the_nearest_lines_and_changes_nothing(files, root, old):
    source = "pass\n" * 50 + "def total(items):\n    return sum(items)\n" + "pass\n" * 50
    write_files(root, {"f": source})
    text = await files.fails("edit", "no_match", path="f", old=old, new="x")
    assert "def total(items):\n    return sum(items)\n" in text
    assert text.count("pass") <= 4
    assert (root / "f").read_text() == source


@pytest.mark.parametrize(
    ("content", "old", "new", "code", "cause"),
    [
        (b"a", "", "b", "bad_arguments", "`old` is empty"),
        (b"a", "a", "a", "bad_arguments", "`old` and `new`"),
        (b"a", "zzz\n", "b", "no_match", "Nothing in it is similar"),
        (b"a\0", "a", "b", "not_editable", "20,000,000 bytes"),
        (b"\xe9a", "a", "→", "not_encodable", r"latin-1, cannot hold '\u2192'"),
        pytest.param(b"a" * 10_000_000, "a", "b", "many_matches", "10,000", id="flood"),
    ],
)
async def test_refusals_name_their_cause(files, root, content, old, new, code, cause):
    write_files(root, {"f": content})
    assert cause in await files.fails("edit", code, path="f", old=old, new=new)
    assert (root / "f").read_bytes() == content


@pytest.mark.parametrize(
    ("text", "old", "said"),
    [
        ("if a {\r\n\tb()\r\n}\r\n", "if a {\n    b()\n", "Line 2 has tabs where `old` has spaces"),
        ("if a:\n    b()\n", "\tb()", "Line 2 has spaces where `old` has tabs"),
        ("a\t= 1\n", "a = 1", "Line 1 has tabs"),
        ("if a {\n\tb()\n}\n", "    c()", ""),
        ("if a:\n  b()\n", "if a:\n    b()", ""),
    ],
)
async def test_a_miss_for_tabs_against_spaces_says_so(files, root, text, old, said):
    (root / "a").write_bytes(text.encode())
    told = await files.fails("edit", "no_match", path="a", old=old, new="x")
    assert said in told if said else "tabs" not in told
