"""`Registry`: the one chain that every request passes, whether it comes over HTTP or from this process.

A request meets the interceptors, then authorization, then its verb. The registry knows no kind: the wiring hands it
the strategies and the admission plugins.
"""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from kubette.api import errors
from kubette.api.client import Client
from kubette.api.errors import ApiError
from kubette.api.interfaces import Tokens
from kubette.api.requests import APPLY_PATCH, AUTHENTICATED, MASTERS, Reply, Request, User, Watch
from kubette.api.resource import Resource
from kubette.registry.admission import Chain
from kubette.registry.auth.rbac import Authorizer
from kubette.registry.auth.tokens import Authenticator
from kubette.registry.call import Backend, Call
from kubette.registry.catalog import BuiltIns, Catalog
from kubette.registry.metrics import RequestMetrics
from kubette.registry.pacing import Pacer
from kubette.registry.paging import Snapshots
from kubette.registry.reader import Reader
from kubette.registry.strategy import Handler, Strategy
from kubette.registry.verbs import deletes, patching, reads, scale, watches, writes
from kubette.store import Cache, Store
from kubette.tasks import Scope
from kubette.telemetry import traces

if TYPE_CHECKING:
    from kubette.registry.audit.log import AuditLog

Dispatch = Callable[[Request], Awaitable[Reply]]
APISERVER = User("system:apiserver", (MASTERS, AUTHENTICATED))
_INFORMER_OPTIONS = frozenset({"resourceVersion", "allowWatchBookmarks"})
_VERBS: dict[str, Handler] = {
    "get": reads.get,
    "list": reads.list_objects,
    "watch": watches.watch,
    "create": writes.create,
    "update": writes.update,
    "patch": patching.patch,
    "delete": deletes.delete,
    "deletecollection": deletes.delete_collection,
}


class Interceptor(Protocol):
    """Wraps every request from outside the registry, as injected faults and the audit log do."""

    async def __call__(self, request: Request, proceed: Dispatch) -> Reply: ...


class Registry:
    def __init__(
        self,
        store: Store,
        scope: Scope,
        built_ins: BuiltIns,
        tokens: Callable[[], Tokens],
        unvalidated_users: Collection[str] = (),
    ) -> None:
        """The writes of `unvalidated_users` are admitted, but neither validated nor tracked in managedFields."""
        self.store, self.scope, self.reader = store, scope, Reader(store)
        # A restart with the same seed must not hand out the same UIDs again.
        self.random = scope.random(f"from {store.cache.revision}")
        self.catalog = Catalog(built_ins)
        self.authenticator = Authenticator(self.reader, tokens, scope.now)
        self.authorizer = Authorizer(store.cache)
        self.admission = Chain(store.cache)
        self._backend = Backend(
            store, scope, self.random, self.authorizer, self.admission, Snapshots(store.cache), unvalidated_users
        )
        self.pacer = Pacer()
        self.interceptors: list[Interceptor] = []
        self.metrics = scope.metrics.add(RequestMetrics(self.catalog, store.cache))
        self.audit: AuditLog | None = None
        # For the registry's own writes, such as a quota's status. No interceptor sees them.
        self.loopback: Client = LocalClient(self.dispatch, self, APISERVER, "kube-apiserver")

    def client(self, user: User, user_agent: str = "kubette") -> Client:
        return LocalClient(self.handle, self, user, user_agent)

    def authenticate(self, token: str) -> User | None:
        """Whose bearer token this is: the admin's, or a service account's that is still valid."""
        return self.authenticator.review(token).user

    async def handle(self, request: Request, dispatch: Dispatch | None = None) -> Reply:
        """`dispatch` replaces the last step for what the server answers itself: discovery, logs, proxies.

        The request counts as outstanding work until this returns.
        """
        activity, task = self.scope.activity, asyncio.current_task()
        if counted_here := not activity.is_busy(task):
            activity.begin(task, request)
        try:
            if not self.interceptors:
                self.authorizer.require(request)
                return await (dispatch or self.dispatch)(request)
            proceed: Dispatch = functools.partial(self._authorized, dispatch or self.dispatch)
            for interceptor in reversed(self.interceptors):
                proceed = functools.partial(interceptor, proceed=proceed)
            return await proceed(request)
        finally:
            if counted_here:
                activity.end(task)

    async def _authorized(self, dispatch: Dispatch, request: Request) -> Reply:
        traces.step("Filters")  # the audit log, and any delay that a fault injects
        try:
            self.authorizer.require(request)
        finally:
            traces.step("Authorize")
        return await traces.within("Handle", dispatch(request))

    async def dispatch(self, request: Request) -> Reply:
        strategy = self.strategy_for(request)
        verb, subresource = request.verb, request.subresource
        if strategy.deprecation:
            request.warnings.append(strategy.deprecation)
        handler = strategy.handlers.get((verb, subresource))
        if handler is None:
            if subresource == "scale":
                handler = scale.HANDLERS[verb]
            elif subresource in strategy.subresources:
                handler = _VERBS[verb]
            else:
                raise errors.bad_request(f"{request.plural}/{subresource} is served only over HTTP")
        return await handler(self.call(strategy, request))

    def call(self, strategy: Strategy, request: Request) -> Call:
        return Call(self._backend, strategy, request)

    def strategy_for(self, request: Request) -> Strategy:
        """Raises a 404 or 405 unless the request is one that its resource serves."""
        reads_all = request.verb in ("list", "watch") and _INFORMER_OPTIONS.issuperset(request.options)
        find = self.catalog.find_to_read if reads_all else self.catalog.find
        strategy = find(request.group, request.version, request.plural)
        if strategy is None:
            raise errors.no_such_resource()
        resource, verb = strategy.resource, request.verb
        target = resource.subresources.get(request.subresource) if request.subresource else resource
        lacks_namespace = resource.namespaced and not request.namespace
        if target is None or (request.namespace and not resource.namespaced):
            raise errors.no_such_resource()
        if lacks_namespace and verb not in ("list", "watch"):
            raise errors.no_such_resource() if request.name else errors.method_not_allowed()
        lacks_name = not request.name and verb in ("get", "update", "patch", "delete")
        if verb not in target.verbs or lacks_name or (verb == "create" and request.name and not request.subresource):
            raise errors.method_not_allowed()
        return strategy


class LocalClient(Client):
    """The same authorization, admission and validation as over HTTP, with no HTTP or JSON."""

    def __init__(self, handle: Dispatch, registry: Registry, user: User, user_agent: str) -> None:
        self._handle, self._registry, self._user, self._user_agent = handle, registry, user, user_agent
        self._now, self._count = registry.scope.now, registry.metrics.count
        # A new object's size decides whether it goes to a thread. The components' own objects are spared the cost.
        self._measures = not user.name.startswith("system:") and not registry.scope.clock.frozen

    async def send(self, request: Request) -> Reply:
        request.user, request.user_agent = self._user, self._user_agent
        if turn := self._registry.pacer.wait_for_turn((self._user_agent, request.plural)):
            await turn
        if self._measures and (request.verb == "create" or request.patch_type == APPLY_PATCH):
            request.body_bytes = Cache.size_of(request.body)
        began = self._now()
        try:
            reply = await self._handle(request)
        except ApiError as error:
            self._count(request, error.code, self._now() - began)
            raise
        self._count(request, reply.code, self._now() - began)
        return reply

    async def open_watch(self, request: Request) -> Watch:
        watch: Watch = (await self.send(request)).body
        return watch

    async def discover(self) -> Sequence[Resource[Any]]:
        return self._registry.catalog.resources()

    def named(self, user_agent: str) -> Client:
        return LocalClient(self._handle, self._registry, self._user, user_agent)
