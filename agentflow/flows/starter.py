"""A repository's first settings: plain, from a template, or designed by a model."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from agentflow.core.errors import AgentflowError, InputError
from agentflow.core.messages import Message, ModelRequest
from agentflow.core.protocols import Model
from agentflow.flows.templates import starter_text, template_text
from agentflow.prompts import render
from agentflow.settings.cross_validation import check_layers
from agentflow.settings.layers import SETTINGS_FILE, Layer, without_notes
from agentflow.settings.paths import bundled
from agentflow.settings.syntax import parse_yaml
from agentflow.settings.trust import TrustRequest, settings_requests
from agentflow.tools.names import KnownTools, check_tools

DESIGN_TRIES = 3
_FENCED = re.compile(r"^```[\w ]*\n(.*?)^```", re.DOTALL | re.MULTILINE)


@dataclass
class InitResult:
    written: list[Path] = field(default_factory=list)
    kept: list[Path] = field(default_factory=list)  # They were there already.


def init(root: Path, template: str | None = None, text: str | None = None) -> InitResult:
    """Write `.env.example` and `agentflow.yaml`, which holds `text` or the template if given."""
    settings = text or (starter_text() if template is None else template_text(template))
    result = InitResult()
    for path, content in (
        (root / ".env.example", bundled(".env.example").read_text(encoding="utf-8")),
        (root / SETTINGS_FILE, settings),
    ):
        try:
            with path.open("x", encoding="utf-8") as file:
                file.write(content)
            result.written.append(path)
        except FileExistsError:
            result.kept.append(path)
        except OSError as error:
            cause = f"{path} cannot be written: {error.strerror}."
            raise InputError(cause, code="cannot_write") from None
    return result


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
    for claim in requests(layer):
        if claim not in accepted:
            cause = f"{claim.reason}, which would need trust."
            raise InputError(cause, "Leave that out.", code="team_needs_trust")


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
