"""The tool loop: ask the model, run what it calls, and stop it if its replies are unusable."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from agentflow.agents.context_window import ContextWindow
from agentflow.core.errors import TaskFailed
from agentflow.core.messages import Message, Reply, ToolCall, unanswered_calls
from agentflow.core.text import headline
from agentflow.prompts import render
from agentflow.tools.toolbox import Toolbox

MAX_BAD_REPLIES = 3
WARN_AT_REPEAT = 3
STOP_AT_REPEAT = 6

_CALL_TAG = re.compile(
    r"(?<!`)(<tool_?call>|<function[=_ ]|<invoke |\[TOOL_CALLS]|<\|(python_tag|tool_call))", re.I
)
_CALL_NAME = re.compile(r'"(?:name|tool|tool_name|function)"\s*:\s*"([\w-]+)"')
_CALL_ARGUMENTS = re.compile(r'"(arguments|parameters|args|input)"\s*:')


class ToolLoop:
    """One turn of a conversation. It appends to `messages`, which its caller stores."""

    def __init__(self, window: ContextWindow, toolbox: Toolbox, messages: list[Message]) -> None:
        self._window = window
        self._toolbox = toolbox
        self._messages = messages
        self._bad_replies = 0
        self._repeats = _Repeats()

    async def step(self) -> str | None:
        """Make one model call. Return its text if that is a final reply."""
        reply = await self._window.reply(self._messages, self._toolbox.specs)
        text, calls = reply.message.text, reply.message.calls
        # Providers refuse a history that has an empty turn, or arguments that are not JSON.
        stored = tuple(replace(c, arguments="{}") if c.parsed() is None else c for c in calls)
        self._messages.append(replace(reply.message, text=text or "…" * (not calls), calls=stored))
        if not calls:
            if problem := self._problem(reply):
                self.refuse(problem)
                return None
            return text.strip()
        repeats = self._repeats.count(calls)
        if repeats >= STOP_AT_REPEAT:
            shown = headline(f"{calls[0].name} {calls[0].arguments}")
            cause = f"The model made the same call {repeats} times: {shown}"
            raise TaskFailed(cause, code="repeated_calls")
        warning = f"\n\n{render('agent.repeated_call')}" if repeats >= WARN_AT_REPEAT else ""
        place = len(self._messages)
        if reply.cut:  # Its result comes first, so that no resume in between runs the call.
            self._messages.append(Message("tool", render("agent.cut_call"), call_id=calls[-1].id))
        for call in calls[:-1] if reply.cut else calls:
            await self._run(call, warning)
        if reply.cut:
            self._messages.append(self._messages.pop(place))
            self._count_bad(self._messages[-1].text)
        else:
            self._bad_replies = 0
        return None

    def refuse(self, problem: str) -> None:
        """Tell the model why its last reply cannot be used."""
        self._count_bad(problem)
        self._messages.append(Message("user", problem))

    async def run_unanswered(self) -> None:
        """Run the calls that were waiting for an approval when the run was interrupted."""
        for call in unanswered_calls(self._messages):
            await self._run(call)

    async def _run(self, call: ToolCall, warning: str = "") -> None:
        result = await self._toolbox.call(call)
        text = result.text + warning
        self._messages.append(Message("tool", text, call_id=call.id, images=result.images))

    def _problem(self, reply: Reply) -> str | None:
        text = reply.message.text
        if reply.rejected:
            return render("agent.rejected_call", reason=reply.rejected)
        if reply.cut:
            return render("agent.cut_text")
        if not text.strip():
            return render("agent.empty_reply")
        named = {spec.name for spec in self._toolbox.specs}.intersection(_CALL_NAME.findall(text))
        if _CALL_TAG.search(text) or (named and _CALL_ARGUMENTS.search(text)):
            return render("agent.call_as_text")
        return None

    def _count_bad(self, problem: str) -> None:
        self._bad_replies += 1
        if self._bad_replies >= MAX_BAD_REPLIES:
            cause = f"The model gave {MAX_BAD_REPLIES} unusable replies in a row."
            raise TaskFailed(f'{cause} It was told: "{problem}"', code="unusable_replies")


class _Repeats:
    """Counts repeated calls. A new call resets the counts, so testing after each edit is fine."""

    def __init__(self) -> None:
        self._ever: set[int] = set()
        self._lately: Counter[int] = Counter()

    def count(self, calls: Sequence[ToolCall]) -> int:
        made = {hash((call.name, call.arguments)) for call in calls}
        if not made <= self._ever:
            self._ever |= made
            self._lately.clear()
        self._lately.update(made)
        return min(self._lately[call] for call in made)
