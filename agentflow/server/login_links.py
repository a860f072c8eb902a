"""Single-use links that give a browser the page's token.

A browser is started with its address as an argument, which every user of the machine can read. So
that address holds only a code, which the server exchanges once for the address with the token.
"""

from secrets import token_urlsafe
from time import monotonic

_VALID_SECONDS = 60


class LoginLinks:
    def __init__(self) -> None:
        self._targets: dict[str, tuple[str, float]] = {}

    def create(self, target: str) -> str:
        """Return a path that redirects to `target` once."""
        code = token_urlsafe(32)
        self._targets[code] = (target, monotonic() + _VALID_SECONDS)
        return f"/?login={code}"

    def redeem(self, code: str) -> str:
        """The code's target. For a used or expired code it is the page, which asks for a token."""
        target, deadline = self._targets.pop(code, ("/", 0))
        return target if monotonic() < deadline else "/"
