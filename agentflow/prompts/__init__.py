"""What models are told, with `$name` for each placeholder.

`render("worker")` is the file `worker.md`. `render("tools.bash")` is the key `bash` of
`tools.toml`, which holds the short texts of one area.
"""

import tomllib
from functools import cache
from importlib.resources import files
from string import Template


def render(prompt: str, /, **values: object) -> str:
    area, _, key = prompt.partition(".")
    template = _short_texts(area)[key] if key else _read(f"{prompt}.md")
    return Template(template).substitute(values).strip()


@cache
def _short_texts(area: str) -> dict[str, str]:
    return tomllib.loads(_read(f"{area}.toml"))


@cache
def _read(name: str) -> str:
    return (files(__name__) / name).read_text(encoding="utf-8")
