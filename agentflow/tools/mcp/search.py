"""Which tools a query asks for."""

import math
import re
from collections import Counter
from collections.abc import Mapping

ENOUGH_MATCHES = 8
_NAME_WEIGHT = 2
_ENDING = re.compile(r"(?<=\w{3})(ing|ies|es|ed|[esy])$")
_FILLER = re.compile(
    r"\b(an?|and|by|for|from|in|is|it|mcp|me|my|of|on|or|the|to|tools?|use|with)\b"
)


def words(text: str) -> set[str]:
    """Stems, so that `listTables` matches "listing the table"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]", " ", text).lower()
    return {_ENDING.sub("", word) for word in _FILLER.sub("", spaced).split()}


def rank(query: str, tools: Mapping[str, str]) -> list[str]:
    """The names that match, best first. `tools` gives a description for each name."""
    asked = words(query)
    in_name = {name: asked & words(name) for name in tools}
    anywhere = {name: in_name[name] | (asked & words(text)) for name, text in tools.items()}
    uses = Counter(word for found in anywhere.values() for word in found)

    def score(name: str) -> float:
        """Rare words count for more, and so does matching more of the query."""
        return len(anywhere[name]) * sum(
            math.log(1 + len(tools) / uses[word]) * (_NAME_WEIGHT if word in in_name[name] else 1)
            for word in sorted(anywhere[name])
        )

    ranked = sorted(filter(anywhere.get, tools), key=score, reverse=True)
    if not ranked:
        return []
    # Tools that match equally are kept together: "browser" means all of the browser's.
    least = max(score(ranked[0]) / 4, score(ranked[:ENOUGH_MATCHES][-1]))
    return [name for name in ranked if score(name) >= least]
