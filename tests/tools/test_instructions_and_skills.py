import pytest

from agentflow.tools.agents_md import project_instructions
from agentflow.tools.skills import find_skills, skill_tool
from tests.support.errors import refusal
from tests.support.repos import write_files
from tests.support.tools import Caller


def skill(name, description="Does a thing."):
    return f"---\nname: {name}\ndescription: {description}\n---\nSteps of {name}.\n"


def test_agents_md_comes_before_claude_md_and_is_bounded(root):
    assert project_instructions(root) == ""
    write_files(root, {"CLAUDE.md": "\ufeffUse tabs.\r\nBe brief.\r\n"})
    assert project_instructions(root) == "Use tabs.\nBe brief."
    write_files(root, {"AGENTS.md": "Rule. " * 100_000})
    assert project_instructions(root).endswith("[Read AGENTS.md for the rest.]")
    assert len(project_instructions(root)) < 21_000


@pytest.mark.parametrize(
    ("target", "text"),
    [("docs/a.md", "inside"), ("../a.md", ""), (".env", ""), (".git/config", "")],
)
def test_instructions_follow_only_harmless_links(root, target, text):
    write_files(root, {target: "inside"})
    (root / "AGENTS.md").symlink_to(target)
    assert project_instructions(root) == text


async def test_nested_instructions_arrive_once(files, root):
    rules = {"AGENTS.md": "Top.", "a/AGENTS.md": "Rule A.", "a/b/CLAUDE.md": "Rule B."}
    write_files(root, {**rules, "a/b/f": "x", "c/AGENTS.md": "Rule C.", "d/AGENTS.md": "Rule D."})
    await files.fails("read", path="a/b/none")
    assert await files.ok("read", path="a/b/f") == (
        "x\n\n[Instructions for a/, from a/AGENTS.md:]\nRule A."
        "\n\n[Instructions for a/b/, from a/b/CLAUDE.md:]\nRule B."
    )
    assert await files.ok("read", path="a/b/f") == "x"
    assert "Rule C." in await files.ok("write", path="c/new", content="")
    assert await files.ok("read", path="d/AGENTS.md") == "Rule D."


async def test_a_dependency_gives_no_instructions(files, root):
    write_files(root, {"node_modules/p/AGENTS.md": "Rule.", "node_modules/p/i.js": "x"})
    assert await files.ok("read", path="node_modules/p/i.js") == "x"


async def test_skills_are_offered_by_description_and_loaded_on_request(root, tmp_path):
    user = tmp_path / "settings"
    write_files(user, {"skills/d/SKILL.md": skill("d"), "skills/a/SKILL.md": skill("a", "Mine.")})
    write_files(user, {"skills/d/notes/more.md": "More."})
    for folder in (".agents/skills/a", ".claude/skills/b", "skills/c"):
        write_files(root, {f"{folder}/SKILL.md": skill(folder[-1])})
    write_files(root, {"skills/README.md": "x", "skills/code/x.py": "", "skills/c/run.sh": ""})
    tool = skill_tool(find_skills(root, user, None))
    assert tool.spec.description.splitlines()[1:] == [f"- {name}: Does a thing." for name in "abcd"]
    caller = Caller([tool])
    assert "in the project's skills/c/: run.sh]" in await caller.ok("skill", name="c")
    assert (await caller.ok("skill", name="d")).endswith(
        "Steps of d.\n\n[The skill's other files: notes/more.md]"
    )
    assert await caller.ok("skill", name="d", file="notes/more.md") == "More."
    assert "Skills: a, b, c, d." in await caller.fails("skill", "unknown_skill", name="e")
    assert [each.name for each in find_skills(root, user, ["c"])] == ["c"]
    with refusal("unknown_skill", "named e"):
        find_skills(root, user, ["e"])


@pytest.mark.parametrize(
    "text",
    [
        skill("a", "Use when: asked."),
        skill("'a'", '"Use when: asked."  # A comment.'),
        skill("a", ">-\n  Use when:\n  asked.\nmetadata:\n  name: other"),
        "\ufeff" + skill("a ", "Use when: asked.").replace("\n", " \r\n"),
        "---\ndescription: |\n  Use when: asked.\n---",
    ],
)
def test_front_matter_as_people_write_it(root, text):
    write_files(root, {"skills/a/SKILL.md": text})
    [found] = find_skills(root, root / "none", None)
    assert (found.name, found.description) == ("a", "Use when: asked.")


def test_a_skill_can_opt_out(root):
    write_files(root, {"skills/a/SKILL.md": skill("a", "Ships.\ndisable-model-invocation: true")})
    assert find_skills(root, root / "none", None) == []


async def test_a_skill_reaches_only_its_own_files(root, tmp_path):
    write_files(tmp_path, {"outside/SKILL.md": skill("outside")})
    write_files(root, {"skills/a/SKILL.md": skill("a"), "SKILL.md": skill("top"), ".env": "x"})
    (root / "skills/outside").symlink_to(tmp_path / "outside")
    (root / "skills/top").symlink_to("..")
    (root / "skills/a/notes.md").symlink_to("../../.env")
    skills = find_skills(root, tmp_path / "none", None)
    assert [each.name for each in skills] == ["a"]
    caller = Caller([skill_tool(skills)])
    for file in ("notes.md", "../../.env"):
        await caller.fails("skill", "outside_skill", name="a", file=file)
    await caller.fails("skill", "outside_project", name="a", file="../outside/SKILL.md")
