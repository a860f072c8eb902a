"""A home-made runner may count its failures in its last lines, and still exit with 0."""

import re

_KINDS = r"passed|failed|failures?|errors?|skipped|run|total|tests?"
_LABEL = re.compile(r"^\s*\w+( \w+)?: +(?=\d+ \w)")
_COUNT = re.compile(
    rf"(\d+) (?:tests? )?({_KINDS})|(?:tests? )?({_KINDS})(?: tests?)? *[:=] *(\d+)", re.I
)


def counts_failures(output: str) -> bool:
    return any(map(_counts_failures, output.rstrip().rsplit("\n", 5)[-5:]))


def _counts_failures(line: str) -> bool:
    """The line must hold counts alone, since a test's name may look like one."""
    parts = re.split("[,;|]", _LABEL.sub("", line))
    matches = [_COUNT.fullmatch(part.strip(" \t\r=-*.")) for part in parts]
    return all(matches) and any(
        (match[2] or match[3]).lower().startswith("fail") and (match[1] or match[4]).strip("0")
        for match in matches
        if match
    )
