"""Makes copied files name their new folders: relocate.py OLD NEW OLD NEW PATH...

It fails at a binary file that names an old one, since that cannot be fixed.
"""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path


def walk(path: Path) -> Iterator[Path]:
    if path.is_symlink() or path.is_file():
        yield path
    # Python corrects the file name in bytecode as it loads it.
    elif path.is_dir() and path.name != "__pycache__":
        for child in path.iterdir():
            yield from walk(child)


def main(arguments: list[str]) -> None:
    folders = list(map(os.fsencode, arguments[:4]))
    moves = dict(zip(folders[::2], folders[1::2], strict=True))
    old = re.compile(b"|".join(map(re.escape, moves)))
    for path in (file for top in arguments[4:] for file in walk(Path(top))):
        is_link = path.is_symlink()
        content = bytes(path.readlink()) if is_link else path.read_bytes()
        if not any(folder in content for folder in moves):
            continue
        if b"\0" in content:
            sys.exit(f"{path} cannot be moved.")
        moved = old.sub(lambda found: moves[found[0]], content)
        if is_link:
            path.unlink()
            path.symlink_to(os.fsdecode(moved))
        else:
            path.write_bytes(moved)


if __name__ == "__main__":
    main(sys.argv[1:])
