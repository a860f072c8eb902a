"""Files that are written for people, in any ecosystem."""

import re
from posixpath import basename

from agentflow.ecosystems.manifests import is_manifest

_SUFFIX = r"\.(md|markdown|rst|txt|adoc)"
_CHANGELOG = re.compile(rf"(change(s|log)|history|news|release[-_]?notes)({_SUFFIX})?", re.I)
_PROSE = re.compile(rf".*{_SUFFIX}|authors|contributors|readme", re.I)
_FOR_PROGRAMS = re.compile(
    r"(^|/)(bin|tests?|fixtures|testdata)/|(requirements|constraints).*\.txt$"
)


def is_changelog(path: str) -> bool:
    return bool(_CHANGELOG.fullmatch(basename(path)))


def is_prose(path: str) -> bool:
    is_named_so = is_changelog(path) or _PROSE.fullmatch(basename(path))
    return bool(is_named_so) and not (is_manifest(path) or _FOR_PROGRAMS.search(path))
