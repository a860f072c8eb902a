"""Which stored keys the program of an external agent finds in its environment."""

import asyncio
import os
from pathlib import Path

import pytest

from agentflow.agents.aider import Aider
from agentflow.agents.external import require_external
from agentflow.agents.probe import probe_agent
from agentflow.core.errors import AgentflowError
from agentflow.core.events import ignore
from agentflow.settings.load import load_config
from agentflow.settings.schema import Role
from agentflow.settings.user_files import save_user_files
from tests.support.repos import write_program

STORED, EXPORTED = "sk-Zt81qLm4Xw09bRc7Vn2e", "sk-Qa55hJd2Kp71sYu3Mf8w"
NAMES = ("AGENTFLOW_API_KEY", "GEMINI_API_KEY", "OPENAI_API_KEY", "GROQ_API_KEY")
REPORT = f"""
for key in {" ".join(f'"${name}"' for name in NAMES)}; do
    case "$key" in {STORED}) found=${{found}}s;; "") found=${{found}}-;; *) found=${{found}}x;; esac
done
echo "found [$found]" >&2; exit 1
"""


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", [True, False])
@pytest.mark.parametrize(
    ("role", "expected"),
    [
        ({"preset": "gemini"}, "-s-"),
        ({"preset": "codex"}, "---"),
        ({"preset": "codex", "access": {"env": ["OPENAI_*"]}}, "--s"),
        ({"preset": "aider"}, "-ssx"),
    ],
)
def test_only_an_agent_that_needs_a_stored_key_gets_it(
    repo, tmp_path, monkeypatch, role, expected, sandbox
):
    (programs := tmp_path / "bin").mkdir()
    for name in ("gemini", "codex-acp", "aider"):
        write_program(programs / name, REPORT)
    monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")
    monkeypatch.setenv("GROQ_API_KEY", EXPORTED)
    save_user_files(Path(os.environ["AGENTFLOW_HOME"]), {}, dict.fromkeys(NAMES, STORED))
    (repo / ".env").write_text("GEMINI_API_KEY=sk-Hn27cVb5Lr63tWe9Pd1k\n")
    role, config = Role(**role, sandbox=sandbox, retries=0), load_config(repo)

    agent = require_external(role, config)
    with pytest.raises(AgentflowError) as raised:
        asyncio.run(
            agent.ask(repo, ignore, None, "Hello.", read_only=True)
            if isinstance(agent, Aider)
            else probe_agent(role, config, send=True)
        )

    assert f"found [{expected}" in str(raised.value)
