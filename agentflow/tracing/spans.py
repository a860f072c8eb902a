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
from agentflow.core.state import RunState

Attributes = dict[str, Any]
_Beginning = ev.ModelStarted | ev.ToolStarted | ev.CheckStarted | ev.TaskQueued
_Ending = ev.ModelReplied | ev.ToolFinished | ev.CheckFinished
_OPERATION = "gen_ai.operation.name"
_PROVIDER_NAMES = {"gemini": "gcp.gemini"}


class Spans:
    """Events come with secrets redacted. Their text is left out too, unless the user opts in."""

    def __init__(self, tracer: Tracer, state: RunState, environ: Mapping[str, str]) -> None:
        self._tracer = tracer
        self._run_id = state.start.run
        wish = environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "")
        self._with_text = wish.lower() in ("true", "span_only", "span_and_event")
        carrier = {"traceparent": environ.get("TRACEPARENT", "")}
        caller = TraceContextTextMapPropagator().extract(carrier, Context())
        facts = {_OPERATION: "invoke_workflow", "gen_ai.workflow.name": "agentflow"}
        self._run = self._start("invoke_workflow agentflow", facts, caller, time.time())
        self._tasks: dict[str | None, Span] = {}
        # For each task, the steps that have begun. A step's span is made when it ends.
        self._begun: dict[str | None, list[_Beginning]] = defaultdict(list)

    def record(self, event: ev.Event) -> None:
        if isinstance(event, _Beginning):
            self._begun[event.task].append(event)
        elif isinstance(event, _Ending):
            self._end_step(event)
        elif isinstance(event, ev.TaskStarted) and event.task not in self._tasks:
            agent = event.agent or "worker"
            facts = {_OPERATION: "invoke_agent", "gen_ai.agent.name": agent}
            self._tasks[event.task] = self._start(
                f"invoke_agent {agent}",
                facts | {"agentflow.task.id": event.task},
                set_span_in_context(self._run),
                event.time,
            )
        elif isinstance(event, ev.TaskSentBack):
            self._end_merge(event, "sent_back")
        elif isinstance(event, ev.TaskFinished):
            error = None if event.status in ("merged", "answered") else event.status
            self._end_merge(event, error)
            self._end_task(event.task, event.time, event.status, error)
        elif isinstance(event, ev.RunFinished):
            for task in {*self._tasks, *self._begun}:
                self._end_task(task, event.time, "interrupted", "interrupted")
            self._run.set_attribute("agentflow.run.status", event.status)
            _end(self._run, event.time, None if event.status == "succeeded" else event.status)

    def _end_step(self, ending: _Ending) -> None:
        begun = self._begun[ending.task]
        beginning = next((it for it in reversed(begun) if _belong_together(it, ending)), None)
        if not beginning:
            return
        begun.remove(beginning)
        # Attempts at one task share its id, so `seconds` is surer than the beginning's time.
        span = self._start_step(beginning, ending.time - ending.seconds)
        span.set_attributes(_results(ending))
        if self._with_text:
            span.set_attributes(_text(beginning, ending))
        _end(span, ending.time, _error(ending))

    def _end_merge(self, event: ev.Event, error: str | None) -> None:
        begun = self._begun[event.task]
        for queued in [it for it in begun if isinstance(it, ev.TaskQueued)]:
            begun.remove(queued)
            _end(self._start_step(queued, queued.time), event.time, error)

    def _end_task(self, task: str | None, now: float, status: str, error: str | None) -> None:
        for beginning in self._begun.pop(task, []):
            _end(self._start_step(beginning, beginning.time), now, "unfinished")
        if span := self._tasks.pop(task, None):
            span.set_attribute("agentflow.task.status", status)
            _end(span, now, error)

    def _start_step(self, beginning: _Beginning, began: float) -> Span:
        parent = set_span_in_context(self._tasks.get(beginning.task, self._run))
        return self._start(*_describe(beginning), parent, began)

    def _start(self, name: str, facts: Attributes, parent: Context, began: float) -> Span:
        kind = SpanKind.CLIENT if facts.get(_OPERATION) == "chat" else SpanKind.INTERNAL
        facts = facts | {"agentflow.run.id": self._run_id}
        return self._tracer.start_span(name, parent, kind, facts, start_time=int(began * 1e9))


def _end(span: Span, now: float, error: str | None) -> None:
    if error:
        span.set_attribute("error.type", error)
        span.set_status(StatusCode.ERROR)
    span.end(int(now * 1e9))


def _belong_together(beginning: _Beginning, ending: _Ending) -> bool:
    if isinstance(ending, ev.ToolFinished):
        return isinstance(beginning, ev.ToolStarted) and beginning.call == ending.call
    if isinstance(ending, ev.CheckFinished):
        return isinstance(beginning, ev.CheckStarted) and beginning.kind == ending.kind
    return isinstance(beginning, ev.ModelStarted)


def _describe(step: _Beginning) -> tuple[str, Attributes]:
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


def _results(ending: _Ending) -> Attributes:
    if not isinstance(ending, ev.ModelReplied):
        return {}
    return {
        "gen_ai.response.model": ending.model.partition(":")[2] or ending.model,
        "gen_ai.usage.input_tokens": ending.usage.input_tokens,
        "gen_ai.usage.output_tokens": ending.usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": ending.usage.cached_tokens,
    }


def _text(beginning: _Beginning, ending: _Ending) -> Attributes:
    match beginning, ending:
        case _, ev.ModelReplied(text=text):
            message = {"role": "assistant", "parts": [{"type": "text", "content": text}]}
            return {"gen_ai.output.messages": json.dumps([message])}
        case ev.ToolStarted(arguments=arguments), ev.ToolFinished(output=output):
            return {"gen_ai.tool.call.arguments": arguments, "gen_ai.tool.call.result": output}
    return {}


def _error(ending: _Ending) -> str | None:
    if isinstance(ending, ev.ToolFinished) and ending.failed:
        return "tool_error"
    return "check_failed" if isinstance(ending, ev.CheckFinished) and not ending.passed else None
