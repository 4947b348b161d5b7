"""What a fault does to one request, or to the events of a watch."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any

from kubette.api import errors
from kubette.api.errors import ApiError
from kubette.api.objects import Key, key_of, revision_of, uid_of
from kubette.api.requests import Reply, Request, WatchEvent
from kubette.cluster.faults.matching import name_in
from kubette.cluster.faults.spec import WatchFault
from kubette.registry.registry import Dispatch, Registry
from kubette.registry.verbs.watches import INITIAL_EVENTS_END, ServedWatch


def refusal(status: int, request: Request, retry_after: int = 1) -> ApiError:
    match status:
        case 401:
            return errors.unauthorized()
        case 403:
            return errors.forbidden(request, request.name, "the request was refused by an injected fault")
        case 409:
            return errors.conflict(request, name_in(request))
        case 429:
            return errors.too_many_requests("Too many requests, please try again later.", retry_after)
        case 503:
            return errors.unavailable("the server is currently unable to handle the request")
        case 504:
            return ApiError(504, "Timeout", "Timeout: request did not complete within the allotted timeout", {})
    return errors.internal("etcdserver: leader changed")


async def stale_read(registry: Registry, request: Request, proceed: Dispatch) -> Reply:
    """Answers as a server that has not yet seen the latest change to what is asked for."""
    reply, strategy = await proceed(request), registry.strategy_for(request)
    before = registry.store.cache.last_change(strategy.collection, request.namespace, request.name)
    if before is None or request.subresource:
        return reply
    if request.verb == "list":
        exact = {"resourceVersion": str(before.revision - 1), "resourceVersionMatch": "Exact", "limit": "0"}
        return await proceed(replace(request, options={**request.options, **exact}))
    if before.previous is None:
        raise errors.not_found(strategy.resource, request.name)
    return Reply(200, (await strategy.from_storage([before.previous]))[0])


def coalesced(events: Sequence[WatchEvent]) -> list[WatchEvent]:
    """Only the net change to each object, as a client sees it after listing again.

    A deletion keeps the change before it, since no client learns of a state from its deletion alone.
    """
    net: dict[tuple[Key, str], list[WatchEvent]] = {}
    for event in events:
        if event.type == "BOOKMARK":
            continue
        earlier = net.pop(identity := (key_of(event.object), uid_of(event.object)), [])
        is_new = bool(earlier) and earlier[-1].type == "ADDED"
        if event.type == "DELETED":
            net[identity] = earlier[:-1] if is_new else [*earlier, event]
        elif earlier and earlier[-1].type == "DELETED":  # it had left the watch's selector
            net[identity] = [*earlier, event]
        else:
            net[identity] = [*earlier[:-1], WatchEvent("ADDED", event.object) if is_new else event]
    return sorted((event for kept in net.values() for event in kept), key=lambda event: revision_of(event.object))


# Waits for as long as a batch is to be late, and says what else happens to it.
BeforeDelivery = Callable[[Request, Sequence[WatchEvent]], Awaitable[WatchFault | None]]


class FaultyWatch:
    def __init__(self, watch: ServedWatch, request: Request, before_delivery: BeforeDelivery) -> None:
        self.request, self._watch, self._before_delivery = request, watch, before_delivery
        self._expired = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._watch, name)

    @property
    def is_open(self) -> bool:
        return not self._watch.watcher.closed

    def end(self, fault: WatchFault) -> None:
        self._expired = fault == "expire"
        self._watch.close()

    async def next_events(self) -> Sequence[WatchEvent]:
        while True:
            events = await self._watch.next_events()
            fault = await self._before_delivery(self.request, events) if events and self.is_open else None
            if fault in ("drop", "expire"):
                self.end(fault)
            if self._expired:
                raise errors.expired("The resourceVersion for the provided watch is too old.")
            if fault != "coalesce" or any(map(_ends_initial_events, events)):
                return events
            if self._watch.watcher.has_events:
                events = [*events, *await self._watch.next_events()]
            if net := coalesced(events):  # an empty batch would mean the end
                return net


def _ends_initial_events(event: WatchEvent) -> bool:
    return INITIAL_EVENTS_END in event.object["metadata"].get("annotations", ())
