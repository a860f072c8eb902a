"""Changes files whose secrets the model saw as the redaction marker, without losing them."""

from dataclasses import dataclass
from difflib import SequenceMatcher

from agentflow.core.errors import ToolError
from agentflow.core.secrets import REDACTED, Secrets
from agentflow.tools.editing import apply_edit, apply_write
from agentflow.tools.tree import File

_CAUSE = f"Nothing was written: {REDACTED} only stands for a secret that you are not shown."
_CURE = "Use edit on the text beside it, or have the code read the value from the environment."


@dataclass(frozen=True)
class RedactedEditor:
    secrets: Secrets
    in_place: bool  # In the user's checkout, no later commit would reject the marker.

    def apply_write(self, before: File | None, content: str) -> bytes:
        return self._checked(before, apply_write(before, content))

    def apply_edit(
        self, file: File, old: str, new: str, replace_all: bool
    ) -> tuple[bytes, list[str]]:
        """`old` is matched against what the model read. Lines that stay keep their secrets."""
        if REDACTED not in old or file.binary or not file.whole:
            data, lines = apply_edit(file, old, new, replace_all)
            return self._checked(file, data), lines
        text, encoding = file.decode()
        shown = self.secrets.redact(text).encode(encoding)
        data, lines = apply_edit(File(shown, len(shown)), old, new, replace_all)
        real, before, after = (each.split(b"\n") for each in (file.data, shown, data))
        for kept, at, count in SequenceMatcher(None, before, after).get_matching_blocks():
            after[at : at + count] = real[kept : kept + count]
        return self._checked(file, b"\n".join(after)), lines

    def _checked(self, before: File | None, after: bytes) -> bytes:
        """Refuse to write the marker over a secret, which may exist nowhere else."""
        marker = REDACTED.encode()
        if after.count(marker) > (before.data.count(marker) if before else 0):
            text = before.text() if before else ""
            if self.in_place or self.secrets.redact(text) != text:
                raise ToolError(_CAUSE, _CURE, code="would_overwrite_secret")
        return after
