"""A repository's first settings, as `agentflow init` writes them."""

from dataclasses import dataclass, field
from pathlib import Path

from agentflow.core.errors import InputError
from agentflow.flows.templates import starter_text, template_text
from agentflow.settings.layers import SETTINGS_FILE
from agentflow.settings.paths import bundled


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
