"""`Registry`: the one chain that every request passes, local or HTTP: interceptors, authorization, dispatch."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from kubette.admission.plugins import PLUGINS
from kubette.api import errors
from kubette.api.client import Client
from kubette.api.interfaces import Tokens, WebhookCaller
from kubette.api.requests import AUTHENTICATED, MASTERS, Reply, Request, User
from kubette.crds.serving import serve_definitions
from kubette.kinds.core.service import reservations
from kubette.registry.admission import Chain
from kubette.registry.auth import tokens
from kubette.registry.auth.rbac import Authorizer
from kubette.registry.call import Call
from kubette.registry.catalog import Catalog
from kubette.registry.local import LocalClient
from kubette.registry.metrics import RequestMetrics
from kubette.registry.strategy import Handler, Strategy
from kubette.registry.verbs import deletes, patching, reads, scale, watches, writes
from kubette.store import Store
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


@dataclass
class Ports:
    """Made on first use, since their libraries are slow to import."""

    tokens: Callable[[], Tokens]
    webhooks: Callable[[], WebhookCaller]


class Registry:
    def __init__(self, store: Store, scope: Scope, ports: Ports) -> None:
        self.store, self.scope, self.ports = store, scope, ports
        # A restart with the same seed must not hand out the same UIDs again.
        self.random = scope.random(f"from {store.cache.revision}")
        self.catalog = Catalog(self)
        self.snapshots = reads.Snapshots(store.cache)
        self.authorizer = Authorizer(store.cache)
        self.admission = Chain([plugin(self) for plugin in PLUGINS], store.cache)
        self.interceptors: list[Interceptor] = []
        # Users whose writes are admitted, but neither validated nor tracked, as when another version made the objects.
        self.trusted_users: frozenset[str] = frozenset()
        self.metrics = scope.metrics.add(RequestMetrics(self.catalog, store.cache))
        self.audit: AuditLog | None = None
        # For the registry's own writes, such as a quota's status. No interceptor sees them.
        self.loopback: Client = LocalClient(self.dispatch, self, APISERVER, "kube-apiserver")

    async def start(self) -> None:
        """Serve the stored CRDs, and mend what a crash may have left."""
        serve_definitions(self)
        await reservations.repair(self)

    def client(self, user: User, user_agent: str = "kubette") -> Client:
        return LocalClient(self.handle, self, user, user_agent)

    def authenticate(self, token: str) -> User | None:
        """Whose bearer token this is: the admin's, or a service account's that is still valid."""
        return tokens.review(self, token).user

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
        return Call(self, strategy, request)

    def strategy_for(self, request: Request) -> Strategy:
        """Raises a 404 or 405 unless the request is one that its resource serves."""
        reads_all = request.verb in ("list", "watch") and _INFORMER_OPTIONS.issuperset(request.options)
        find = self.catalog.find_to_read if reads_all else self.catalog.find
        strategy = find(request.group, request.version, request.plural)
        if strategy is None:
            raise errors.no_such_resource()
        resource, verb = strategy.resource, request.verb
        target = resource.subresources.get(request.subresource) if request.subresource else resource
        homeless = resource.namespaced and not request.namespace
        if target is None or (request.namespace and not resource.namespaced):
            raise errors.no_such_resource()
        if homeless and verb not in ("list", "watch"):
            raise errors.no_such_resource() if request.name else errors.method_not_allowed()
        nameless = not request.name and verb in ("get", "update", "patch", "delete")
        if verb not in target.verbs or nameless or (verb == "create" and request.name and not request.subresource):
            raise errors.method_not_allowed()
        return strategy
