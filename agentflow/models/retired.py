"""Remembers which default models an endpoint no longer serves, so that later runs skip them."""

import hashlib
import time
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

from agentflow.store.lines import replace_text

DAY = 24 * 60 * 60
RETIRED_DAYS = 30
# Any other refusal may be that of one account, or a passing fault.
MISSING_DAYS = 1


class RetiredModels:
    """Each model has a file of its own, which says until when it is skipped."""

    def __init__(self, cache: Path) -> None:
        self._folder = cache / "retired-models"

    def holds(self, url: str, model: str) -> bool:
        with suppress(OSError, ValueError):
            return time.time() < float(self._file(url, model).read_bytes())
        return False

    def add(self, url: str, model: str, status: int) -> None:
        days = RETIRED_DAYS if status == HTTPStatus.GONE else MISSING_DAYS
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            replace_text(self._file(url, model), str(time.time() + days * DAY))

    def _file(self, url: str, model: str) -> Path:
        return self._folder / hashlib.sha256(ascii((url, model)).encode()).hexdigest()[:16]
