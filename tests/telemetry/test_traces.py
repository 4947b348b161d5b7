import asyncio
import re
import threading
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from kubette.api.requests import Request
from kubette.cluster.wiring.observing import Observing, observing, tracing
from kubette.tasks import Scope
from kubette.telemetry.traces import Tracer
from tests.support.objects import config_map
from tests.support.webhooks import registration, webhook_server
from tests.support.wire import connected, until
from tests.telemetry.scraping import scrape

MAPS = "/api/v1/namespaces/default/configmaps"
TRACE_ID, PARENT_ID = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


@pytest.fixture
async def traced(wire, output):
    async with observing(wire.plane.registry, Observing()):
        yield wire


def take(plane, seconds):
    plane.scope.clock.jump_to(plane.scope.now() + seconds)


def slow_down(monkeypatch, plane, owner, name, seconds):
    real = getattr(owner, name)

    def slow(*arguments):
        take(plane, seconds)
        return real(*arguments)

    async def slow_call(*arguments):
        return await slow(*arguments)

    monkeypatch.setattr(owner, name, slow_call if asyncio.iscoroutinefunction(real) else slow)


def blocks(output):
    """The lines of each trace, without its number and the times of day."""
    found = {}
    for number, line in re.findall(r"^Trace\[(\d+)\]: (.*)", output.getvalue(), re.MULTILINE):
        found.setdefault(number, []).append(re.sub(r" \([^()]*\d:\d\d\.\d{3}\)", "", line))
    return list(found.values())


async def test_one_block_covers_the_filters_with_storage_nested_in_the_handler(traced, output, monkeypatch):
    """Time spent before the handler is in the same trace as the storage's (kubernetes/kubernetes#88936)."""
    plane = traced.plane
    for owner, name in (
        (plane.registry, "authenticate"),
        (plane.registry.authorizer, "require"),
        (plane.store, "barrier"),
    ):
        slow_down(monkeypatch, plane, owner, name, 1)
    assert (await traced.get(MAPS)).status == 200
    ((title, *lines),) = blocks(output)
    assert re.fullmatch(r'"Request" verb:"list",resource:"configmaps".*,code:200 \(total time: 3000ms\):', title)
    assert lines == [
        '---"Authenticate" 1000ms',
        '---"Authorize" 1000ms',
        '["Handle" 1000ms',
        ' ["Storage read" 1000ms]]',
        "[3s] [3s] END",
    ]


async def test_slow_authentication_that_fails_is_traced(traced, output, monkeypatch):
    """A request that never reaches its handler has a trace too (kubernetes/kubernetes#88936)."""
    slow_down(monkeypatch, traced.plane, traced.plane.registry, "authenticate", 1)
    assert (await traced.get(MAPS, token="wrong")).status == 401
    ((title, *lines),) = blocks(output)
    assert "code:401" in title and lines == ['---"Authenticate" 1000ms', "[1s] [1s] END"]


async def test_a_quick_request_and_a_long_watch_log_no_trace(traced, output, monkeypatch):
    """A watch is long by design, and so is not reported as slow (kubernetes/kubernetes#88936)."""
    slow_down(monkeypatch, traced.plane, traced.plane.store, "barrier", 0.01)
    assert (await traced.get(MAPS)).status == 200
    async with traced.open("GET", f"{MAPS}?watch=1"):
        await traced.plane.advance(600)
    await until(lambda: scrape(traced.plane.scope)("apiserver_longrunning_requests") is None)
    assert blocks(output) == []


@pytest.mark.parametrize(("verbosity", "steps"), [(1, None), (2, False), (4, True)])
async def test_quick_steps_show_from_verbosity_4(traced, output, monkeypatch, verbosity, steps):
    """At lower verbosities only the slow steps are logged (kubernetes/kubernetes#88936)."""
    output.at(verbosity)
    slow_down(monkeypatch, traced.plane, traced.plane.store, "put", 1)
    await traced("POST", MAPS, json=config_map())
    shown = ['---"Authenticate" 0ms' in lines and ' ["Mutating admission" 0ms' in lines for lines in blocks(output)]
    assert shown == ([] if steps is None else [steps])


async def test_interleaved_requests_share_no_steps(traced, output, tmp_path):
    """Each waits for a webhook of its own, and they end in the opposite order (kubernetes/kubernetes#88936)."""
    plane, gates = traced.plane, {"a": asyncio.Event(), "b": asyncio.Event()}

    async def respond(request):
        await gates[request["name"]].wait()
        return {"allowed": True}

    async with webhook_server(tmp_path) as hooks:
        own = [hooks.hook(name, respond, objectSelector={"matchLabels": {"for": name}}) for name in gates]
        await plane.create(registration("MutatingWebhookConfiguration", webhooks=own))
        over_http = asyncio.create_task(traced("POST", MAPS, json={"metadata": {"name": "a", "labels": {"for": "a"}}}))
        await until(lambda: hooks.calls)
        take(plane, 1)
        local = asyncio.create_task(plane.create(config_map() | {"metadata": {"name": "b", "labels": {"for": "b"}}}))
        await until(lambda: len(hooks.calls) == 2)
        for name, request in ("b", local), ("a", over_http):
            take(plane, 1)
            gates[name].set()
            await request
    assert [lines[1:-1] for lines in blocks(output)] == [
        [
            f'["Handle" {took}',
            f' ["Mutating admission" {took}',
            f'  ["Call webhook" name:"{name}.example.com" {took}]]]',
        ]
        for name, took in (("b", "1000ms"), ("a", "3000ms"))
    ]


class Ticks:
    time = 0.0

    def __call__(self):
        return self.time


def test_a_slow_child_of_a_quick_root_is_printed(output):
    """A nested trace is judged by its own threshold (kubernetes/kubernetes#88936)."""
    root = Tracer(now := Ticks()).root("Root", {})
    child = root.child("Child", 0.1)
    now.time = 0.2
    child.end()
    root.end()
    assert blocks(output) == [['"Child" (total time: 200ms):', "[0.2s] [0.2s] END"]]


@pytest.mark.parametrize(
    ("pause", "shown"),
    [("before", ['["Child" 2000ms', ' ---"Late" 2000ms]']), ("after", ['["Child" unfinished]'])],
)
def test_a_child_that_ends_while_its_parent_is_rendered_is_shown_whole(output, pause, shown):
    """Another thread acts just before, or just after, the child is first read (kubernetes/kubernetes#117139)."""
    output.at(4)
    root = Tracer(now := Ticks()).root("Root", {})
    child = root.child("Child", 0.1)
    read = child.view

    def finish():
        now.time = 2
        child.step("Late")
        child.end()

    def paused_view():
        earlier = read()
        (thread := threading.Thread(target=finish, daemon=True)).start()
        thread.join(30)
        assert not thread.is_alive()
        child.view = read
        return read() if pause == "before" else earlier

    child.view, now.time = paused_view, 1
    root.end()
    assert blocks(output) == [['"Root" (total time: 1000ms):', *shown, "[1s] [1s] END"]]


@pytest.mark.parametrize(("root_seconds", "logged"), [(1, 1), (0.2, 0)])
def test_a_child_that_outlives_its_root_logs_nothing_more(output, root_seconds, logged):
    """While it is unfinished, it has not reached its threshold (kubernetes/kubernetes#117139)."""
    root = Tracer(now := Ticks()).root("Root", {})
    child, now.time = root.child("Child", 0.1), root_seconds
    root.end()
    now.time = 5
    child.step("Late")
    child.end()
    assert len(blocks(output)) == logged and "Child" not in output.getvalue()


@asynccontextmanager
async def collector():
    spans = []

    async def receive(request):
        for resource in ExportTraceServiceRequest.FromString(await request.read()).resource_spans:
            spans.extend(span for scope in resource.scope_spans for span in scope.spans)
        return web.Response()

    (app := web.Application()).router.add_post("/v1/traces", receive)
    await (runner := web.AppRunner(app, shutdown_timeout=0.01)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}", spans
    finally:
        await runner.cleanup()


async def test_an_exported_trace_continues_the_callers_and_goes_on_to_webhooks(wire, tmp_path):
    async with webhook_server(tmp_path) as hooks, collector() as (url, spans):
        hook = hooks.hook("a", {"allowed": True})
        await wire.plane.create(registration("ValidatingWebhookConfiguration", webhooks=[hook]))
        async with observing(wire.plane.registry, Observing(url)):
            await wire("POST", MAPS, json=config_map(), headers={"traceparent": f"00-{TRACE_ID}-{PARENT_ID}-01"})
            await wire("GET", MAPS, headers={"traceparent": f"00-{'1' * 32}-{PARENT_ID}-00"})  # not sampled
    names = {span.span_id.hex(): span.name for span in spans} | {PARENT_ID: "the caller"}
    assert {span.trace_id.hex() for span in spans} == {TRACE_ID}
    assert {span.name: names[span.parent_span_id.hex()] for span in spans} == {
        "Request": "the caller",
        "Handle": "Request",
        "Mutating admission": "Handle",
        "Validating admission": "Handle",
        "Call webhook": "Validating admission",
        "Storage write": "Handle",
    }
    assert {"Authenticate", "Authorize"} <= {event.name for span in spans for event in span.events}
    _, trace_id, parent, _ = hooks.headers["traceparent"].split("-")
    assert (trace_id, names[parent]) == (TRACE_ID, "Call webhook")


async def test_a_lone_components_request_and_the_servers_answer_are_one_trace(wire):
    async with (
        collector() as (url, spans),
        observing(wire.plane.registry, Observing(url)),
        tracing(scope := Scope(), "scheduler", url),
        connected(wire.connection, scope) as client,
    ):
        await client.send(Request("get", path="/version"))
        await wire("GET", "/version", headers={"traceparent": "nonsense"})
    (sent,) = [span for span in spans if span.name == "GET"]
    assert [span.parent_span_id for span in spans if span.name == "Request"] == [sent.span_id, b""]
