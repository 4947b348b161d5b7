"""Exports traces over OTLP/HTTP. Importing this needs the `otel` extra."""

from __future__ import annotations

from collections.abc import Mapping

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from kubette.telemetry.masking import mask_text
from kubette.telemetry.traces import Fields, Span

EXPORT_SECONDS = 3  # so long, too, may a collector that is down delay the end of the process
_W3C = TraceContextTextMapPropagator()


class OtlpExporter:
    """Its provider is its own: the process's global one belongs to the user's program."""

    def __init__(self, url: str, service: str) -> None:
        self._provider = TracerProvider(resource=Resource.create({"service.name": service}), shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(url, timeout=EXPORT_SECONDS)))
        self._tracer = self._provider.get_tracer("kubette")

    def root(self, name: str, start: float, headers: Mapping[str, str], *, outgoing: bool) -> Span:
        kind = trace.SpanKind.CLIENT if outgoing else trace.SpanKind.SERVER
        return _Span(self._tracer, name, start, _W3C.extract(headers, Context()), kind)

    def close(self) -> None:
        """Blocks while it sends what is left."""
        self._provider.shutdown()


class _Span:
    def __init__(self, tracer: trace.Tracer, name: str, start: float, parent: Context, kind: trace.SpanKind) -> None:
        self._tracer = tracer
        self._span = tracer.start_span(name, parent, kind, start_time=_nanoseconds(start))
        self._context = trace.set_span_in_context(self._span, parent)

    def child(self, name: str, start: float) -> Span:
        return _Span(self._tracer, name, start, self._context, trace.SpanKind.INTERNAL)

    def step(self, name: str, when: float) -> None:
        self._span.add_event(name, timestamp=_nanoseconds(when))

    def end(self, when: float, fields: Fields, *, failed: bool) -> None:
        for key, value in fields.items():
            if value != "":
                self._span.set_attribute(key, value if isinstance(value, int) else _text(value))
        if failed:
            self._span.set_status(trace.StatusCode.ERROR)
        self._span.end(_nanoseconds(when))

    def headers(self) -> Mapping[str, str]:
        _W3C.inject(headers := dict[str, str](), self._context)
        return headers


def _text(value: object) -> str:
    """A header's bytes need not be UTF-8, and protobuf would refuse the whole batch."""
    return mask_text(str(value)).encode(errors="replace").decode()


def _nanoseconds(seconds: float) -> int:
    return round(seconds * 1e9)
