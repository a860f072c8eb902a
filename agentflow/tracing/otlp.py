"""Sends spans to a collector, from a thread. One that is down delays the exit only briefly."""

import logging
import threading
from collections.abc import Mapping, Sequence

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult
from opentelemetry.util.re import parse_env_headers

from agentflow import __version__

_FLUSH_SECONDS = 3
_QUEUED_SPANS = 2**16


class _LossTrackingExporter(OTLPSpanExporter):
    lost = False

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        result = super().export(spans)
        self.lost |= result is SpanExportResult.FAILURE
        return result


class OtlpPipeline:
    """The SDK reads only the process's variables, so the main ones are passed on from `env`."""

    def __init__(self, env: Mapping[str, str], headers: str) -> None:
        # Its warning at each retry would garble the live view. `close` gives one instead.
        logging.getLogger("opentelemetry").addHandler(logging.NullHandler())
        root = env.get("OTEL_EXPORTER_OTLP_ENDPOINT", "").rstrip("/")
        endpoint = env.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or (root and f"{root}/v1/traces")
        self._exporter = _LossTrackingExporter(
            endpoint, headers=parse_env_headers(headers, liberal=True)
        )
        self._provider = TracerProvider(resource=_resource(env), shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(self._exporter, _QUEUED_SPANS))
        self.tracer = self._provider.get_tracer("agentflow", __version__)

    def close(self) -> None:
        flushing = threading.Thread(target=self._provider.shutdown, daemon=True)
        flushing.start()
        flushing.join(_FLUSH_SECONDS)
        if flushing.is_alive() or self._exporter.lost:
            logging.getLogger("agentflow").warning("The OTLP collector did not take all spans.")


def _resource(env: Mapping[str, str]) -> Resource:
    named = "service.name=" in env.get("OTEL_RESOURCE_ATTRIBUTES", "")
    name = env.get("OTEL_SERVICE_NAME") or (None if named else "agentflow")
    return Resource.create({"service.name": name} if name else {})
