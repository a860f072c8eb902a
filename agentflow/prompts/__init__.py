"""What models are told, with `$name` for each placeholder.

`render("worker")` is the file `worker.md`. `render("tools.bash")` is the key `bash` of
`tools.toml`, which holds the short texts of one area.
"""

import tomllib
from functools import cache
from importlib.resources import files
from string import Template
from typing import Any


def render(prompt: str, /, **values: object) -> str:
    area, _, key = prompt.partition(".")
    template = _short_texts(area)[key] if key else _read(f"{prompt}.md")
    return Template(template).substitute(values).strip()


def render_sections(layout: str, /, **bodies: str | None) -> str:
    """Markdown with the headings of a table in `sections.toml`. Empty sections are left out."""
    sections = ((heading, bodies[key]) for key, heading in _short_texts("sections")[layout].items())
    return "\n\n".join(f"# {title}\n{body}" if title else body for title, body in sections if body)


@cache
def _short_texts(area: str) -> dict[str, Any]:
    return tomllib.loads(_read(f"{area}.toml"))


@cache
def _read(name: str) -> str:
    return (files(__name__) / name).read_text(encoding="utf-8")
