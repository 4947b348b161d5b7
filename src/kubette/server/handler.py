"""The life of one HTTP request: authenticate, route, pass the registry's chain, answer.

A request for stored objects is parsed here and handed to the registry. Any other, such as for discovery or a pod's
log, has a route (see `routes`), which runs as the last step of the same chain. So authorization, the audit log and
injected faults apply to both alike.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from aiohttp import web
from multidict import istr

from kubette.api import errors
from kubette.api.errors import ApiError, ReplyLost
from kubette.api.objects import uid_of
from kubette.api.requests import MASTERS, Reply, Request
from kubette.api.resources import FLOW_SCHEMAS, PRIORITY_LEVEL_CONFIGURATIONS
from kubette.registry.registry import Registry
from kubette.registry.strategy import Strategy
from kubette.server.auth.authentication import authenticate
from kubette.server.kubelets import joined
from kubette.server.metrics import ServerMetrics
from kubette.server.wire import bodies, encoding, listing
from kubette.server.wire.exchange import AUDIT_ID, Document, Exchange, Stream
from kubette.server.wire.negotiation import JSON, PLAIN, PROTOBUF, choose_form, not_acceptable
from kubette.server.wire.paths import check_target, timeout_of
from kubette.server.wire.watching import WatchStream, check_watch
from kubette.store import Cache
from kubette.streaming.upgrades import Hangup
from kubette.tasks import Scope, new_uid
from kubette.telemetry.logs import Logger
from kubette.telemetry.masking import mask_query
from kubette.telemetry.traces import step

STOP_SECONDS = 1.0
_VERBS_WITH_BODIES = ("create", "update", "patch", "delete", "deletecollection")

# The body of a route's reply is an API object, a `Document` or a `Stream`.
Route = Callable[[Exchange], Awaitable[Reply]]
Router = Callable[[Exchange], Route | None]
log = Logger("server")
# Administrators have an allowance of their own, so that no other user can lock them out.
MAX_IN_FLIGHT, MAX_ADMIN_IN_FLIGHT = 600, 2000
MAX_BODY_BYTES_IN_FLIGHT = 128 << 20


def _flow_headers(cache: Cache, name: str) -> tuple[tuple[istr, str], ...]:
    """Clients that see these leave rate limits to the server, and stop throttling themselves."""
    resources = {"Flowschema": FLOW_SCHEMAS, "Prioritylevel": PRIORITY_LEVEL_CONFIGURATIONS}
    found = ((word, cache.get(resource.qualified_name, "", name)) for word, resource in resources.items())
    return tuple((istr(f"X-Kubernetes-Pf-{word}-Uid"), uid_of(obj)) for word, obj in found if obj)


@dataclass(slots=True)
class Allowance:
    """How much may be in flight at once. Past that a request gets a 429, before its body is read."""

    requests: int
    body_bytes: int = MAX_BODY_BYTES_IN_FLIGHT

    def take(self, body_bytes: int) -> None:
        if self.requests < 1 or self.body_bytes < body_bytes:
            raise errors.too_many_requests("Too many requests, please try again later.", 1)
        self.requests -= 1
        self.body_bytes -= body_bytes

    def give_back(self, body_bytes: int) -> None:
        self.requests += 1
        self.body_bytes += body_bytes


class Handler:
    def __init__(self, registry: Registry, scope: Scope, route_of: Router) -> None:
        """`route_of` finds what the server answers itself. All else is the registry's."""
        self._registry, self._scope, self._route_of = registry, scope, route_of
        self._random = scope.random(f"audit from {registry.store.cache.revision}")
        self._items = encoding.ItemCache()
        self._events = {media: encoding.EventCache(media) for media in (JSON, PROTOBUF)}
        registry.store.cache.observe(None, self._items.forget)
        self._running: dict[Exchange, asyncio.Task[object] | None] = {}
        self._watches: dict[WatchStream, None] = {}
        # Both are indexed by whether the user is an administrator.
        self._allowances = Allowance(MAX_IN_FLIGHT), Allowance(MAX_ADMIN_IN_FLIGHT)
        self._flow_headers = [_flow_headers(registry.store.cache, name) for name in ("catch-all", "exempt")]
        scope.metrics.add(ServerMetrics(self._running, registry.metrics))

    async def __call__(self, http: web.BaseRequest) -> web.StreamResponse:
        given_id = http.headers.get(AUDIT_ID, "")
        exchange = Exchange(
            http, given_id if given_id and given_id.isprintable() else new_uid(self._random), self._scope
        )
        self._running[exchange] = asyncio.current_task()
        began, response = self._scope.now(), None
        if (tracer := self._registry.scope.tracer) or self._registry.audit:
            from kubette.server.request_telemetry import RequestTelemetry

            exchange.telemetry = RequestTelemetry(exchange, began, tracer, self._registry.audit)
        try:
            response = await self._answer(exchange)
        except (ReplyLost, Hangup):
            response = exchange.hang_up()
        except ApiError as error:
            response = await exchange.respond_error(error)
        except Exception as error:
            if not (isinstance(error, ConnectionError) and exchange.connection.is_closing):
                self._scope.on_crash(f"{exchange.http.method} {exchange.request.path}", error)
                if exchange.telemetry:
                    exchange.telemetry.crashed = True
            response = await exchange.respond_error(errors.internal("the request hit a bug; the server's log has more"))
        finally:
            try:
                await exchange.clean_up()
            finally:
                del self._running[exchange]
                self._report(exchange, exchange.started if response is None else response, began)
        return response

    def _report(self, exchange: Exchange, response: web.StreamResponse | None, began: float) -> None:
        """There is no response if the request was cancelled before it had one."""
        request, code, seconds = (
            exchange.request,
            504 if response is None else response.status,
            self._scope.now() - began,
        )
        self._registry.metrics.count(request, code, seconds)
        if exchange.telemetry:
            exchange.telemetry.ended(code)
        if log.enabled(3):
            target = {"verb": exchange.http.method, "URI": mask_query(exchange.http.raw_path)}
            caller = {"userAgent": request.user_agent, "srcIP": exchange.http.remote, "audit-ID": exchange.audit_id}
            log.info(3, "HTTP", **target, latency=f"{seconds * 1000:.3f}ms", **caller, resp=code)

    async def stop(self) -> None:
        """End watches cleanly and cancel other streams. A write gets a moment to finish."""
        for watch in self._watches:
            watch.finish()
        for exchange in self._running:
            if exchange.connection.on_lost and exchange.request.verb != "watch":
                exchange.connection.on_lost()
        if tasks := [task for task in self._running.values() if task]:
            _, stuck = await asyncio.wait(tasks, timeout=STOP_SECONDS)
            for task in stuck:
                task.cancel()
            await asyncio.wait(tasks)
        self._items.clear()
        self._registry.store.cache.unobserve(None, self._items.forget)

    async def _answer(self, exchange: Exchange) -> web.StreamResponse:
        request = exchange.request
        request.user = authenticate(exchange, self._registry)
        exchange.flow_headers = self._flow_headers[MASTERS in request.user.groups]
        if request.is_long_running:
            return await self._send(exchange, *await self._reply(exchange))
        self._registry.pacer.note_client()
        try:
            async with asyncio.timeout(timeout_of(request)) as deadline:
                reply, strategy = await self._reply(exchange)
        except TimeoutError:
            if not deadline.expired():
                raise
            message = "Timeout: request did not complete within the allotted timeout"
            raise ApiError(504, "Timeout", message, {}) from None
        return await self._send(exchange, reply, strategy)

    async def _reply(self, exchange: Exchange) -> tuple[Reply, Strategy | None]:
        request, registry = exchange.request, self._registry
        if route := self._route_of(exchange):
            return await registry.handle(request, lambda _: route(exchange)), None
        strategy = registry.catalog.find(request.group, request.version, request.plural)
        if request.verb != "watch":  # like the server's own routes, health among them, a watch is not counted
            allowance, size = self._allowances[MASTERS in request.user.groups], bodies.expected_size(exchange)
            allowance.take(size)
            exchange.cleanups.append(lambda: allowance.give_back(size))
        return await self._ask_registry(exchange, strategy), strategy

    async def _ask_registry(self, exchange: Exchange, strategy: Strategy | None) -> Reply:
        request, registry = exchange.request, self._registry
        try:
            is_built_in = strategy is not None and bool(strategy.resource.schema_name)
            form = choose_form(exchange.accept, True, is_built_in)
            if form and form.view == "Table" and not listing.has_table(strategy, request.subresource):
                form = choose_form(exchange.accept, False, is_built_in)
            if form is None:
                raise not_acceptable()
            exchange.form = form
            check_target(request)
            if request.verb in _VERBS_WITH_BODIES:
                data = await bodies.read_body(exchange)
                if len(data) <= bodies.MAX_PARSED_ON_LOOP:
                    bodies.parse_body(exchange, data)
                else:
                    await self._scope.compute(bodies.parse_body, exchange, data)
                step("Read the body")
            elif request.verb == "watch":
                check_watch(exchange)
            elif exchange.http.method == "HEAD":
                raise errors.method_not_allowed()
        except ApiError as error:
            return await self._refuse(request, error)
        if request.verb != "watch":
            reply = await registry.handle(request)
            if (request.group, request.plural) == ("", "nodes") and request.verb in ("create", "update", "patch"):
                await joined.note_write(registry.store, request, reply.body)
            return reply

        async def open_watch(request: Request) -> Reply:
            reply = await registry.dispatch(request)
            exchange.cleanups.append(reply.body.close)  # even if an interceptor then loses the reply
            return reply

        return await registry.handle(request, open_watch)

    async def _refuse(self, request: Request, error: ApiError) -> Reply:
        """A request that is also forbidden, or for no resource, is told that instead."""

        async def refuse(request: Request) -> Reply:
            self._registry.strategy_for(request)
            raise error

        return await self._registry.handle(request, refuse)

    async def _send(self, exchange: Exchange, reply: Reply, strategy: Strategy | None) -> web.StreamResponse:
        body, verb = reply.body, exchange.request.verb
        if exchange.telemetry:
            exchange.telemetry.answer = body
        if isinstance(body, Document):
            return await exchange.respond_document(reply.code, body)
        if isinstance(body, Stream):
            return await body.send()
        if strategy is None:
            exchange.form = choose_form(exchange.accept) or PLAIN
            return await exchange.respond_object(reply.code, body)
        if verb == "watch":
            self._watches[stream := WatchStream(exchange, body, self._scope, self._events[exchange.form.media])] = None
            try:
                return await stream.send()
            finally:
                del self._watches[stream]
        if verb in ("list", "deletecollection") and "items" in body:
            return await listing.respond_list(exchange, strategy, body, self._items)
        if exchange.form.view:
            body = listing.viewed(exchange, strategy, body)
        return await exchange.respond_object(reply.code, body)
