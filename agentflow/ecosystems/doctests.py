"""Puts back the old examples in a file's documentation, so that they judge its new code."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping


def with_old_examples(
    new: bytes,
    old: bytes,
    find_docs: Callable[[bytes], Mapping[bytes, slice]],
    find_examples: Callable[[bytes], Iterable[bytes]],
) -> bytes:
    """The new source, with an item's old documentation if an example in it was edited or removed.

    `find_docs` returns where each item's documentation is in a source, by the item's full name.
    """

    def examples(text: bytes) -> Counter[tuple[bytes, ...]]:
        return Counter(tuple(example.split()) for example in find_examples(text))

    before, after = find_docs(old), find_docs(new)
    for name in sorted(before.keys() & after.keys(), key=lambda name: -after[name].start):
        was, place = old[before[name]], after[name]
        if not examples(was) <= examples(new[place]):
            new = new[: place.start] + was + new[place.stop :]
    return new
