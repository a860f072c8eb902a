"""The real external agents, each with a home of its own and a loopback endpoint."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

from tests.support import needs
from tests.support.ports import closed_address
from tests.support.repos import write_files

AIDER = "0.86.2"
# By a name for the tests: the npm package, its version and its program.
NPM = {
    "claude": ("@agentclientprotocol/claude-agent-acp", "0.117.1", "claude-agent-acp"),
    "codex": ("@agentclientprotocol/codex-acp", "2.14.1", "codex-acp"),
    "gemini": ("@google/gemini-cli", "0.72.0", "gemini"),
    "opencode": ("@opencode/cli", "2.2.5", "opencode"),
    "opencode-1": ("opencode-ai", "1.19.5", "opencode"),
    "copilot": ("@github/copilot", "1.0.102", "copilot"),
}
LOGIN = "the-login-0123456789"
OFFLINE = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    # Whatever else they would fetch fails on this machine.
    **dict.fromkeys(["HTTPS_PROXY", "HTTP_PROXY"], closed_address()),
    "NO_PROXY": "127.0.0.1",
}


def install(name):
    """The program's path."""
    if name == "aider":
        return python_program(name, "aider-chat", AIDER)
    package, version, program = NPM[name]
    folder = needs.DOWNLOADS / f"{name.partition('-')[0]}-{version}"
    npm = [needs.program("npm"), "install", "--prefix", folder, "--no-audit"]
    return _once(folder, folder / "node_modules/.bin" / program, [[*npm, f"{package}@{version}"]])


def recent_node():
    """Claude Code's adapter needs version 22."""
    for node in filter(None, (shutil.which("node", path=one) for one in os.get_exec_path())):
        if int(subprocess.check_output([node, "--version"])[1:3]) >= 22:
            return node
    return needs.missing("Node.js 22 or later")


def python_program(name, package, version, python=">=3.11,<3.13"):
    folder, uv = needs.DOWNLOADS / f"{name}-{version}", needs.program("uv")
    steps = [
        [uv, "venv", "--allow-existing", "--python", python, folder],
        [uv, "pip", "install", "--compile-bytecode", "--python", folder, f"{package}=={version}"],
    ]
    return _once(folder, folder / "bin" / name, steps)


def _once(folder, program, steps):
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        for step in [] if program.exists() else steps:
            subprocess.run(step, check=True, cwd=folder)
    return program


def environment(home, url, *names):
    """The whole of it: no variable, login or setting of whoever runs the tests."""
    (home / "bin").mkdir()
    for program in [*map(install, names), recent_node(), needs.program("git")]:
        (home / "bin" / Path(program).name).symlink_to(program)
    write_files(home, settings(home, url))
    return {
        "HOME": str(home),
        "PATH": f"{home / 'bin'}:{Path(sys.executable).parent}:{os.defpath}",
        "LANG": "C.UTF-8",
        "AGENTFLOW_HOME": os.environ["AGENTFLOW_HOME"],
        "ANTHROPIC_BASE_URL": url.removesuffix("/v1"),
        "GOOGLE_GEMINI_BASE_URL": url.removesuffix("/v1"),
        "COPILOT_PROVIDER_BASE_URL": url,
        "COPILOT_PROVIDER_API_KEY": LOGIN,
        "COPILOT_MODEL": "gpt-4.1",
        "COPILOT_OFFLINE": "true",
        "OPENCODE_DISABLE_MODELS_FETCH": "1",
        "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
        "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
        **OFFLINE,
    }


def settings(home, url):
    codex = f"""
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.plugins = false
[model_providers.scripted]
name = "scripted"
base_url = "{url}"
wire_api = "responses"
requires_openai_auth = true
"""
    aider = {
        "model": "openai/aider",
        "openai-api-base": url,
        "openai-api-key": "none",
        "edit-format": "whole",
        "map-tokens": 0,
    }
    price = {"input_cost_per_token": 1e-6, "output_cost_per_token": 1e-6}
    known = {"litellm_provider": "openai", "mode": "chat", "max_input_tokens": 10**6, **price}
    model = {"limit": {"context": 10**6, "output": 8000}, "cost": {"input": 2, "output": 2}}
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": url, "apiKey": LOGIN},
        "models": {"usual": model, "big": model},
    }
    opencode = {
        "model": "scripted/usual",
        "provider": {"scripted": provider},
        "enabled_providers": ["scripted"],
        "autoupdate": False,
        "share": "disabled",
    }
    gemini = {
        "model": {"name": "gemini-2.5-pro"},
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False},
    }
    claude = {"accessToken": LOGIN, "expiresAt": 2**42, "scopes": ["user:inference"]}
    return {
        ".claude/.credentials.json": json.dumps({"claudeAiOauth": claude}),
        ".claude.json": "{}",
        ".codex/config.toml": codex,
        ".codex/auth.json": json.dumps({"OPENAI_API_KEY": LOGIN}),
        ".gemini/settings.json": json.dumps(gemini),
        ".gemini/.env": f"GEMINI_API_KEY={LOGIN}",
        ".aider.conf.yml": json.dumps(aider),
        ".aider.model.metadata.json": json.dumps({"openai/aider": known}),
        ".config/opencode/opencode.json": json.dumps(opencode),
    }
