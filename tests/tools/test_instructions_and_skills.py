import pytest

from agentflow.tools.agents_md import local_instructions, project_instructions
from agentflow.tools.skills import find_skills, skill_tool
from tests.support.errors import refusal
from tests.support.model_server import call, plan
from tests.support.repos import commit_files, git, write_files
from tests.support.runs import deploy, task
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


def test_imports_are_followed_once_and_not_in_code(root):
    main = (
        "See @docs/a.md. Ask me@docs/no.md, not `x @docs/no.md`.\n```\n@docs/no.md\n```\n@a\\ b.md"
    )
    docs = {
        "docs/a.md": "A. @b.md @../AGENTS.md",
        "docs/b.md": "B. @a.md",
        "docs/no.md": "Unwanted.",
    }
    write_files(root, {"AGENTS.md": "@CLAUDE.md\r\n", "CLAUDE.md": main, "a b.md": "C.", **docs})
    assert project_instructions(root).split("\n\n") == [
        "@CLAUDE.md",
        f"[From CLAUDE.md:]\n{main}",
        "[From docs/a.md:]\nA. @b.md @../AGENTS.md",
        "[From docs/b.md:]\nB. @a.md",
        "[From a b.md:]\nC.",
    ]


def test_a_long_file_does_not_crowd_out_the_others(root):
    write_files(root, {"AGENTS.md": "Rule. " * 100_000, "CLAUDE.local.md": "Mine."})
    assert project_instructions(root).endswith("rest.]\n\n[From CLAUDE.local.md:]\nMine.")


def test_an_import_reads_no_secret_and_nothing_outside(repo):
    hidden = ["../out.md", "config/prod.env", ".envrc", "master.key", ".git/notes.md"]
    links = {"out.md": "../out.md", "env.md": ".envrc", "key.md": "master.key"}
    imports = [*hidden, *links, f"{repo.parent}/out.md", "tracked.json"]
    text = " ".join(f"@{path}" for path in imports)
    files = {"AGENTS.md": text, "tracked.json": "[1]", "config/prod.env": "private"}
    commit_files(repo, files)
    git(repo, "worktree", "add", "-q", worktree := repo.parent / "worktree")
    write_files(repo, dict.fromkeys(hidden, "private"))
    for name, target in links.items():
        (repo / name).symlink_to(target)
    for folder in (None, worktree):
        assert project_instructions(repo, folder) == f"{text}\n\n[From tracked.json:]\n[1]"


def test_the_supervisor_and_workers_get_ignored_instructions_too(repo):
    rules = {
        ".claude/rules/a.md": "Rule 1.",
        ".claude/rules/b.md": "---\npaths: [x]\n---\nUnwanted.",
    }
    shared = {"AGENTS.md": "@CLAUDE.md", "CLAUDE.md": "Rule 2.", "api/a.txt": "a", **rules}
    commit_files(repo, {".gitignore": "*.local.md\n.claude/CLAUDE.md\nnotes\n", **shared})
    mine = {
        ".claude/CLAUDE.md": "Rule 3.",
        "CLAUDE.local.md": "@notes/a.md",
        "notes/a.md": "Rule 4.",
    }
    write_files(repo, {**mine, "api/CLAUDE.local.md": "Rule 5."})
    read = call("read", path="api/a.txt")
    ran = deploy(repo, {None: [read, plan(task("a")), "Done."], "a": [read, "Done."]})
    for request in (ran.asked(None)[1], ran.asked("a")[1]):
        assert all(f"Rule {number}." in request.text for number in "12345")
        assert "Unwanted" not in request.text


def test_an_agent_that_reads_the_worktree_itself_is_given_only_what_that_lacks(repo):
    commit_files(repo, {"CLAUDE.md": "Shared."})
    git(repo, "worktree", "add", "-q", worktree := repo.parent / "worktree")
    write_files(repo, {"CLAUDE.local.md": "Mine."})
    assert local_instructions(repo, worktree) == "Mine."
