"""`Plane`: the real registry and store in this process, under a frozen clock, with no components yet."""

import functools
from contextlib import asynccontextmanager
from dataclasses import replace

from kubette.api.objects import key_of, with_metadata
from kubette.api.requests import ADMIN, Reply
from kubette.cluster.wiring.identity import Identity
from kubette.cluster.wiring.registry import start_registry
from kubette.cluster.wiring.services import ServiceMap
from kubette.kinds import bootstrap
from kubette.store import Store
from kubette.tasks import Clock, Scope
from tests.support.guard import MutationGuard

START = 1_767_225_600.0  # 2026-01-01T00:00:00Z


class Trap:
    """Catches matching requests. `caught` lists them."""

    def __init__(self, scope, match, times, *, error=None, after=False):
        self.caught = []
        self._match, self._times, self._error, self._after = match, times, error, after
        self._released = scope.signal()

    def release(self):
        self._times = 0
        self._released.set()

    async def __call__(self, request, proceed):
        if self._times == 0 or any(getattr(request, key) != value for key, value in self._match.items()):
            return await proceed(request)
        self._times -= 1
        self.caught.append(request)
        reply = await proceed(request) if self._after else None
        if self._error:
            raise self._error
        await self._released.wait()
        return reply or await proceed(request)


class _LaggingWatch:
    def __init__(self, watch, gate):
        self._watch, self._gate = watch, gate

    async def next_events(self):
        events = await self._watch.next_events()
        await self._gate.wait()
        return events

    def __getattr__(self, name):
        return getattr(self._watch, name)


class Plane:
    def __init__(self, registry, identity):
        self.registry, self.scope, self.store = registry, registry.scope, registry.store
        self.identity = identity
        self.client = registry.client(ADMIN, "test")
        self.settle, self.advance = self.scope.settle, self.scope.advance
        self.requests = []
        self._gates = {}
        registry.interceptors.append(self._observe)

    def resource_of(self, obj):
        wanted = obj["apiVersion"], obj["kind"]
        return next(each for each in self.registry.catalog.resources() if (each.api_version, each.kind) == wanted)

    async def create(self, obj, **options):
        """In the default namespace unless it names one. A status is written too, as its controller would."""
        resource = self.resource_of(obj)
        if resource.namespaced and "namespace" not in obj["metadata"]:
            obj = with_metadata(obj, namespace="default")
        created = await self.client.create(resource, obj, options=options)
        if "status" in obj and "status" in resource.subresources and not options:
            return await self.patch(created, {"status": obj["status"]}, subresource="status")
        return created

    async def patch(self, obj, patch, **options):
        return await self.client.patch(self.resource_of(obj), *key_of(obj), patch, **options)

    async def current(self, obj):
        """The object as it is now, or None."""
        return await self.client.find(self.resource_of(obj), *key_of(obj))

    async def delete(self, obj, **options):
        return await self.client.delete(self.resource_of(obj), *key_of(obj), **options)

    def hold(self, *, times=1, after=False, **match):
        """Park requests with these `Request` fields until `release()`; with `after`, only their replies."""
        return self._add(Trap(self.scope, match, times, after=after))

    def fail(self, error, *, times=1, after=False, **match):
        """Answer such requests with the error; with `after`, once they have landed. `times=-1` is for good."""
        return self._add(Trap(self.scope, match, times, error=error, after=after))

    def pause_watches(self, plural):
        self._gate(plural).clear()

    def resume_watches(self, plural):
        self._gate(plural).set()

    def _add(self, trap):
        self.registry.interceptors.append(trap)
        return trap

    def _gate(self, plural):
        if plural not in self._gates:
            self._gates[plural] = self.scope.signal()
            self._gates[plural].set()
        return self._gates[plural]

    async def _observe(self, request, proceed):
        self.requests.append(replace(request))
        reply = await proceed(request)
        if request.verb == "watch" and hasattr(reply.body, "next_events"):
            return Reply(reply.code, _LaggingWatch(reply.body, self._gate(request.plural)))
        return reply


@asynccontextmanager
async def running_plane(*, seed=1, frozen=True, make_store=None, services=None):
    """On leaving, fails if any task crashed or any shared object was mutated."""
    crashes = []
    scope = Scope(Clock(START if frozen else None), seed, lambda where, error: crashes.append(error))
    store = make_store(scope) if make_store else Store()
    await store.open()

    @functools.cache
    def webhooks():
        from kubette.server.outbound.service_pods import ServicePods
        from kubette.server.outbound.webhooks import HttpWebhookCaller

        return HttpWebhookCaller(ServiceMap(services or {}), ServicePods(store.cache, None, scope.random()), bool)

    try:
        identity = Identity()
        await bootstrap.seed(store, scope)
        guard = MutationGuard(store.cache)
        plane = Plane(await start_registry(store, scope, lambda: identity.tokens, webhooks), identity)
        account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}
        if not store.cache.get("serviceaccounts", "default", "default"):
            await plane.create(account)
        plane.requests.clear()
        yield plane
    finally:
        await scope.stop()
        if webhooks.cache_info().currsize:
            await webhooks().close()
        await store.close()
    if crashes:
        raise crashes[0]
    guard.check()
