"""Errors on the page give cures that work there."""

import ast
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

import agentflow
from tests.page.dashboard import Dashboard
from tests.page.providers import KEY, REFUSALS, SERVICES
from tests.support.model_server import ModelServer, by_task, plan
from tests.support.runs import task
from tests.support.server import serving

pytestmark = pytest.mark.slow

SOURCE = Path(agentflow.__file__).parent
NOT_ON_THE_PAGE = ("cli/", "evals/", "demo/", "executors/temporal/", "server/app.py")
OF_THE_TERMINAL = re.compile(r"`agentflow [a-z]|(^|[\s`])--[a-z]")
# Nothing on the page can do these.
NEEDS_A_TERMINAL = re.compile(
    r"`agentflow (trust[^`]*|init)` in a terminal|pipx install|auth login"
)


def sentences_in(file):
    """Its string literals that end as a sentence does, with X for what is filled in."""
    nodes = list(ast.walk(ast.parse(file.read_text())))
    skipped = {node.value for node in nodes if isinstance(node, ast.Expr)}
    skipped |= {part for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values}
    for node in nodes:
        if isinstance(node, ast.JoinedStr | ast.Constant) and node not in skipped:
            parts = node.values if isinstance(node, ast.JoinedStr) else [node]
            text = "".join(str(it.value) if isinstance(it, ast.Constant) else "X" for it in parts)
            if text.endswith("."):
                yield text


def test_no_message_of_the_engine_names_an_option_or_a_command(serve, repo):
    files = SOURCE.rglob("*.py")
    reachable = (f for f in files if not str(f.relative_to(SOURCE)).startswith(NOT_ON_THE_PAGE))
    messages = [text for file in reachable for text in sentences_in(file)]
    messages = [text.replace("agentflow X", "agentflow trust") for text in messages]
    quoted = "`ruff format --check .` fails, and so does `make --setup`."
    reword = """async (texts) => texts.map((await import("/static/lib/cures.js")).forPage)"""

    *shown, kept = serve(repo).page.evaluate(reword, [*messages, quoted])

    assert len([*filter(OF_THE_TERMINAL.search, messages)]) > 40
    left = filter(OF_THE_TERMINAL.search, shown)
    assert [text for text in left if not NEEDS_A_TERMINAL.search(text)] == []
    assert kept == quoted


@pytest.mark.usefixtures("each_size")
@pytest.mark.parametrize("provider", SERVICES)
def test_a_wrong_key_is_mended_and_the_run_goes_on(page, repo, provider):
    replies = SERVICES[provider](by_task({None: [plan(task("a")), "Done."], "a": ["Done."]}))

    def script(request):
        return REFUSALS[provider] if KEY in str([*request.headers.values()]) else replies(request)

    (repo / ".git/info/exclude").write_text(".env\n")
    (repo / ".env").write_text(f"AGENTFLOW_API_KEY={KEY}\n")
    with ModelServer(script) as model:
        env = {**model.env, "AGENTFLOW_MODEL": f"{provider}:scripted"}
        with serving(repo, env) as server:
            site = Dashboard(page, server, model)
            site.deploy()
            site.expect_end("Interrupted")
            expect(site.result).to_contain_text(re.compile("refused the key.*right key in .env"))
            expect(page.locator("body")).not_to_contain_text(KEY)
            site.check_screen("wrong-key")

            (repo / ".env").write_text("AGENTFLOW_API_KEY=the-right-key-0123456789\n")
            site.press("Resume")
            site.expect_end("Succeeded")
            expect(site.result).not_to_contain_text("key")
