"""Agent Skills: folders with a SKILL.md, offered by name and loaded only when a model asks."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from agentflow.core.errors import InputError, ToolError
from agentflow.core.messages import ToolResult
from agentflow.core.protocols import Tool
from agentflow.core.text import headline, listing
from agentflow.core.threads import in_thread
from agentflow.prompts import render
from agentflow.tools.arguments import declare
from agentflow.tools.folder import Folder
from agentflow.tools.reading import read_page
from agentflow.tools.toolbox import MAX_RESULT_CHARS
from agentflow.tools.tree import File, child

SKILL_FOLDERS = (".agents/skills", ".claude/skills", "skills")
_MAIN_FILE = "SKILL.md"
_MAX_DESCRIPTION_CHARS = 1024  # The format's own limit.
_MAX_OFFER_CHARS = 8000
_MAX_LISTED_FILES = 50


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    tree: Folder
    folder: str  # Its name in `tree`.

    def load(self, file: str) -> File | list[str]:
        name = self.tree.resolve(child(self.folder, file))
        if not f"{name}/".startswith(child(self.folder, "")):
            raise ToolError(f"{file} is not one of the skill's files.", code="outside_skill")
        return self.tree.load(name)


def find_skills(root: Path, user_settings: Path, only: Collection[str] | None) -> list[Skill]:
    """A repository's skill hides the user's of the same name. `only` is a role's `skills`."""
    skills: dict[str, Skill] = {}
    for skill in filter(None, map(_with_description, _candidates(root, user_settings))):
        skills.setdefault(skill.name, skill)
    if unknown := [name for name in only or () if name not in skills]:
        cure = f"Those whose {_MAIN_FILE} has a description are: {listing(list(skills)) or 'none'}."
        raise InputError(f"There is no skill named {listing(unknown)}.", cure, code="unknown_skill")
    return [skill for skill in skills.values() if only is None or skill.name in only]


def skill_tool(skills: Sequence[Skill], max_chars: int = MAX_RESULT_CHARS) -> Tool:
    by_name = {skill.name: skill for skill in skills}
    each = max(_MAX_OFFER_CHARS // max(len(skills), 1), 80)
    lines = [f"- {skill.name}: {headline(skill.description, each)}" for skill in skills]
    text = "\n".join([render("tools.skill"), *lines])
    spec = declare("skill", text, {"name": "string"}, {"file": "string", "offset": "integer"})

    def load(name: str, file: str = "", offset: int = 1) -> ToolResult:
        if name not in by_name:
            cure = f"Skills: {', '.join(by_name)}."
            raise ToolError(f"There is no skill named {name}.", cure, code="unknown_skill")
        skill, shown = by_name[name], file or _MAIN_FILE
        result = read_page(shown, skill.load(shown), max_chars * 4 // 5, offset)
        return result if file else replace(result, text=result.text + _other_files(skill))

    return Tool(spec, lambda arguments: in_thread(load, **arguments), read_only=True)


def _candidates(root: Path, user_settings: Path) -> Iterator[Skill]:
    project = Folder(root)
    for parent in SKILL_FOLDERS:
        entries: File | list[str] = []
        with suppress(ToolError):
            entries = project.load(project.resolve(parent))
        for entry in entries if isinstance(entries, list) else ():
            with suppress(ToolError):
                # A link to the top would make a skill of the whole checkout, .env included.
                if (folder := project.resolve(f"{parent}/{entry}")) != ".":
                    yield Skill(entry.rstrip("/"), "", project, folder)
    for path in sorted((user_settings / "skills").glob("*")):
        yield Skill(path.name, "", Folder(path), ".")


def _with_description(skill: Skill) -> Skill | None:
    fields = {}
    with suppress(ToolError):
        if isinstance(file := skill.load(_MAIN_FILE), File):
            fields = _front_matter(file.text())
    description = fields.get("description", "")[:_MAX_DESCRIPTION_CHARS]
    if not description or fields.get("disable-model-invocation", "").lower() == "true":
        return None
    return replace(skill, name=fields.get("name", "")[:64] or skill.name, description=description)


def _front_matter(text: str) -> dict[str, str]:
    """Parse each field alone, since descriptions often have a bare ": ", which is not YAML."""
    import yaml

    head = re.match(r"(?s)\s*---[ \t]*\n(.*?\n)---", text[:20_000])
    fields = {}
    for entry in re.finditer(r"(?m)^([\w-]+) *:(.*\n(?:[ \t].*\n|\n)*)", head[1] if head else ""):
        value = entry[2]
        with suppress(yaml.YAMLError, RecursionError):
            if isinstance(parsed := yaml.load(f"value: {value}", yaml.BaseLoader)["value"], str):
                value = parsed
        fields[entry[1]] = " ".join(value.split())
    return fields


def _other_files(skill: Skill) -> str:
    prefix = child(skill.folder, "")
    found = skill.tree.walk(skill.folder, lambda name: name != prefix + _MAIN_FILE)
    names = [name.removeprefix(prefix) for name, _ in islice(found, _MAX_LISTED_FILES)]
    where = f", in the project's {prefix}" if prefix else ""
    return f"\n[The skill's other files{where}: {', '.join(names)}]" if names else ""
