"""Only what was changed changes in a user's file."""

import difflib
import random
import re
from copy import deepcopy

import pytest
import yaml

from agentflow.settings.yaml_edit import edit_yaml, read_source
from tests.support.errors import refusal

HAND_WRITTEN = """\
# Our team.
---
x-common: &common   {iterations: 3, env: {PYTHON: 3.10, ID: 12345678901234567890123, ON: yes}}
name:    'Ours'   # shown in the list
description: A long line
   that goes on.
max_cost: 2.50
check: ~

agents:
    # The one that others copy.
    coder: &coder
        <<: *common
        description: "Codes. \U0001f600"
        prompt: &brief |   # kept short
            Be brief.

            # This is no comment.
        tools:
        - read   # always
        - write
        # - bash

    twin: *coder

    tester:
        <<: [*coder, *common]
        description:\tTests.
        tools: &few [ read,grep ]
            # a stray comment

    inline: {<<: *coder, prompt: *brief, tools: *few}

    folded:
        tools: read
        description:
        prompt: >
            One
            line.

    empty:

# The end.
guardrails:
-   excuse: Later.
    rebuttal: Now.
"""
TEXTS = [
    *("Plain words.", "3.10", "yes", "tRue", "1e3", "~", "", " padded ", "a: b # c", "*star"),
    *("two\nlines", "ended\n", "\nblank first", "blank last\n\n", 'it\'s "so"', "a,[b]{c}?"),
    *("tab\there", "é \U0001f600\u2028\x85", "a:\xa0b", "x\r\ny", "- dash", "a \n  b", "# no"),
]


def data(text):
    return read_source(text, "file").data


def edited(text, change, renames=None):
    wanted = data(text) or {}
    change(wanted)
    return edit_yaml(text, "file", wanted, renames)


def changed_lines(before, after):
    lines = difflib.ndiff(before.splitlines(keepends=True), after.splitlines(keepends=True))
    return [line.rstrip("\n") for line in lines if line[0] in "+-"]


def role(name, **fields):
    return lambda team: team["agents"].setdefault(name, {}).update(fields)


@pytest.mark.parametrize(
    ("change", "lines"),
    [
        (
            role("new", prompt="One.\nTwo.", tools=["read"]),
            [
                *("+     new:", "+         prompt: |-", "+             One.", "+             Two."),
                *("+         tools: [read]", "+ "),
            ],
        ),
        (
            lambda team: team.update(name="on"),
            ["- name:    'Ours'   # shown in the list", "+ name:    'on'   # shown in the list"],
        ),
        (
            role("twin", description="Copies."),
            [
                "-     twin: *coder",
                "+     twin:",
                "+         <<: *coder",
                "+         description: Copies.",
            ],
        ),
        (role("tester", prompt="Test."), ["+         prompt: Test."]),
        (
            role("folded", description="3.10"),
            ["-         description:", "+         description: '3.10'"],
        ),
        (
            lambda team: team["guardrails"].append({"excuse": "a", "rebuttal": "b"}),
            ["+ - excuse: a", "+   rebuttal: b"],
        ),
        (lambda team: team["agents"].pop("empty"), ["-     empty:", "- "]),
    ],
)
def test_an_edit_touches_only_its_own_lines(change, lines):
    assert sorted(changed_lines(HAND_WRITTEN, edited(HAND_WRITTEN, change))) == sorted(lines)


def test_one_item_of_a_list_changes_and_the_others_keep_their_comments():
    text = "tools:\n  - read  # a\n  - grep  # b\n  - edit  # c\n"
    after = edited(text, lambda team: team.update(tools=["read", "edit", "bash"]))
    assert after == "tools:\n  - read  # a\n  - edit  # c\n  - bash\n"


def test_roles_that_share_an_anchor_keep_their_values():
    text = "agents:\n  a: &a\n    prompt: Old.\n  b:\n    <<: *a  # same\n"
    after = edited(text, role("a", prompt="New.", tools=["read"]))
    assert after == (
        "agents:\n  a: &a\n    prompt: New.\n    tools: [read]\n"
        "  b:\n    <<: *a  # same\n    prompt: Old.\n    tools: null\n"
    )


def test_the_heirs_of_a_removed_role_keep_its_numbers_as_they_were_spelt():
    after = edited(HAND_WRITTEN, lambda team: team["agents"].pop("coder"))
    document = read_source(after, "file")
    assert document.spelling["agents", "twin", "env", "PYTHON"] == "3.10"
    assert document.data["agents"]["twin"] == data(HAND_WRITTEN)["agents"]["twin"]


def test_renamed_keys_keep_their_places():
    text = "agents:\n  a: {prompt: A}  # first\n  'b': {prompt: B}\n"
    wanted = {"agents": {"b": {"prompt": "A"}, "a": {"prompt": "B"}}}
    after = edit_yaml(text, "file", wanted, {"agents": {"a": "b", "b": "a"}})
    assert after == "agents:\n  b: {prompt: A}  # first\n  'a': {prompt: B}\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "agents:\n  a: {}\n"),
        ("# Nothing yet.\n", "# Nothing yet.\nagents:\n  a: {}\n"),
        ("---\n", "---\nagents:\n  a: {}\n"),
        ("\ufeffcount: 2\r\n", "\ufeffcount: 2\r\nagents:\r\n  a: {}\r\n"),
        ("count: 2\r\nx-a: 1", "count: 2\r\nx-a: 1\r\nagents:\r\n  a: {}"),
        ("count: 2\r", "count: 2\ragents:\r  a: {}\r"),
        ("agents:  # none\ncount: 2\n...\n", "agents:  # none\n  a: {}\ncount: 2\n...\n"),
        ("agents: {}\n", "agents:\n  a: {}\n"),
        ("  count: 2\n", "  count: 2\n  agents:\n    a: {}\n"),
        ('{\n  "count": 2\n}\n', '{\n  "count": 2,\n  agents: {a: {}}\n}\n'),
        ("{}", "{agents: {a: {}}}"),
        ("x-a: &a {b: {}}\nagents: *a\n", "x-a: &a {b: {}}\nagents:\n  a: {}\n"),
    ],
)
def test_the_form_of_the_file_stays(before, after):
    assert edited(before, lambda team: team.update(agents={"a": {}})) == after


FLOW_LIST = "a: [\n  read,  # one\n  # two\n  grep  # three\n]\n"


@pytest.mark.parametrize(
    ("before", "value", "after"),
    [
        (
            "a:  # one\n  # two\n  b: 1  # own\n  # three\n",
            {},
            "a: {}  # one\n  # two\n  # three\n",
        ),
        ("a:\n  # one\n  - b\n", [], "a: []\n  # one\n"),
        (FLOW_LIST, ["read"], "a: [\n  read  # one\n  # two\n]\n"),
        (FLOW_LIST, ["grep"], "a: [\n  # two\n  grep  # three\n]\n"),
        (FLOW_LIST, ["read", "grep", "b"], FLOW_LIST.replace("  # three", ",  # three\n  b")),
        ("a: [b,  # one\n  c]\n", ["b"], "a: [b  # one\n  ]\n"),
        ("a:\n  - # well-known\n    b: 1\n  - c\n", ["c"], "a:\n  - c\n"),
        ("a:\n  - # well-known\n    b\n", ["b", "c"], "a:\n  - # well-known\n    b\n  - c\n"),
        ("a:  # one\n  # two\n  b  # three\n", "c", "a:  # one\n  # two\n  c  # three\n"),
        ("a:\n- b  # one\n- c  # two\n", ["c", "b"], "a:\n- c  # one\n- b  # two\n"),
        ("a:\n  tools:\n  - b  # own\n", {"tools": ["c"]}, "a:\n  tools: [c]\n"),
    ],
)
def test_comments_stay_where_they_were(before, value, after):
    assert edit_yaml(before, "file", {"a": value}) == after


def test_an_edit_that_would_lose_a_comment_is_refused():
    with refusal("cannot_write", "`a`"):
        edit_yaml("a: &a  # one\n  b  # two\n", "file", {"a": "c"})


@pytest.mark.parametrize("word", ["True", "tRue", "-0", "1.50e3", "~", ""])
def test_an_inherited_word_keeps_its_spelling(word):
    text = f"a: &a\n  env:\n    X: {word}\nb:\n  <<: *a  # same\n"
    after = edited(text, lambda team: team.pop("a"))
    assert read_source(after, "file").spelling["b", "env", "X"] == word and "# same" in after


@pytest.mark.parametrize(
    ("before", "change", "after"),
    [
        ("a: 1\nb: >\n  One\n  two.", {"a": 2}, "a: 2\nb: >\n  One\n  two."),
        ("b: >\n  One\n  two.", {"c": 2}, "b: >-\n  One\n  two.\nc: 2"),
        ("b: |+\n  One\n\n", {"c": 2}, "b: |+\n  One\n\nc: 2\n"),
    ],
)
def test_a_block_that_ends_the_file_is_not_rewritten(before, change, after):
    assert edited(before, lambda team: team.update(change)) == after


def without_nulls(value):
    if not isinstance(value, dict):
        return value
    return {key: without_nulls(part) for key, part in value.items() if part is not None}


def change_at_random(team, chance):
    name = chance.choice([*team["agents"], "new", "010"])
    if chance.random() < 0.15:
        team["agents"].pop(name, None)
        return
    fields = team["agents"][name] = team["agents"].get(name) or {}
    key = chance.choice(["prompt", "description", "tools"])
    if chance.random() < 0.2:
        fields.pop(key, None)
    elif key == "tools":
        fields[key] = chance.sample(["read", "grep", "write", "a__*"], chance.randrange(4))
    else:
        fields[key] = chance.choice(TEXTS)


@pytest.mark.slow_after_first
@pytest.mark.parametrize("seed", range(30))
def test_random_edits_give_the_wanted_data_and_leave_the_rest(seed):
    chance = random.Random(seed)
    newline = chance.choice(["\n", "\r\n"])
    original = chance.choice(["", "\ufeff"]) + HAND_WRITTEN.replace("\n", newline)
    text = original = original.removesuffix(chance.choice(["", newline]))
    for _ in range(4):
        wanted = deepcopy(data(text))
        change_at_random(wanted, chance)
        text = edit_yaml(text, "file", wanted)
        assert without_nulls(data(text)) == without_nulls(wanted)
    assert text.startswith(original[: original.index("agents:")])
    assert text.endswith(original[original.index("# The end.") :])
    assert text.count("\n") == text.count(newline)
    roles = yaml.load(text, yaml.CSafeLoader)["agents"].values()
    assert [(one or {}).get("prompt") for one in roles] == [
        (one or {}).get("prompt") for one in wanted["agents"].values()
    ]


# A comment names the role, the key and the tool that it may be removed with.
COMMENTED = """\
agents:  # of
  # of
  a:  # of a
    # of a
    prompt:  # of a prompt
      # of a prompt
      Be brief.  # of a prompt
  b:
    tools: [  # of b tools
      read,  # of b tools read
      # of b tools
      grep  # of b tools grep
    ]
    # of b
  c:
    tools:
      # of c tools
      - # of c tools read (well-known)
        read
"""


@pytest.mark.parametrize("seed", range(60))
def test_random_edits_keep_the_comments_of_all_that_stays(seed):
    def comments(text):
        return [words.split() for words in re.findall(r"# of([ \w]*)", text)]

    def has(holder, step=None, *rest):
        if step is None or step not in (holder or ()):
            return step is None
        return not rest or has(holder[step], *rest)

    chance = random.Random(seed)
    text = COMMENTED.replace("\n", chance.choice(["\n", "\r\n"]))
    for _ in range(6):
        wanted = data(text)
        change_at_random(wanted, chance)
        for fields in wanted["agents"].values():  # The page keeps the order of a role's tools.
            fields.get("tools", []).sort(key=["read", "grep", "write", "a__*"].index)
        kept = [owner for owner in comments(text) if has(wanted["agents"], *owner)]
        text = edit_yaml(text, "file", wanted)
        assert data(text) == wanted
        assert [owner for owner in comments(text) if has(wanted["agents"], *owner)] == kept
