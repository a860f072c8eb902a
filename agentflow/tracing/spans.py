"""A run's events as OpenTelemetry spans, by the GenAI conventions."""

import json
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from agentflow.core import events as ev
from agentflow.core.plan import SUCCEEDED
from agentflow.core.state import RunState

Attributes = dict[str, Any]
_StepStart = ev.ModelStarted | ev.ToolStarted | ev.CheckStarted | ev.TaskQueued
_StepEnd = ev.ModelReplied | ev.ToolFinished | ev.CheckFinished
_OPERATION = "gen_ai.operation.name"
_PROVIDER_NAMES = {"gemini": "gcp.gemini"}


class SpanRecorder:
    """Events come with secrets redacted. Their text is left out too, unless the user opts in."""

    def __init__(self, tracer: Tracer, state: RunState, environ: Mapping[str, str]) -> None:
        self._tracer = tracer
        self._run_id = state.start.run
        capture = environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "")
        self._with_text = capture.lower() in ("true", "span_only", "span_and_event")
        carrier = {"traceparent": environ.get("TRACEPARENT", "")}
        caller = TraceContextTextMapPropagator().extract(carrier, Context())
        attributes = {_OPERATION: "invoke_workflow", "gen_ai.workflow.name": "agentflow"}
        self._run = self._start_span("invoke_workflow agentflow", attributes, caller, time.time())
        self._tasks: dict[str | None, Span] = {}
        # For each task, the steps that have started. A step's span is made when it ends.
        self._open_steps: dict[str | None, list[_StepStart]] = defaultdict(list)

    def record(self, event: ev.Event) -> None:
        if isinstance(event, _StepStart):
            self._open_steps[event.task].append(event)
        elif isinstance(event, _StepEnd):
            self._end_step(event)
        elif isinstance(event, ev.TaskStarted) and event.task not in self._tasks:
            agent = event.agent or "worker"
            attributes = {_OPERATION: "invoke_agent", "gen_ai.agent.name": agent}
            self._tasks[event.task] = self._start_span(
                f"invoke_agent {agent}",
                attributes | {"agentflow.task.id": event.task},
                set_span_in_context(self._run),
                event.time,
            )
        elif isinstance(event, ev.TaskSentBack):
            self._end_merge(event, "sent_back")
        elif isinstance(event, ev.TaskFinished):
            error = None if event.status in SUCCEEDED else event.status
            self._end_merge(event, error)
            self._end_task(event.task, event.time, event.status, error)
        elif isinstance(event, ev.RunFinished):
            for task in {*self._tasks, *self._open_steps}:
                self._end_task(task, event.time, "interrupted", "interrupted")
            self._run.set_attribute("agentflow.run.status", event.status)
            _end_span(self._run, event.time, None if event.status == "succeeded" else event.status)

    def _end_step(self, end: _StepEnd) -> None:
        steps = self._open_steps[end.task]
        start = next((it for it in reversed(steps) if _same_step(it, end)), None)
        if not start:
            return
        steps.remove(start)
        # Attempts at one task share its id, so `seconds` is more reliable than the start's time.
        span = self._start_step(start, end.time - end.seconds)
        span.set_attributes(_usage_attributes(end))
        if self._with_text:
            span.set_attributes(_content_attributes(start, end))
        _end_span(span, end.time, _error_type(end))

    def _end_merge(self, event: ev.Event, error: str | None) -> None:
        steps = self._open_steps[event.task]
        for queued in [it for it in steps if isinstance(it, ev.TaskQueued)]:
            steps.remove(queued)
            _end_span(self._start_step(queued, queued.time), event.time, error)

    def _end_task(self, task: str | None, now: float, status: str, error: str | None) -> None:
        for start in self._open_steps.pop(task, []):
            _end_span(self._start_step(start, start.time), now, "unfinished")
        if span := self._tasks.pop(task, None):
            span.set_attribute("agentflow.task.status", status)
            _end_span(span, now, error)

    def _start_step(self, start: _StepStart, began: float) -> Span:
        parent = set_span_in_context(self._tasks.get(start.task, self._run))
        return self._start_span(*_describe(start), parent, began)

    def _start_span(self, name: str, attributes: Attributes, parent: Context, began: float) -> Span:
        kind = SpanKind.CLIENT if attributes.get(_OPERATION) == "chat" else SpanKind.INTERNAL
        attributes = attributes | {"agentflow.run.id": self._run_id}
        return self._tracer.start_span(name, parent, kind, attributes, start_time=int(began * 1e9))


def _end_span(span: Span, now: float, error: str | None) -> None:
    if error:
        span.set_attribute("error.type", error)
        span.set_status(StatusCode.ERROR)
    span.end(int(now * 1e9))


def _same_step(start: _StepStart, end: _StepEnd) -> bool:
    if isinstance(end, ev.ToolFinished):
        return isinstance(start, ev.ToolStarted) and start.call == end.call
    if isinstance(end, ev.CheckFinished):
        return isinstance(start, ev.CheckStarted) and start.kind == end.kind
    return isinstance(start, ev.ModelStarted)


def _describe(step: _StepStart) -> tuple[str, Attributes]:
    match step:
        case ev.ModelStarted():
            provider, _, model = step.model.partition(":")
            return f"chat {model}", {
                _OPERATION: "chat",
                "gen_ai.provider.name": _PROVIDER_NAMES.get(provider, provider),
                "gen_ai.request.model": model,
            }
        case ev.ToolStarted():
            return f"execute_tool {step.name}", {
                _OPERATION: "execute_tool",
                "gen_ai.tool.name": step.name,
                "gen_ai.tool.call.id": step.call,
            }
        case ev.CheckStarted():
            return f"check {step.kind}", {"agentflow.check.tasks": step.tasks} if step.tasks else {}
        case ev.TaskQueued():
            return "merge", {"agentflow.task.commit": step.commit}


def _usage_attributes(end: _StepEnd) -> Attributes:
    if not isinstance(end, ev.ModelReplied):
        return {}
    return {
        "gen_ai.response.model": end.model.partition(":")[2] or end.model,
        "gen_ai.usage.input_tokens": end.usage.input_tokens,
        "gen_ai.usage.output_tokens": end.usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": end.usage.cached_tokens,
    }


def _content_attributes(start: _StepStart, end: _StepEnd) -> Attributes:
    match start, end:
        case _, ev.ModelReplied(text=text):
            message = {"role": "assistant", "parts": [{"type": "text", "content": text}]}
            return {"gen_ai.output.messages": json.dumps([message])}
        case ev.ToolStarted(arguments=arguments), ev.ToolFinished(output=output):
            return {"gen_ai.tool.call.arguments": arguments, "gen_ai.tool.call.result": output}
    return {}


def _error_type(end: _StepEnd) -> str | None:
    if isinstance(end, ev.ToolFinished) and end.failed:
        return "tool_error"
    return "check_failed" if isinstance(end, ev.CheckFinished) and not end.passed else None
