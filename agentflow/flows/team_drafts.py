"""Has a model draft a team, and refuses a draft that is invalid or would need trust."""

import re
from pathlib import Path

from agentflow.core.errors import AgentflowError, InputError
from agentflow.core.events import Emit
from agentflow.core.messages import Message, ModelRequest
from agentflow.core.protocols import Model
from agentflow.flows.templates import template_text
from agentflow.models.registry import ModelRegistry
from agentflow.prompts import render
from agentflow.settings.config import Config
from agentflow.settings.cross_validation import check_layers
from agentflow.settings.layers import SETTINGS_FILE, Layer, without_notes
from agentflow.settings.syntax import parse_yaml
from agentflow.settings.trust import TrustRequest, settings_requests
from agentflow.tools.names import KnownTools, check_tools

DESIGN_TRIES = 3
_FENCED = re.compile(r"^```[\w ]*\n(.*?)^```", re.DOTALL | re.MULTILINE)


def validate_team(
    text: str, root: Path, tools: KnownTools | None = None, name: str = SETTINGS_FILE
) -> None:
    """Raise InputError unless `text` is a self-contained team that needs no trust."""
    layer = Layer.of(without_notes(parse_yaml(text, name)))
    error = layer.document.error
    if not layer.get("agents"):
        raise error((), "The team has no roles.", "Give it `agents`.", code="bad_team")
    check_layers([layer])
    check_tools(layer, tools or KnownTools())
    if layer.get("tool_folders"):
        cause = "This would need trust."
        raise error(("tool_folders",), cause, "Leave it out.", code="team_needs_trust")
    require_nothing_new(layer, root)


def require_nothing_new(layer: Layer, root: Path, earlier: Layer | None = None) -> None:
    """Refuse a prompt file, or a setting that needs trust, unless `earlier` has it too."""

    def requests(of: Layer) -> list[TrustRequest]:
        # To list what a tool folder needs would read every file in it.
        return list(settings_requests(Layer({**of, "tool_folders": []}, of.document), root))

    files = {path for _, _, path in earlier.prompt_files(root)} if earlier else set()
    for where, _, path in layer.prompt_files(root):
        if path not in files:
            cause, cure = "The prompt names a file.", "Write its text out."
            raise layer.document.error(where, cause, cure, code="bad_team")
    accepted = requests(earlier) if earlier else []
    for request in requests(layer):
        if request not in accepted:
            cause = f"{request.reason}, which would need trust."
            raise InputError(cause, "Leave that out.", code="team_needs_trust")


async def draft_team(config: Config, description: str, emit: Emit) -> str:
    """Have the configured model design a team, and close its connections afterwards."""
    models = ModelRegistry(config, emit)
    try:
        return await design_team(models.get(), description, config.paths.root)
    finally:
        await models.close()


async def design_team(model: Model, description: str, root: Path) -> str:
    """The text of a valid team. The model is told what was wrong, and tries again."""
    if not description.strip():
        raise InputError("The description is empty.", "Say what the team is for.", code="bad_team")
    instructions = render("design_team", example=template_text("bugfix").strip())
    request = render("flows.design_request", description=description)
    messages = [Message("system", instructions), Message("user", request)]
    for _ in range(DESIGN_TRIES):
        reply = await model.reply(ModelRequest(tuple(messages)))
        fenced = _FENCED.search(reply.message.text)
        text = (fenced[1] if fenced else reply.message.text).strip() + "\n"
        try:
            if reply.cut:
                raise InputError("The reply was cut off.", "Make it shorter.", code="bad_team")
            validate_team(text, root, name="draft.yaml")
        except InputError as error:
            problem = str(error)
            again = render("flows.design_again", problem=problem)
            messages += [reply.message, Message("user", again)]
        else:
            return text
    cause = f"The model gave no valid team in {DESIGN_TRIES} tries. The last fault: {problem}"
    cure = "Try other words or another model, or start from `agentflow templates`."
    raise AgentflowError(cause, cure, code="team_design_failed")
