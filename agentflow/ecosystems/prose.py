"""Files that are written for people, in any ecosystem."""

import re
from posixpath import basename

from agentflow.ecosystems.manifests import is_manifest

_SUFFIX = r"\.(md|markdown|rst|txt|adoc)"
_CHANGELOG = re.compile(rf"(change(s|log)|history|news|release[-_]?notes)({_SUFFIX})?", re.I)
_PROSE = re.compile(rf".*{_SUFFIX}|authors|contributors|readme", re.I)


def is_changelog(path: str) -> bool:
    return bool(_CHANGELOG.fullmatch(basename(path)))


def is_prose(path: str) -> bool:
    return is_changelog(path) or (bool(_PROSE.fullmatch(basename(path))) and not is_manifest(path))
