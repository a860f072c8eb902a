"""The team builder's edits of agentflow.yaml, below the browser."""

import os
import stat
from copy import deepcopy

import pytest

from agentflow.server.service import Service
from agentflow.server.team_file import TeamEdit, preview_edit, save_edit, save_whole
from agentflow.server.teams import project
from agentflow.settings.layers import read_layer
from agentflow.settings.paths import locate
from tests.support.errors import refusal
from tests.support.repos import commit_files, write_files

TEAM = """\
# Ours.
agent: coder  # the usual one
agents:
  coder:
    prompt: Code.
    tools: [read, write]
  critic: {prompt: Judge., tools: read}
  pair: {group: [coder, critic]}
"""
TRUSTED = """\
base_url: http://127.0.0.1:1/v1
sandbox: {network: true}
tool_folders: [tools]
supervisor: {prompt: ../boss.md}
agents:
  outside: {command: [make], sandbox: false}
  coder: {prompt: README.md}
"""
NEW = {"id": "+1", "name": "new", "prompt": "Help."}


class Builder:
    """Does what the page does."""

    def __init__(self, repo, text):
        self.file = repo / "agentflow.yaml"
        if text is not None:
            self.file.write_text(text)
        self.paths = locate(repo, os.environ)
        self.before = preview_edit(self.paths, TeamEdit())["team"]
        self.team = deepcopy(self.before)
        self.roles = {role["id"]: role for role in self.team["roles"]}
        self.keep = {}

    @property
    def edit(self):
        return TeamEdit(before=self.before, after=self.team, keep=self.keep)

    def preview(self):
        return preview_edit(self.paths, self.edit)

    def save(self):
        save_edit(self.paths, self.edit)
        return self.file.read_text()

    def refuses(self, code, message=None):
        before = self.file.read_bytes()
        with refusal(code, message):
            self.save()
        assert self.file.read_bytes() == before


def test_a_renamed_role_keeps_its_place_and_what_names_it_follows(repo):
    builder = Builder(repo, TEAM + "tasks: [{id: a, goal: A., agent: coder}]\n")
    before = builder.file.read_text()
    builder.roles["coder"]["name"] = "maker"
    assert builder.save() == before.replace("coder", "maker")


def test_empty_values_stay(repo):
    text = "name:\ndescription: ''\nexamples: []\nguardrails:\nsupervisor:\nreview: ~\n"
    text += "agents:\n  a:\n  b: {prompt: '', description: null, tools: []}\n"
    builder = Builder(repo, text)
    assert builder.save() == text
    builder.team["roles"].append(NEW)
    assert builder.save() == text + "  new:\n    prompt: Help.\n"


def test_a_role_takes_the_name_of_a_removed_one(repo):
    builder = Builder(repo, "agents:\n  a: {prompt: A}\n  b: {prompt: B}  # stays\n")
    builder.team["roles"] = [builder.roles["b"] | {"name": "a"}]
    assert builder.save() == "agents:\n  a: {prompt: B}  # stays\n"


def test_the_link_and_the_mode_stay(repo):
    write_files(repo, {"config/team.yml": TEAM})
    (repo / "config/team.yml").chmod(0o600)
    (repo / "agentflow.yaml").symlink_to("config/team.yml")
    builder = Builder(repo, None)
    builder.team["roles"].append(NEW)
    assert builder.save() == TEAM + "  new:\n    prompt: Help.\n"
    save_whole(builder.paths, TEAM, overwrite=True)
    assert builder.file.is_symlink() and builder.file.read_text() == TEAM
    assert stat.S_IMODE(builder.file.stat().st_mode) == 0o600
    assert [path.name for path in (repo / "config").iterdir()] == ["team.yml"]


def test_a_link_out_of_the_repository_is_not_followed(repo):
    write_files(repo.parent, {"elsewhere.yaml": TEAM})
    (repo / "agentflow.yaml").symlink_to("../elsewhere.yaml")
    with refusal("bad_flow_path", "is a link"):
        Builder(repo, None)


def test_no_file_is_made_beside_a_misnamed_one(repo):
    write_files(repo, {"agentflow.yml": TEAM})
    with refusal("bad_path", "Rename it"):
        Builder(repo, None)


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (b"agents: [", "bad_syntax"),
        (b"- a list", "bad_value"),
        (b"agnets: {}", "unknown_key"),
        (b"name: caf\xe9", "not_utf8"),
    ],
)
def test_a_file_that_has_broken_is_not_saved_over(repo, content, code):
    builder = Builder(repo, TEAM)
    builder.team["roles"].append(NEW)
    builder.file.write_bytes(content)
    builder.refuses(code)


def test_edits_on_disk_and_on_the_page_are_joined(repo):
    builder = Builder(repo, TEAM)
    builder.roles["coder"] |= {"description": "Codes.", "tools": ["read", "write", "edit"]}
    on_disk = TEAM.replace("Code.", "Code well.").replace("[read, write]", "[grep, write]")
    builder.file.write_text(on_disk + "count: 2\n")
    mine = "[grep, write, edit]\n    description: Codes."
    assert builder.save() == on_disk.replace("[grep, write]", mine) + "count: 2\n"


@pytest.mark.parametrize(("side", "prompt"), [("mine", "Mine."), ("file", "Again.")])
def test_two_edits_of_one_thing_wait_for_a_choice(repo, side, prompt):
    builder = Builder(repo, TEAM)
    builder.roles["coder"]["prompt"] = "Mine."
    for theirs in ("Theirs.", "Again."):  # A choice does not hold for a later change.
        builder.file.write_text(TEAM.replace("Code.", theirs))
        builder.refuses("edit_conflict")
        [conflict] = builder.preview()["conflicts"]
        assert (conflict["mine"], conflict["file"]) == ("Mine.", theirs)
        builder.keep[conflict["id"]] = side
    assert builder.save() == TEAM.replace("Code.", prompt)


def test_a_removal_conflicts_with_any_change_of_the_role(repo):
    builder = Builder(repo, TEAM)
    builder.team["roles"].remove(builder.roles["pair"])
    builder.file.write_text(TEAM.replace("critic]}", "critic], max_turns: 2}"))
    builder.refuses("edit_conflict")
    builder = Builder(repo, TEAM)
    builder.roles["pair"]["description"] = "Both."
    builder.file.write_text(TEAM[: TEAM.index("  pair")])
    builder.refuses("edit_conflict")


def test_a_role_that_was_removed_on_disk_is_kept_whole(repo):
    builder = Builder(repo, "agents:\n  a: {command: [make], approval: true, env: {V: 3.10}}\n")
    builder.roles["a"]["description"] = "Builds."
    builder.file.write_text("count: 2\n")
    builder.keep[builder.preview()["conflicts"][0]["id"]] = "mine"
    answer = builder.preview()  # The page goes on from the joined team.
    builder.before, builder.team = answer["saved"], answer["team"]
    builder.team["roles"][0]["other"]["sandbox"] = "false"
    builder.refuses("team_needs_trust")
    del builder.team["roles"][0]["other"]["sandbox"]
    builder.save()
    whole = {"description": "Builds.", "command": ["make"], "approval": True, "env": {"V": "3.10"}}
    assert read_layer(repo)["agents"] == {"a": whole}


def test_tools_keep_their_comments_in_whatever_order_they_are_ticked(repo):
    builder = Builder(repo, text := "agents:\n  a:\n    tools:\n    - grep  # Why.\n")
    builder.roles["a"]["tools"] = ["read", "grep"]
    assert builder.save() == text + "    - read\n"


def test_the_last_guardrail_goes_without_the_comments_around_it(repo):
    builder = Builder(repo, "guardrails:\n  # For later.\n  - {excuse: a, rebuttal: b}\n")
    builder.team["guardrails"] = []
    assert builder.save() == "guardrails: []\n  # For later.\n"


@pytest.mark.parametrize(
    ("more", "names"),
    [("", ["w"]), ("attempts: 2", ["w"]), ("agent: w\nattempts: [w, builtin]", ["w", "builtin"])],
)
def test_the_preview_names_all_who_get_a_task_with_no_role(repo, more, names):
    preview = Builder(repo, "agents: {w: {tools: [read, write]}}\n" + more).preview()
    assert [role["name"] for role in preview["defaults"]] == names


def test_a_file_that_needs_trust_can_be_edited_elsewhere(repo):
    builder = Builder(repo, TRUSTED)
    builder.team["roles"].append(NEW)
    assert builder.save() == TRUSTED + "  new:\n    prompt: Help.\n"


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda it: it.roles["outside"].update(prompt="More."), "team_needs_trust"),
        (lambda it: it.roles["outside"].update(name="other"), "team_needs_trust"),
        (lambda it: it.team["roles"].pop(0), "team_needs_trust"),
        (lambda it: it.team.update(agent="codex"), "team_needs_trust"),
        (lambda it: it.roles["coder"].update(prompt="../boss.md"), "team_needs_trust"),
        (lambda it: it.roles["coder"].update(prompt="./.env"), "bad_team"),
        (lambda it: it.roles["coder"].update(tools=["raed"]), "unknown_tool"),
        (lambda it: it.roles["coder"].update(name="a b"), "bad_role"),
        (lambda it: it.roles["coder"].update(name=""), "bad_role"),
        (lambda it: it.team.update(review="nobody"), "unknown_role"),
    ],
)
def test_what_the_page_may_not_save(repo, change, code):
    builder = Builder(repo, TRUSTED)
    change(builder)
    assert builder.preview()["problem"]["code"] == code
    builder.refuses(code)


def test_fields_that_are_only_shown_are_never_written(repo):
    builder = Builder(repo, "")
    shown = {"kind": "command", "other": {"command": '["make"]', "sandbox": "false"}}
    builder.team["roles"].append(NEW | shown)
    assert builder.save() == "agents:\n  new:\n    prompt: Help.\n"


def test_a_whole_text_with_an_unknown_tool_is_refused(repo):
    with refusal("unknown_tool"):
        save_whole(locate(repo, os.environ), "agents: {a: {tools: [raed]}}", overwrite=True)
    assert not (repo / "agentflow.yaml").exists()


def test_flows_with_typos_are_listed_and_other_tools_files_are_not(repo):
    ours = {
        "a.yaml": "tasks:\n  - {id: a, gaol: A., command: [make]}\n",
        "b.yaml": "taks:\n  - {id: a, goal: A.}\n",
        "c.yaml": "tasks:\n  - id: a\n   goal: A.\n",
        "d.json": '{\n  "tasks": [{"id": "a", "goal": "A.", "needs": ["b"]}]\n}',
        "e.yaml": "agents: {a: {prompt: A., tools: [raed]}}\n",
        "f.yaml": "Tasks: [{id: a, goal: A.}]\n",
        "flow.yaml": "taks: [{id: a, command: [make]}]\n",
        "g.yaml": "tasks\n  - id: a\n    goal: A.\n",
        "h.yaml": "tasks: [{id: a, goal: A., input: {label: bug}, neds: []}]\n",
        "i.yaml": "agnets: {a: {tools: [read]}}\n",
        "teams/a.yaml": "members: {a: {}}\n",
    }
    others = {
        "Taskfile.yml": "version: '3'\ntasks: {clean: {prompt: Sure?, cmds: [make]}}\n",
        ".vscode/tasks.json": '{\n  "version": "2.0.0",\n  "tasks": [{"command": "make"}]\n}',
        ".github/workflows/ci.yml": "jobs: {a: {steps: [{id: a, with: {prompt: A.}}]}}\n",
        ".github/workflows/git-flow.yml": "jobs: {a: {steps: [{id: a, with: {goal: A.}}]}}\n",
        "flows/Taskfile.yml": "version: '3'\ntasks: {build: {cmds: [make]}}\n",
    }
    write_files(repo, ours | others)
    teams = project(Service(repo, {}, 1))["teams"][1:]
    assert [team["path"] for team in teams] == list(ours)
    assert all(team["error_details"]["code"] for team in teams)


def test_a_file_that_was_ours_stays_listed_however_it_breaks(repo):
    service, team = Service(repo, {}, 1), "agents: {a: {prompt: A.}}\n"
    write_files(repo, {"listed.yaml": team})
    project(service)
    write_files(repo, {"listed.yaml": "name N\n"})
    commit_files(repo, {"committed.yaml": team})
    write_files(repo, {"committed.yaml": "name N\n"})
    broken = [team["path"] for team in project(service)["teams"] if team["error"]]
    assert broken == ["committed.yaml", "listed.yaml"]


def test_a_model_with_no_provider_is_offered_with_the_default_models(repo):
    models = "models: {small: {}, 'llama3:8b': {}, 'anthropic:other': {}}\n"
    write_files(repo, {"agentflow.yaml": "model: openai:large\n" + models})
    offered = project(Service(repo, {}, 1))["models"]
    assert offered == ["openai:small", "openai:llama3:8b", "anthropic:other"]
