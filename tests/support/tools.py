"""Calls tools as a model does: by name, through the toolbox."""

import json

from agentflow.core.commands import Answer
from agentflow.core.messages import ToolCall
from agentflow.core.secrets import Secrets
from agentflow.tools.toolbox import Toolbox


class Caller:
    def __init__(self, tools, *, secrets=(), granted=True, **options):
        self.events, self.asked = [], []

        async def ask_user(subject):
            self.asked.append(subject)
            return Answer(granted)

        self.toolbox = Toolbox(
            tools,
            task="api",
            emit=self.events.append,
            secrets=Secrets(secrets),
            ask_user=ask_user,
            **options,
        )

    async def raw(self, tool, arguments):
        return await self.toolbox.call(ToolCall("call-1", tool, arguments))

    async def ok(self, tool, /, **arguments):
        result = await self.raw(tool, json.dumps(arguments))
        assert not result.failed, result.text
        return result.text

    async def fails(self, tool, code=None, /, **arguments):
        """The text of a failed call, which must have that code if one is given."""
        result = await self.raw(tool, json.dumps(arguments))
        assert result.failed, result.text
        assert result.code and code in (None, result.code), result
        assert f"{tool} failed with" not in result.text, "a crash, where a message was due"
        return result.text
