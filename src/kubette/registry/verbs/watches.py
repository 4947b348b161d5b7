"""Opens a watch: where it starts, what it sees first, and in which version."""

from __future__ import annotations

from collections.abc import Sequence

from kubette.api import errors
from kubette.api.errors import FieldError
from kubette.api.requests import Reply, WatchEvent
from kubette.registry.call import Call, is_true
from kubette.registry.strategy import Strategy
from kubette.registry.verbs import reads
from kubette.store import Watcher

INITIAL_EVENTS_END = "k8s.io/initial-events-end"


class ServedWatch:
    """A store's watcher, in the version that the client asked for."""

    def __init__(self, strategy: Strategy, watcher: Watcher, *, bookmarks: bool) -> None:
        self.strategy, self.watcher, self._bookmarks = strategy, watcher, bookmarks
        strategy.watches[self] = None

    async def next_events(self) -> Sequence[WatchEvent]:
        events = await self.watcher.next_events()
        if not self.strategy.converts or not events:
            return events
        converted = iter(
            await self.strategy.from_storage([event.object for event in events if event.type != "BOOKMARK"])
        )
        return [event if event.type == "BOOKMARK" else WatchEvent(event.type, next(converted)) for event in events]

    def bookmark(self) -> None:
        """Queue a BOOKMARK, if the client allows them."""
        if self._bookmarks:
            self.watcher.bookmark(self.strategy.header)

    def close(self) -> None:
        self.strategy.watches.pop(self, None)
        self.watcher.close()


async def watch(call: Call) -> Reply:
    """The reply's body is a `ServedWatch`, which the caller must close."""
    strategy, options, cache = call.strategy, call.request.options, call.backend.store.cache
    query, since = reads.query_of(call), reads.revision_option(call)
    _check_options(call)
    bookmarks, streamed_list = is_true(options.get("allowWatchBookmarks")), options.get("sendInitialEvents")
    initial = not since if streamed_list is None else is_true(streamed_list)
    first = []
    if initial or not since:
        await reads.reach(call, since)
        since = cache.revision
    if initial:
        if (objects := reads.candidates(call, query)) is None:
            objects = cache.sorted_at(strategy.collection, query.namespace, since)
        first = [WatchEvent("ADDED", obj) for obj in objects if query.selects is None or query.selects(obj)]
        if streamed_list is not None and bookmarks:
            meta = {"resourceVersion": str(since), "annotations": {INITIAL_EVENTS_END: "true"}}
            first.append(WatchEvent("BOOKMARK", {**strategy.header, **strategy.blank, "metadata": meta}))
    wake = call.backend.scope.signal()
    watcher = Watcher(
        cache, strategy.collection, wake, since=since, namespace=query.namespace, selects=query.selects, first=first
    )
    return Reply(200, ServedWatch(strategy, watcher, bookmarks=bookmarks))


def _check_options(call: Call) -> None:
    options = call.request.options
    match, streamed = options.get("resourceVersionMatch"), "sendInitialEvents" in options
    reasons = {
        "sendInitialEvents requires setting resourceVersionMatch to NotOlderThan": streamed and match != "NotOlderThan",
        "resourceVersionMatch is forbidden for watch unless sendInitialEvents is provided": match and not streamed,
        "resourceVersionMatch is forbidden when continue is provided": match and options.get("continue"),
    }
    problems = [FieldError.forbidden("resourceVersionMatch", why) for why, applies in reasons.items() if applies]
    if match and match != "NotOlderThan":
        problems.append(FieldError.not_supported("resourceVersionMatch", match, ["NotOlderThan"]))
    if problems:
        raise errors.invalid("meta.k8s.io", "ListOptions", "", problems)
