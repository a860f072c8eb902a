"""Puts our parts of a pull request's text into the repository's template.

Each part lies between two markers, so that an update leaves alone what people wrote around it.
"""

import re
from collections.abc import Mapping, Sequence

from agentflow.git.repository import Repository

# For each part, the headings that it belongs under, the best first.
_HEADINGS = {
    "evidence": (r"\btest|verif|validat|evidence|\bqa\b",),
    "closes": (r"\bissues?\b|ticket|\bcloses\b|\bfixes\b",),
    "summary": (r"summary|descri|\bwhat\b|overview", r"change|purpose|motivation|\bwhy\b"),
}
_NEVER = re.compile(r"check ?list|\b(type|kind)s? of\b|breaking|changelog", re.I)
_STRUCTURE = re.compile(
    r"<!--.*?(-->|\Z)|^```.*?^```"
    r"|(?P<heading>^#{1,6} [^\n]*|^\*\*[^\n]+\*\*:?[ \t]*$|^\w[^\n]*\n(===+|---+)[ \t]*$)"
    r"|(?P<blank>^(closes|fixes|resolves):? *#(?!\d)[ \t]*([(<\[{][^\n]*[)>\]}]|\w+|\.+)?[ \t]*$)",
    re.S | re.M | re.I,
)


def read_template(repo: Repository, commit: str, patterns: Sequence[str]) -> str:
    """Empty if there is none, or if there are several to choose from."""
    paths = repo.ls_tree(commit)
    for pattern in patterns:
        if len(found := [path for path in paths if re.fullmatch(pattern, path, re.I)]) == 1:
            return (repo.cat_file(commit, found[0]) or b"").decode("utf-8-sig", "replace")
    return ""


def fill(template: str, parts: Mapping[str, str]) -> str:
    """The template with our parts in it. Its boxes stay unticked, for a person to tick."""
    text = "\n".join(template.splitlines()).strip()
    found = list(_STRUCTURE.finditer(text))
    headings = [one for one in found if one["heading"]]
    ends = [*(one.start() for one in headings[1:]), len(text)]
    free = {end: one[0] for one, end in zip(headings, ends, strict=False)}
    free = {end: heading for end, heading in free.items() if not _NEVER.search(heading)}
    places = {"summary": (0, 0), "evidence": (len(text), len(text))}
    for name, patterns in _HEADINGS.items():
        fits = (end for each in patterns for end in free if re.search(each, free[end], re.I))
        if (end := next(fits, None)) is not None:
            places[name] = end, end
            if name == "evidence":  # "Describe your tests" is no place for the summary.
                del free[end]
    if parts["closes"] and (blank := next((one for one in found if one["blank"]), None)):
        places["closes"] = blank.span()
    places.setdefault("closes", places["summary"])
    pieces, done = [], 0
    for name in sorted(parts, key=places.__getitem__):
        start, end = places[name]
        pieces += [text[done:start], parts[name] and _marked(name, parts[name])]
        done = end
    return "\n\n".join(filter(None, (piece.strip("\n") for piece in [*pieces, text[done:]])))


def refill(text: str, parts: Mapping[str, str]) -> str:
    """The pull request's present text, with each of our parts renewed."""
    for name, part in parts.items():
        opening, closing = (re.escape(_marker(name, end)) for end in ("", "/"))
        if old := re.search(rf"^{opening}.*?^{closing}", text, re.S | re.M):
            text = text[: old.start()] + _marked(name, part) + text[old.end() :]
        elif part:
            text = f"{text}\n\n{_marked(name, part)}".lstrip()
    return text


def _marked(name: str, part: str) -> str:
    return f"{_marker(name)}\n\n{part}\n\n{_marker(name, '/')}"


def _marker(name: str, end: str = "") -> str:
    return f"<!-- {end}agentflow:{name} -->"
