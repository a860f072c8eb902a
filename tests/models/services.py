"""Scripts that answer in a provider's format, think before each reply, and enforce its rules.

A service wraps a function from a Request to what the model says. It refuses a request that breaks
a rule as the provider would, and lists it in `violations`. `returned` lists, for each request that
it answered, the numbers of the replies whose reasoning came back whole.
"""

import base64
import json
import re
import struct
import zlib

from tests.support.model_server import Raw, http_error, raw_stream, say

THINKING_TOKENS = 62
ANSWER_TOKENS = 12


class Violation(Exception):
    pass


def require(condition, message):
    if not condition:
        raise Violation(message)


def without_cache_marks(value):
    if isinstance(value, dict):
        return {k: without_cache_marks(v) for k, v in value.items() if k != "cache_control"}
    return [without_cache_marks(one) for one in value] if isinstance(value, list) else value


def halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


class Service:
    route = "/chat/completions"

    def __init__(self, script, thought="I should look first."):
        self.script = script
        self.thought = thought
        self.violations = []
        self.returned = []
        self.given = []  # What must come back for each reply.

    def __call__(self, request):
        try:
            returned = self.check(request)
        except Violation as violation:
            self.violations.append(str(violation))
            return http_error(400, str(violation))
        answer = self.script(request)
        if isinstance(answer, Raw):
            return answer
        self.returned.append(returned)
        number = len(self.given)
        return self.reply(request, say(answer), number, f"{self.thought} ({number})")

    def number_of(self, given, message):
        require(given in self.given, message)
        return self.given.index(given)


class Anthropic(Service):
    """Each reply has two thinking blocks, on either side of its text."""

    route = "/messages"

    def before(self, request, turn):
        body = request.body
        return without_cache_marks([body.get("system"), body.get("tools"), request.messages[:turn]])

    def check(self, request):
        require(request.body["max_tokens"], "max_tokens: Field required")
        returned, waiting = [], []
        for turn, message in enumerate(request.messages):
            blocks = message["content"]
            require(all(b["text"].strip() for b in blocks if "text" in b), "text must be non-empty")
            results = [block.get("tool_use_id") for block in blocks[: len(waiting)]]
            require(results == waiting, "tool_use ids were found without tool_result blocks")
            waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
            require(all(re.fullmatch(r"[\w-]+", id) for id in waiting), "id: should match pattern")
            if any("thinking" in block["type"] for block in blocks):
                sent = [block for block, _ in self.given]
                require(blocks in sent, "`thinking` blocks cannot be modified")
                bound = "The block is bound to a different conversation."
                returned.append(self.number_of((blocks, self.before(request, turn)), bound))
        return returned

    def reply(self, request, answer, number, thought):
        blocks = [
            {"type": "thinking", "thinking": thought, "signature": f"signed-{number}"},
            {"type": "text", "text": "So. "},
            {"type": "redacted_thinking", "data": f"sealed-{number}"},
            *([{"type": "text", "text": answer.text}] if answer.text else []),
        ]
        for index, call in enumerate(answer.calls):
            named = {"id": f"toolu_{number}_{index}", "name": call.name}
            blocks.append({"type": "tool_use", **named, "input": json.loads(call.arguments)})
        self.given.append((blocks, self.before(request, None)))
        usage = {"input_tokens": request.tokens, "output_tokens": 1}
        events = [{"type": "message_start", "message": {"usage": usage}}]
        for index, block in enumerate(blocks):
            start, deltas = self.pieces(block)
            events.append({"type": "content_block_start", "index": index, "content_block": start})
            events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
            events.append({"type": "content_block_stop", "index": index})
        stop = {"stop_reason": answer.finish or ("tool_use" if answer.calls else "end_turn")}
        usage = {"output_tokens": THINKING_TOKENS + ANSWER_TOKENS}
        events.append({"type": "message_delta", "delta": stop, "usage": usage})
        return self.frame(*events, {"type": "message_stop"})

    def pieces(self, block):
        if block["type"] == "tool_use":
            pieces = halves(json.dumps(block["input"]))
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
            return {**block, "input": {}}, deltas
        names = [name for name in ("text", "thinking", "signature") if name in block]
        deltas = [{"type": f"{n}_delta", n: piece} for n in names for piece in halves(block[n])]
        return block | dict.fromkeys(names, ""), deltas

    def frame(self, *events):
        return raw_stream(*events)


class VertexClaude(Anthropic):
    route = ":streamRawPredict"

    def check(self, request):
        require("anthropic_version" in request.body, "anthropic_version: Field required")
        require(not {"model", "cache_control"} & {*request.body}, "Extra inputs are not permitted")
        require("cache_control" in request.messages[-1]["content"][-1], "Nothing would be cached.")
        return super().check(request)


class BedrockClaude(VertexClaude):
    route = "/invoke-with-response-stream"

    def frame(self, *events):
        """AWS's event stream: two lengths, a checksum, headers, the payload and a checksum."""
        body = b""
        for event in events:
            headers = b"".join(
                struct.pack("B", len(name)) + name + struct.pack(">BH", 7, len(value)) + value
                for name, value in [(b":event-type", b"chunk"), (b":message-type", b"event")]
            )
            encoded = base64.b64encode(json.dumps(event).encode()).decode()
            payload = json.dumps({"bytes": encoded}).encode()
            lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
            frame = lengths + struct.pack(">I", zlib.crc32(lengths)) + headers + payload
            body += frame + struct.pack(">I", zlib.crc32(frame))
        return Raw(200, body, {"Content-Type": "application/vnd.amazon.eventstream"})


class Responses(Service):
    route = "/responses"

    def check(self, request):
        require(
            "input" in request.body,
            "Function tools with reasoning_effort are not supported in /v1/chat/completions. "
            "To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
        )
        require(request.body["store"] is False, "The conversation would be kept.")
        items, returned, whole = request.body["input"], [], []
        for index, item in enumerate(items):
            if item["type"] == "reasoning":
                firsts = [given[0] for given in self.given]
                require(item in firsts, "The encrypted content could not be verified.")
                given = self.given[firsts.index(item)]
                whole += items[index : index + len(given)]
                lacking = (
                    "Item of type 'reasoning' was provided without its required following item."
                )
                returned.append(self.number_of(whole[-len(given) :], lacking))
            alone = "An item was provided without its required 'reasoning' item."
            require("id" not in item or item in whole, alone)
        calls, outputs = (
            [item["call_id"] for item in items if item["type"] == kind]
            for kind in ("function_call", "function_call_output")
        )
        require(calls == outputs, "No tool output found for function call.")
        return returned

    def reply(self, request, answer, number, thought):
        summary = [{"type": "summary_text", "text": thought}]
        items = [{"type": "reasoning", "id": f"rs_{number}", "summary": summary}]
        if "reasoning.encrypted_content" in request.body.get("include", ()):
            items[0]["encrypted_content"] = f"sealed-{number}"
        text = [{"type": "output_text", "text": answer.text or "So.", "annotations": []}]
        phase = "commentary" if answer.calls else "final_answer"
        message = {"type": "message", "id": f"msg_{number}", "role": "assistant", "phase": phase}
        items.append({**message, "status": "completed", "content": text})
        for index, call in enumerate(answer.calls):
            ids = {"id": f"fc_{number}_{index}", "call_id": f"call_{number}_{index}"}
            items.append(
                {"type": "function_call", **ids, "name": call.name, "arguments": call.arguments}
            )
        self.given.append(items)
        events = [
            {**event, "type": f"response.{event['type']}", "output_index": index}
            for index, item in enumerate(items)
            for event in self.events_of(item)
        ]
        usage = {"input_tokens": request.tokens, "output_tokens": THINKING_TOKENS + ANSWER_TOKENS}
        status = "incomplete" if answer.finish else "completed"
        response = {"status": status, "output": items, "usage": usage, "error": None}
        return raw_stream(*events, {"type": f"response.{status}", "response": response})

    def events_of(self, item):
        begun = {"encrypted_content": "seal", "content": [], "arguments": ""}
        yield {"type": "output_item.added", "item": {k: begun.get(k, v) for k, v in item.items()}}
        if "content" in item:
            for piece in halves(item["content"][0]["text"]):
                yield {"type": "output_text.delta", "delta": piece}
        for piece in halves(item["arguments"]) if "arguments" in item else ():
            yield {"type": "function_call_arguments.delta", "delta": piece}
        yield {"type": "output_item.done", "item": item}


class Chat(Service):
    """A server that gives `reasoning_content`, and takes it back or not."""

    field = "reasoning_content"

    def check(self, request):
        calls = [call["id"] for m in request.messages for call in m.get("tool_calls", ())]
        results = [m["tool_call_id"] for m in request.messages if m["role"] == "tool"]
        require(calls == results, "Each tool call must be followed by its result.")
        turns = [index for index, m in enumerate(request.messages) if m["role"] == "assistant"]
        found = [self.check_turn(request, turn, request.messages[turn]) for turn in turns]
        return [number for number in found if number is not None]

    def check_turn(self, request, turn, message):
        thought = message.get(self.field)
        return self.number_of(thought, f"{self.field} was changed.") if thought else None

    def think(self, request, number, thought, calls):
        self.given.append(thought)
        return [{self.field: piece} for piece in halves(thought)]

    def usage(self, request):
        written = THINKING_TOKENS + ANSWER_TOKENS
        counts = {"prompt_tokens": request.tokens, "completion_tokens": written}
        return {**counts, "total_tokens": request.tokens + written}

    def reply(self, request, answer, number, thought):
        calls = [
            {"index": index, "id": f"call_{number}_{index}", "type": "function"}
            | {"function": {"name": call.name, "arguments": call.arguments}}
            for index, call in enumerate(answer.calls)
        ]
        deltas = [*self.think(request, number, thought, calls), {"content": answer.text}]
        choices = [{"delta": delta} for delta in [*deltas, *({"tool_calls": [c]} for c in calls)]]
        choices.append({"delta": {}, "finish_reason": answer.finish or "stop"})
        chunks = [{"choices": [choice]} for choice in choices]
        return raw_stream(*chunks, {"choices": [], "usage": self.usage(request)})


class DeepSeek(Chat):
    def check_turn(self, request, turn, message):
        lacking = "The `reasoning_content` in the thinking mode must be passed back to the API."
        require(self.field in message or not request.tools, lacking)
        return super().check_turn(request, turn, message)


class Groq(Chat):
    field = "reasoning"

    def check_turn(self, request, turn, message):
        require("reasoning_content" not in message, "property 'reasoning_content' is unsupported")
        return super().check_turn(request, turn, message)


class Azure(Chat):
    def check(self, request):
        require(request.path.endswith("?api-version=2025-04-01-preview"), "Resource not found")
        require(request.headers.get("api-key"), "Access denied")
        ids = [message.get("tool_call_id", "") for message in request.messages]
        require(max(map(len, ids)) <= 40, "Invalid 'tool_call_id': string too long.")
        return super().check(request)


class Gemini(Chat):
    """It signs the first call of a reply, or else the reply."""

    def check_turn(self, request, turn, message):
        signed = message.get("tool_calls", [message])[0].get("extra_content")
        require(
            signed or "tool_calls" not in message, "Function call is missing a thought_signature"
        )
        signature = signed and signed["google"]["thought_signature"]
        if signature in (None, "skip_thought_signature_validator"):
            return None
        return self.number_of(signature, "Corrupted thought signature.")

    def think(self, request, number, thought, calls):
        self.given.append(f"signed-{number}")
        extra = {"extra_content": {"google": {"thought_signature": self.given[-1]}}}
        if calls:
            calls[0] |= extra
        return [] if calls else [extra]

    def usage(self, request):
        return super().usage(request) | {"completion_tokens": ANSWER_TOKENS}


class OpenRouter(Chat):
    """Claude behind OpenRouter."""

    def before(self, request, turn):
        return without_cache_marks([request.body.get("tools"), request.messages[:turn]])

    def check(self, request):
        for message in request.messages[0], request.messages[-1]:
            require("cache_control" in message["content"][0], "Nothing would be cached.")
        require(json.dumps(request.messages).count('"cache_control"') <= 4, "At most 4 blocks.")
        return super().check(request)

    def check_turn(self, request, turn, message):
        if not (details := message.get("reasoning_details")):
            require("reasoning" not in message, "Invalid `signature` in `thinking` block")
            return None
        require({one["format"] for one in details} == {"anthropic-claude-v1"}, "Invalid format")
        bound = "The block is bound to a different conversation."
        return self.number_of((details, self.before(request, turn)), bound)

    def think(self, request, number, thought, calls):
        block = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
        signed = {**block, "signature": f"signed-{number}"}
        self.given.append(([{**signed, "text": thought}], self.before(request, None)))
        pieces = [
            {"reasoning": piece, "reasoning_details": [{**block, "text": piece, "signature": ""}]}
            for piece in halves(thought)
        ]
        return [*pieces, {"reasoning_details": [signed]}]
