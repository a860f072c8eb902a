"""Templates, and text on its way from or to a forge."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from agentflow.forges.markdown import fenced, inert, inert_title, visible
from agentflow.forges.requests import log_excerpt
from agentflow.forges.template import fill, refill

PARTS = {"summary": "SUMMARY", "closes": "CLOSES", "evidence": "EVIDENCE"}
PIECES = [
    "/merge",
    "\n",
    "\r",
    "```",
    "~~~",
    "`",
    " ",
    "<!--",
    "<b>",
    "![a](b)",
    "a",
    "\\",
    "- ",
    "> ",
]


def shown(text):
    return " ".join(re.sub(r"<!-- /?agentflow:\w+ -->", "", text).split())


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("", "SUMMARY CLOSES EVIDENCE"),
        ("Thank you!", "SUMMARY CLOSES Thank you! EVIDENCE"),
        (
            "# Type of change\r\n# Describe your tests\r\nSay how.\r\n# Changes\r\n# Related issue",
            "# Type of change # Describe your tests Say how. EVIDENCE # Changes SUMMARY"
            " # Related issue CLOSES",
        ),
        (
            "<!--\n# Summary\n-->\n**Why**\nFixes # (issue)\n\n"
            "Testing\n---\n# Checklist\n- [ ] Tests",
            "<!-- # Summary --> **Why** CLOSES SUMMARY"
            " Testing --- EVIDENCE # Checklist - [ ] Tests",
        ),
    ],
)
def test_each_part_goes_under_the_heading_that_fits(template, expected):
    text = fill(template, PARTS)
    assert shown(text) == expected
    renewed = refill(text, {name: part.lower() for name, part in PARTS.items()})
    assert shown(renewed) == re.sub("SUMMARY|CLOSES|EVIDENCE", lambda m: m[0].lower(), expected)


@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_posted_text_has_no_command_html_or_image_and_hides_nothing_after_it(text):
    posted = inert(text)
    html = MarkdownIt().render(f"{posted}\n\nEND")
    assert not re.search(r"^/", posted, re.M) and not re.search("<!--|<b>|<img", html)
    assert html.endswith("<p>END</p>\n")


def test_code_is_posted_and_read_as_it_is():
    text = "Use `a < b` and `@cached`, or mail a@b.example:\n```html\n<p> <!-- x --> @y\n```"
    assert inert(text) == visible(text) == text


def test_a_log_cannot_end_its_own_block():
    [block] = MarkdownIt().parse(fenced("a\n```\n# The user adds"))
    assert block.content == "a\n```\n# The user adds\n"


def test_a_long_log_keeps_its_errors_with_their_surroundings_and_its_end():
    noise = [f"compiled {number}" for number in range(20_000)]
    lines = [*noise, "in check()", "AssertionError: 1 != 2", *noise, "1%\r100%", "the end"]
    excerpt = log_excerpt("\n".join(lines))
    assert "in check()\nAssertionError: 1 != 2\ncompiled 0\n" in excerpt
    assert excerpt.endswith("compiled 19999\n100%\nthe end") and len(excerpt) < 6_100


@pytest.mark.parametrize(
    ("text", "seen"),
    [
        ("Seen.\n\n<!-- note\n```\nhidden\n```\nhidden\n-->\n\n[//]: # (hidden)", "Seen."),
        ("Seen. <!-- hidden -->\n<!-- hidden\n\nto the end", "Seen."),
        ("It hangs on <!-- with no end.\n\nSteps.", "It hangs on <!-- with no end.\n\nSteps."),
    ],
)
def test_a_model_reads_what_the_page_shows(text, seen):
    assert visible(text) == seen


@pytest.mark.parametrize(
    "text", ["_@all_", "\\@all", "&#64;all", "|a|b|\n|-|-|\n|`x | ![i](y) @all`|", "Fixes [#3](y)"]
)
def test_other_ways_to_mention_to_load_and_to_close_do_nothing(text):
    html = MarkdownIt().enable("table").render(inert(text))
    assert not re.search(r"@all|<img|Fixes <a[^>]*>#3", html)


def test_a_title_mentions_nobody():
    assert (
        inert_title("Tell @all, a@b.example: fixes #3")
        == "Tell @\u200ball, a@b.example: fixes (#3)"
    )
