"""Switches on what is asked for of tracing and the audit log. What is not asked for is not even imported."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from kubette.api.errors import InputError
from kubette.formats.urls import http_url
from kubette.tasks import Scope
from kubette.telemetry import traces
from kubette.telemetry.health import Check, Checks
from kubette.telemetry.logs import AppendingFile
from kubette.telemetry.masking import mask_text

if TYPE_CHECKING:
    from kubette.api.client import Client
    from kubette.registry.audit.policy import Policy
    from kubette.registry.registry import Registry
    from kubette.telemetry.otel import OtlpExporter


@dataclass(frozen=True)
class Observing:
    otel_endpoint: str | None = None
    audit_log: Path | None = None
    audit_policy: Policy | None = None
    status_address: tuple[str, int] | None = None  # where a component on its own serves health and metrics


def open_log(path: Path) -> AppendingFile:
    """The path "-" is standard output."""
    try:
        return AppendingFile("/dev/stdout" if str(path) == "-" else path)
    except OSError as error:
        raise InputError(f"cannot write to {path}: {error.strerror}") from None


@contextlib.asynccontextmanager
async def tracing(scope: Scope, service: str, endpoint: str | None) -> AsyncIterator[traces.Tracer | None]:
    """There is a tracer only if a trace could be logged or exported."""
    exporter = None if endpoint is None else _exporter(endpoint, service)
    if exporter or traces.log.enabled(traces.LOGGED):
        scope.tracer = traces.Tracer(scope.now, exporter)
    try:
        yield scope.tracer
    finally:
        if exporter:
            await asyncio.to_thread(exporter.close)


@contextlib.asynccontextmanager
async def observing(registry: Registry, settings: Observing) -> AsyncIterator[None]:
    async with tracing(registry.scope, "kubette", settings.otel_endpoint) as tracer:
        if tracer:
            from kubette.registry.tracing import LocalTracing

            registry.interceptors.append(LocalTracing(tracer))
        with _auditing(registry, settings.audit_log, settings.audit_policy):
            yield


@contextlib.asynccontextmanager
async def observing_component(
    name: str, settings: Observing, scope: Scope, client: Client | None, **ready: Check
) -> AsyncIterator[None]:
    """Tracing, health and metrics for a standalone component. `ready` holds its readiness checks."""
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(tracing(scope, name, settings.otel_endpoint))
        if settings.status_address:
            from kubette.client.metrics import HttpMetrics
            from kubette.server.status import serving_status

            if client:
                ready = {"apiserver": scope.metrics.get(HttpMetrics).health, **ready}
            await stack.enter_async_context(serving_status(*settings.status_address, scope, Checks({}, ready), client))
        yield


@contextlib.contextmanager
def _auditing(registry: Registry, path: Path | None, policy: Policy | None) -> Iterator[None]:
    if path is None:
        yield
        return
    from kubette.registry.audit.log import AuditLog
    from kubette.registry.audit.policy import DEFAULT_POLICY

    with contextlib.closing(open_log(path)) as file:
        registry.audit = audit = registry.scope.metrics.add(AuditLog(registry, policy or DEFAULT_POLICY, file))
        registry.interceptors.append(audit)
        try:
            yield
        finally:
            registry.interceptors.remove(audit)
            registry.audit = None


def _exporter(endpoint: str, service: str) -> OtlpExporter:
    if not (url := http_url(endpoint)):
        raise InputError(f"cannot send traces to {mask_text(endpoint)!r}: expected a URL such as http://127.0.0.1:4318")
    try:
        from kubette.telemetry.otel import OtlpExporter
    except ImportError:
        raise InputError("exporting traces needs OpenTelemetry: pip install 'kubette[otel]'") from None
    return OtlpExporter(endpoint if url.path.strip("/") else url._replace(path="/v1/traces").geturl(), service)
