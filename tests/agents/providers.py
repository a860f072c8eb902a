"""One script for any real agent's model: it answers in the format of the API that is asked."""

import itertools
import json
import re
from collections import defaultdict
from dataclasses import dataclass

from tests.support.model_server import Raw, call, raw_stream, say

INPUT, OUTPUT = 20_000, 10  # Tokens of each request.


@dataclass
class Own:
    """A call of one of the program's own tools, or for Codex the code that makes it."""

    name: str
    arguments: dict | str


class Provider:
    """`turns` maps a task, or None for the supervisor, to its replies in order."""

    def __init__(self, turns):
        self.turns = {name: iter(replies) for name, replies in turns.items()}
        self.asked = defaultdict(list)
        self._numbers = itertools.count()

    def __call__(self, request):
        tools = [*offered(request.body)]
        sent = json.dumps(request.body)
        answer = "A title."
        # The programs also ask for titles, with none of our tools.
        if any("agentflow" in name or "spawn_agent" in name for name in tools):
            task = re.search(r"Task (?!name)(\w+): ", sent)  # Codex's own prompt has "Task name".
            name = task[1] if task and "submit_plan" not in sent else None
            self.asked[name].append(request)
            answer = next(self.turns[name], None)
            assert answer, (
                f"One request too many for {name}: {request.body.get('contents', [sent])[-6:]}"
            )
            answer = answer(request) if callable(answer) else answer
        if isinstance(answer, Raw):
            return answer
        if "responses" in request.path:
            return self._responses(answer)
        if isinstance(answer, Own):
            answer = call(answer.name, **answer.arguments)
        elif not isinstance(answer, str):
            (name,) = [one for one in tools if re.search(f"agentflow.+{answer.name}$", one)]
            answer = call(name, **json.loads(answer.arguments))
        if "Generate" in request.path:
            return _gemini(answer)
        if "messages" in request.path:
            return self._anthropic(answer, request.body["model"])
        return say(answer, usage=(INPUT, OUTPUT))

    def _responses(self, answer):
        number = next(self._numbers)
        if isinstance(answer, str):
            content = [{"type": "output_text", "text": answer}]
            item = {"type": "message", "role": "assistant", "id": f"m{number}", "content": content}
        else:
            name = answer.name if isinstance(answer, Own) else f"mcp__agentflow__{answer.name}"
            given = json.dumps(answer.arguments) if isinstance(answer, Own) else answer.arguments
            code = f"text(await tools.{name}({given}))"
            item = {"type": "custom_tool_call", "call_id": f"c{number}", "input": code}
            item |= {"name": "exec", "namespace": "functions"}
        usage = {"input_tokens": INPUT, "output_tokens": OUTPUT, "total_tokens": INPUT + OUTPUT}
        return raw_stream(
            {"type": "response.created", "response": {"id": f"r{number}"}},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": f"r{number}", "usage": usage}},
        )

    def _anthropic(self, answer, model):
        number = next(self._numbers)
        if isinstance(answer, str):
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": answer}
        else:
            block = {"type": "tool_use", "id": f"toolu_{number}", "name": answer.name, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": answer.arguments}
        message = {"id": f"m{number}", "type": "message", "role": "assistant", "model": model}
        message |= {"content": [], "usage": {"input_tokens": INPUT, "output_tokens": 1}}
        stop = {"stop_reason": "end_turn" if isinstance(answer, str) else "tool_use"}
        return raw_stream(
            {"type": "message_start", "message": message},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": stop, "usage": {"output_tokens": OUTPUT}},
            {"type": "message_stop"},
        )


def _gemini(answer):
    part = {"text": answer}
    if not isinstance(answer, str):
        part = {"functionCall": {"name": answer.name, "args": json.loads(answer.arguments)}}
    usage = {"promptTokenCount": INPUT, "candidatesTokenCount": OUTPUT}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    usage["totalTokenCount"] = INPUT + OUTPUT
    return raw_stream({"candidates": [candidate], "usageMetadata": usage})


def offered(holder):
    """The names of a request's tools, in any of the formats."""
    for item in holder.get("input", ()):
        yield from offered({"tools": item.get("tools")})
    for tool in [*(holder.get("tools") or ()), *holder.get("functionDeclarations", ())]:
        yield tool.get("function", tool).get("name", "")
        yield from offered(tool)
