"""Stops the API server just before one of its writes, and starts another on the same store.

The write is lost, and so is all that the server would have done after it, clean-up included. The next server has only
the stored objects: it has no history, so every watch ends and every informer lists again.
"""

import asyncio
from contextvars import Context
from dataclasses import dataclass

from kubette.api.errors import ReplyLost
from kubette.api.objects import key_of, key_text
from kubette.cluster.options import COMPONENTS
from kubette.cluster.wiring.identity import OWN_USERS
from kubette.cluster.wiring.registry import start_registry
from kubette.registry.registry import Registry


class _Stopped(BaseException):
    """Not an `Exception`, so that the server cannot handle it."""


@dataclass
class _Running:
    server: Registry
    writes: int = 0


class ServerRestarts:
    """The innermost interceptor of the cluster's own registry. It hands each request to the server of the moment."""

    def __init__(self, parts):
        self._parts, self._commit = parts, parts.store._commit
        self._requests = {}  # those under way, by task
        self._writes_left, self._within_a_request, self._with_components = None, False, False
        self._server, self._ready = None, parts.scope.signal()
        self.stops = []  # what each one cut off, in words
        parts.store._commit = self._write

    async def start(self):
        await self._start_server()
        self._parts.registry.interceptors.append(self)

    def plan_stop(self, writes, *, within_a_request, with_components):
        """Let this many more writes land first. `within_a_request` counts only those that follow another of theirs.

        `with_components` restarts the scheduler, the controllers and the node agent too, as when `kubette up` stops.
        """
        self._writes_left, self._within_a_request, self._with_components = writes, within_a_request, with_components

    def cancel_stop(self):
        self._writes_left = None

    async def __call__(self, request, proceed):
        await self._ready.wait()
        task = asyncio.current_task()
        self._requests[task] = running = _Running(self._server)
        try:
            return await running.server.handle(request)
        except _Stopped:
            # Users repeat what got no answer. Nobody repeats the deletion of a pod that shows as terminating.
            if request.user.name != OWN_USERS["cluster"][0] or request.plural == "pods":
                raise ReplyLost from None
        finally:
            del self._requests[task]
        return await self(request, proceed)

    async def _write(self, write, expected):
        if running := self._requests.get(asyncio.current_task()):
            counts = running.writes > 0 or not self._within_a_request
            if counts and self._writes_left is not None and not running.server.scope.stopped:
                self._writes_left -= 1
                if self._writes_left < 0:
                    self._stop(f"write {running.writes + 1} of a request, to {write.collection} {key_text(write.key)}")
            if running.server.scope.stopped:
                raise _Stopped
            running.writes += 1
        await self._commit(write, expected)

    def _stop(self, where):
        self.stops.append(where)
        self.cancel_stop()
        self._ready.clear()
        self._server.scope.cancel()
        Context().run(self._parts.scope.spawn, self._restart(self._with_components), "restarting the API server")

    async def _restart(self, with_components):
        parts, cache = self._parts, self._parts.store.cache
        # A component that has no scope is down for another fault, which will start it again.
        for name in COMPONENTS if with_components else ():
            if name in parts._scopes:
                parts._scopes[name].cancel()
                parts.start(name)
        stored = [(name, obj) for name in cache.collections() for obj in sorted(cache.list(name), key=key_of)]
        cache.jump_to(stored, cache.revision)
        await self._start_server()

    async def _start_server(self):
        parts = self._parts
        scope = parts.scope.child(f"server {len(self.stops)}")
        self._server = await start_registry(parts.store, scope, lambda: parts.identity.tokens, parts._webhook_caller)
        self._ready.set()
