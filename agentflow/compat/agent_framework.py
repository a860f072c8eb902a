"""An agent-framework-js agent definition, as a team of one."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field

from agentflow.settings.cross_validation import BUILT_IN_TOOLS, role_name
from agentflow.settings.document import Document
from agentflow.settings.schema import Section
from agentflow.settings.validation import validate


class _Provider(Section):
    type: Literal["copilot", "openai-compatible"]
    model: str
    baseUrl: str | None = None
    maxInputTokens: int | None = Field(default=None, ge=1000)
    maxOutputTokens: int | None = Field(default=None, ge=1)
    supportsVision: bool | None = None


class _Definition(Section):
    name: str
    description: str = ""
    instructions: str
    provider: _Provider
    tools: list[str] | None = None
    skills: list[str] | None = None
    maxIterations: int | None = Field(default=None, ge=-1)


def recognises(data: Mapping[str, Any]) -> bool:
    return "instructions" in data and not {"agents", "tasks"} & data.keys()


def translate(document: Document) -> Document:
    agent = validate(_Definition, document, foreign=True)
    provider, name = agent.provider, role_name(agent.name)
    if provider.type == "openai-compatible" and not provider.baseUrl:
        raise document.error(
            ("provider",), "`provider` has no `baseUrl`.", "Add it.", code="bad_import"
        )
    model = f"{'copilot' if provider.type == 'copilot' else 'openai'}:{provider.model}"
    limits = {
        "context_window": provider.maxInputTokens,
        "max_output": provider.maxOutputTokens,
        "vision": provider.supportsVision,
    }
    team = {
        "name": agent.name,
        "model": model,
        "base_url": provider.baseUrl,
        "models": {model: limits},
        "agent": name,
        "agents": {name: _role(agent, document)},
    }
    return Document(document.name, team)


def _role(agent: _Definition, document: Document) -> dict[str, Any]:
    for index, tool in enumerate(agent.tools or ()):
        if tool not in BUILT_IN_TOOLS and "__" not in tool:
            cause = f"{tool!r} is a JavaScript tool, which agentflow cannot load."
            cure = f"Serve it over MCP, and name it as SERVER__{tool}."
            raise document.error(("tools", index), cause, cure, code="bad_import")
    role: dict[str, Any] = {
        "description": agent.description,
        "prompt": agent.instructions,
        "skills": agent.skills,
        "tools": agent.tools,
        "preload": [tool for tool in agent.tools or () if tool not in BUILT_IN_TOOLS],
    }
    if agent.maxIterations and agent.maxIterations > 0:
        role |= {"iterations": 1, "max_rounds": agent.maxIterations}
    return role
