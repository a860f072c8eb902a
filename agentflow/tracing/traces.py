"""Traces a run if the standard OTEL_* variables ask for it. If not, no SDK is imported."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from agentflow.core import events as ev
from agentflow.core.threads import in_thread
from agentflow.settings.config import Config
from agentflow.store.journal import Journal


@asynccontextmanager
async def traced(journal: Journal, config: Config) -> AsyncIterator[None]:
    if not _is_enabled(config.env):
        yield
    elif reason := await in_thread(_why_unavailable, config.env):
        journal.emit(ev.Remark(text=f"No traces are sent: {reason}", level="warning"))
        yield
    else:
        from agentflow.tracing.otlp import OtlpPipeline
        from agentflow.tracing.spans import SpanRecorder

        pipeline = OtlpPipeline(config.env, _setting(config.env, "HEADERS"))
        spans = SpanRecorder(pipeline.tracer, journal.state, config.environ)
        journal.listeners.append(spans.record)
        try:
            yield
        finally:
            await in_thread(pipeline.close)


def _is_enabled(env: Mapping[str, str]) -> bool:
    if env.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return False
    if exporters := env.get("OTEL_TRACES_EXPORTER"):
        return "otlp" in exporters.lower()
    return bool(_setting(env, "ENDPOINT"))


def _why_unavailable(env: Mapping[str, str]) -> str | None:
    if _setting(env, "PROTOCOL") == "grpc":
        return "agentflow speaks OTLP over HTTP. Use the protocol http/protobuf, on port 4318."
    try:
        import agentflow.tracing.otlp  # noqa: F401
    except ImportError:
        return "they need agentflow's `otel` extra."
    return None


def _setting(env: Mapping[str, str], name: str) -> str:
    return env.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or env.get(f"OTEL_EXPORTER_OTLP_{name}", "")
