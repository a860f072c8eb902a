"""The coding agents that need only be named, and how each is started as an ACP program.

A program's own tools run in the sandbox that holds its login, so a command or a symlink could read
that login. Each preset therefore turns those tools off, and its model uses ours.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from agentflow.settings.schema import Access

SERVER = "agentflow"  # The name of the MCP server that has our tools.


@dataclass(frozen=True, kw_only=True)
class Preset:
    title: str
    argv: tuple[str, ...]
    install: str = ""
    log_in: str = "Log in to it, and name its login in the role's `access`."
    key_variable: str | None = None  # The API key of one that has no login of its own.
    versions: tuple[str, str] | None = None  # The oldest that works, and the first that may not.
    access: Access = field(default_factory=Access)
    env: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)  # For its working folder.
    instructions: str | None = None  # The project's file for it, beside those that all agents get.
    session_meta: Mapping[str, Any] = field(default_factory=dict)
    mode: str | None = None
    # With neither of these two, the role's model is chosen through the protocol.
    model_option: str | None = None
    model_env: Mapping[str, str] = field(default_factory=dict)
    noise: str | None = None  # A pattern for status messages that it sends as its model's text.
    # Some end a turn as usual when their provider has failed. These patterns tell that they have.
    error_message: str | None = None
    error_status: str | None = None
    has_own_tools: bool = False
    reports_cost: bool = False
    reports_session_tokens: bool = False  # The counts at a turn's end include the earlier turns.
    serves_on_loopback: bool = False
    starts_alone: bool = False  # Two that start at once fail on the database that they share.
    settle_seconds: float = 0  # How long a new session takes to offer our tools to its model.


_KEYCHAIN = "A login in the system's keychain needs a role with `sandbox: false`."
_CODEX_CONFIG = {
    "features": dict.fromkeys(
        ("shell_tool", "view_image", "hooks", "apps", "plugins", "goals"), False
    ),
    "web_search": "disabled",
    "notify": [],
}
_GEMINI_SETTINGS = {"hooksConfig": {"enabled": False}, "skills": {"enabled": False}}
_GEMINI_POLICY = """
rule = [
    {toolName = "*", decision = "deny", priority = 998},
    {toolName = "mcp_*", decision = "allow", priority = 999},
]
"""
_OPENCODE_AGENT = {"mode": "primary", "permission": {"*": "deny", f"{SERVER}_*": "allow"}}
_OPENCODE_FILES = ("opencode.json", "opencode.jsonc", "config.json", "AGENTS.md")
_OPENAI_HOSTS = ["api.openai.com:443", "auth.openai.com:443", "chatgpt.com:443"]
_COPILOT_HOSTS = ["api.github.com:443", "*.githubcopilot.com:443"]

PRESETS = {
    "claude": Preset(
        title="Claude Code",
        argv=("claude-agent-acp",),
        install="npm install -g @agentclientprotocol/claude-agent-acp@0.117",
        log_in="Log in with `claude`, or set ANTHROPIC_API_KEY. On macOS, set "
        f"CLAUDE_CODE_OAUTH_TOKEN to what `claude setup-token` prints. {_KEYCHAIN}",
        versions=("0.117", "1"),
        access=Access(
            allow=["api.anthropic.com:443", "platform.claude.com:443"],
            env=["ANTHROPIC_*", "CLAUDE_CODE_*"],
            read=["~/.claude/settings.json", "~/.claude/CLAUDE.md", "~/.claude.json"],
            write=["~/.claude/.credentials.json"],
        ),
        env={
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            # It would read any file that a prompt names after an @, and a test's output can.
            "CLAUDE_CODE_DISABLE_ATTACHMENTS": "1",
        },
        session_meta={
            "claudeCode": {
                "options": {
                    "tools": [],
                    "strictMcpConfig": True,
                    "settings": {"disableAllHooks": True},
                }
            }
        },
        mode="default",
        model_env={"ANTHROPIC_MODEL": "{model}"},
        reports_cost=True,
    ),
    "codex": Preset(
        title="Codex",
        argv=("codex-acp",),
        install="npm install -g @agentclientprotocol/codex-acp@2",
        log_in=f"Run `codex login`, or set OPENAI_API_KEY. {_KEYCHAIN}",
        versions=("2.14", "3"),
        access=Access(
            allow=_OPENAI_HOSTS,
            env=["CODEX_API_KEY", "OPENAI_*"],
            read=["~/.codex/config.toml", "~/.codex/AGENTS.md"],
            write=["~/.codex/auth.json"],
        ),
        env={
            "CODEX_EXEC_SERVER_URL": "none",  # No setting turns `apply_patch` off, but this does.
            "CODEX_CONFIG": json.dumps(_CODEX_CONFIG),
            "INITIAL_AGENT_MODE": "workspace-write",
            "DEFAULT_AUTH_REQUEST": json.dumps({"methodId": "api-key"}),
        },
        model_env={"CODEX_CONFIG": json.dumps({**_CODEX_CONFIG, "model": "{model}"})},
        error_status=r"'threadStatus': \{'type': 'systemError'",
    ),
    "gemini": Preset(
        title="Gemini CLI",
        # It connects to no MCP server in a folder that it does not trust. This folder is ours.
        argv=(
            *("gemini", "--acp", "--skip-trust", "--admin-policy=policy.toml"),
            *("--extensions=none", f"--allowed-mcp-server-names={SERVER}"),
        ),
        install="npm install -g @google/gemini-cli@0.72",
        log_in="Set GEMINI_API_KEY. Gemini CLI takes no personal Google login.",
        key_variable="GEMINI_API_KEY",
        versions=("0.72", "1"),
        access=Access(
            allow=[
                f"{name}.googleapis.com:443"
                for name in ("generativelanguage", "aiplatform", "cloudcode-pa", "oauth2")
            ],
            env=["GEMINI_API_KEY", "GEMINI_MODEL", "GOOGLE_*"],
            read=["~/.gemini/settings.json", "~/.gemini/.env", "~/.gemini/GEMINI.md"],
            write=["~/.gemini/oauth_creds.json"],
        ),
        env={"NO_BROWSER": "1"},
        instructions="GEMINI.md",
        files={
            ".gemini/settings.json": json.dumps(_GEMINI_SETTINGS),
            "policy.toml": _GEMINI_POLICY,
        },
        model_option="--model",
    ),
    "opencode": Preset(
        title="opencode",
        argv=("opencode", "acp"),
        install="npm install -g @opencode/cli@2",
        log_in="Run `opencode auth login`.",
        versions=("1.19", "3"),
        access=Access(
            allow=[
                *("opencode.ai:443", "*.opencode.ai:443", "models.dev:443", "openrouter.ai:443"),
                *("api.anthropic.com:443", "generativelanguage.googleapis.com:443"),
                *_OPENAI_HOSTS,
                *_COPILOT_HOSTS,
            ],
            env=["OPENCODE_*", "ANTHROPIC_*", "OPENAI_*", "OPENROUTER_*", "GEMINI_API_KEY"],
            read=[f"~/.config/opencode/{name}" for name in _OPENCODE_FILES],
            write=["~/.local/share/opencode"],  # Version 2 keeps logins in its database.
        ),
        env={"OPENCODE_CONFIG_CONTENT": json.dumps({"agent": {SERVER: _OPENCODE_AGENT}})},
        mode=SERVER,
        reports_cost=True,
        serves_on_loopback=True,
        starts_alone=True,
        settle_seconds=1,
    ),
    "copilot": Preset(
        title="Copilot CLI",
        argv=(
            *("copilot", "--acp", "--no-auto-update", "--disable-builtin-mcps"),
            *(f"--available-tools={SERVER}", f"--allow-tool={SERVER}"),
        ),
        install="npm install -g @github/copilot@1",
        log_in=f"Set COPILOT_GITHUB_TOKEN, or run `copilot login`. {_KEYCHAIN}",
        versions=("1.0.102", "2"),
        access=Access(
            allow=_COPILOT_HOSTS,
            env=["COPILOT_*", "GH_TOKEN", "GITHUB_TOKEN", "GH_HOST"],
            read=["~/.copilot/settings.json", "~/.copilot/copilot-instructions.md"],
            write=["~/.copilot/config.json"],
        ),
        # It would put a longer result in a file, which its model cannot read.
        env={"COPILOT_LARGE_OUTPUT_THRESHOLD_BYTES": "1000000"},
        instructions=".github/copilot-instructions.md",
        model_option="--model",
        noise=r"Info: Disabled tools: .*",
        error_message=r"(?s)Error: .{8,}",
        reports_session_tokens=True,
    ),
}
