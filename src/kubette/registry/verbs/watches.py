"""Opens a watch: where it starts, what it sees first, and in which version."""

from __future__ import annotations

from collections.abc import Sequence

from kubette.api import errors
from kubette.api.errors import FieldError
from kubette.api.requests import Reply, WatchEvent
from kubette.registry.call import Call, is_true
from kubette.registry.strategy import Strategy
from kubette.registry.verbs import reads
from kubette.store import Change, Watcher
from kubette.store.watcher import as_selected

INITIAL_EVENTS_END = "k8s.io/initial-events-end"


class ServedWatch:
    """A store's watcher, in the version that the client asked for."""

    def __init__(self, strategy: Strategy, watcher: Watcher, selects: reads.Selects | None, *, bookmarks: bool) -> None:
        """`selects` is a selector that the watcher cannot apply, since it must see the converted objects."""
        self.strategy, self.watcher, self._selects, self._bookmarks = strategy, watcher, selects, bookmarks
        strategy.watches[self] = None

    async def next_events(self) -> Sequence[WatchEvent]:
        while (events := await self.watcher.next_events()) and self.strategy.converts:
            if converted := await self._converted(events):  # an empty batch would mean the end
                return converted
        return events

    async def _converted(self, events: Sequence[WatchEvent]) -> list[WatchEvent]:
        changes, convert = [event for event in events if event.type != "BOOKMARK"], self.strategy.from_storage
        objects = iter(await convert([change.object for change in changes]))
        shown = [event if event.type == "BOOKMARK" else WatchEvent(event.type, next(objects)) for event in events]
        if not (selects := self._selects):
            return shown
        earlier = [event.previous if isinstance(event, Change) else None for event in events]
        previous = iter(await convert(list(filter(None, earlier))))
        selected = (
            event if event.type == "BOOKMARK" else as_selected(event, before and next(previous), selects)
            for event, before in zip(shown, earlier, strict=True)
        )
        return [event for event in selected if event is not None]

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
    early, late = (None, query.selects) if query.needs_conversion else (query.selects, None)
    first = []
    if initial or not since:
        await reads.reach(call, since)
        since = cache.revision
    if initial:
        if (objects := reads.candidates(call, query)) is None:
            objects = cache.sorted_at(strategy.collection, query.namespace, since)
        first = [WatchEvent("ADDED", objects[index]) for index in await reads.positions(call, query, early, objects)]
        if streamed_list is not None and bookmarks:
            meta = {"resourceVersion": str(since), "annotations": {INITIAL_EVENTS_END: "true"}}
            first.append(WatchEvent("BOOKMARK", {**strategy.header, **strategy.blank, "metadata": meta}))
    wake = call.backend.scope.signal()
    watcher = Watcher(
        cache, strategy.collection, wake, since=since, namespace=query.namespace, selects=early, first=first
    )
    return Reply(200, ServedWatch(strategy, watcher, late, bookmarks=bookmarks))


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
