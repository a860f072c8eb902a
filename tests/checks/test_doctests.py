"""Which edits to a docstring make its old version judge the new code."""

import pytest

from agentflow.ecosystems.python.doctests import with_old_doctests
from agentflow.ecosystems.rust import ECOSYSTEM as RUST

SOURCE = '''\
"""
>>> LIMIT
1
"""
if True:
    class Counter:
        @classmethod
        def step(cls):
            # A comment may come first.
            r"""Count on.

            >>> Counter.step()
            7
            >>> Counter.step()
            7"""
            return "old code"
'''


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("old", "new", "goes_back"),
    [
        ("LIMIT\n1", "LIMIT\n2", True),
        ('7"""', '8"""', True),
        ("step()\n            7\n", "step()  # doctest: +SKIP\n            7\n", True),
        (">>> Counter.step()\n            7\n            ", "", True),
        ("Count on.", "Count further.", False),
        ('7"""', '7\n\n            Prose.\n            """', False),
        ("LIMIT\n1\n", "LIMIT\n1\n>>> LIMIT + 1\n2\n", False),
    ],
)
def test_only_an_edited_or_removed_example_goes_back(old, new, goes_back, line_end):
    new_code = SOURCE.replace("old code", "new code")
    texts = (SOURCE, new_code, new_code.replace(old, new))
    before, restored, edited = (text.replace("\n", line_end).encode() for text in texts)
    assert edited != restored
    assert with_old_doctests(edited, before) == (restored if goes_back else edited)


RUST_SOURCE = """\
//! ```
//! assert_eq!(p::LIMIT, 1);
//! ```
impl Counter {
    /// Counts on.
    /// ```rust
    /// assert_eq!(p::Counter::step(), 7);
    /// ```
    #[inline]
    pub fn step() -> &str { "old code" }
}
impl Other {
    /// Has no example.
    pub fn step() {}
}
"""


@pytest.mark.parametrize(
    ("old", "new", "goes_back"),
    [
        ("LIMIT, 1", "LIMIT, 2", True),
        ("step(), 7", "step(), 8", True),
        ("```rust", "```no_run", True),
        ("Counts on.", "Counts further.", False),
        ("Has no example.", "```\n    /// p::Other::step();\n    /// ```", False),
    ],
)
def test_so_does_one_in_rust(old, new, goes_back):
    restored = RUST_SOURCE.replace("old code", "new code").encode()
    edited = restored.replace(old.encode(), new.encode())
    assert edited != restored
    found = RUST.tests.with_old_doctests(edited, RUST_SOURCE.encode())
    assert found == (restored if goes_back else edited)


def test_rust_includes_documentation_from_beside_the_source_or_from_the_crate():
    text = """
    #![doc = include_str!("../README.md")]
    #[cfg_attr(doctest, doc = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/guide.md")))]
    const DATA: &str = include_str!("data.txt");
    """
    assert RUST.tests.included_docs("a/src/lib.rs", text) == ["a/README.md", "a/guide.md"]


def test_an_included_file_goes_back_only_if_an_example_was_edited():
    old, restore = b"Prose.\n```\none();\n```\n", RUST.tests.with_old_included_doctests
    longer = old + b"More.\n```\ntwo();\n```\n"
    assert (restore(longer, old), restore(old.replace(b"one", b"two"), old)) == (longer, old)
