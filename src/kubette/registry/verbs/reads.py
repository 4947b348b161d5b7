"""Get and list: selectors, revisions and paging."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from kubette.api import errors, selectors
from kubette.api.errors import FieldError, quote
from kubette.api.objects import EMPTY, Key, Obj, key_of, labels_of, name_of, namespace_of
from kubette.api.requests import Reply
from kubette.registry.call import Call, integer_option, revision_in, why_no_revision
from kubette.registry.paging import ContinueToken, TokenExpired, leave_behind, position_of, read_token
from kubette.tasks.threads import UNITS_ON_LOOP
from kubette.telemetry.traces import within

Selects = Callable[[Obj], bool]
_CONVERTED_AT_ONCE = 500
_COMMON_FIELDS: dict[str, Callable[[Obj], str]] = {"metadata.name": name_of, "metadata.namespace": namespace_of}


@dataclass(frozen=True)
class Query:
    namespace: str | None
    selects: Selects | None
    name: str | None  # if only one name can match
    label: selectors.Requirement | None = None  # one that only the objects with certain values of a label meet
    needs_conversion: bool = False  # whether `selects` must be given the served form of an object
    comparisons: int = 1  # the most that `selects` makes for one object


async def get(call: Call) -> Reply:
    strategy, store = call.strategy, call.backend.store
    await reach(call, revision_option(call))
    if (obj := store.cache.get(strategy.collection, *call.key)) is None:
        raise errors.not_found(strategy.resource, call.request.name)
    return Reply(200, (await strategy.from_storage([obj]))[0] if strategy.converts else obj)


async def list_objects(call: Call) -> Reply:
    strategy, options, cache = call.strategy, call.request.options, call.backend.store.cache
    query, limit = query_of(call), max(integer_option(call.request, "limit") or 0, 0)
    _check_list_options(call)
    asked = revision_option(call)
    token = read_token(options["continue"]) if options.get("continue") else None
    if token and asked:
        raise errors.bad_request("specifying resource version is not allowed when using continue")
    if token and token.has_expired(call.clock()):
        await leave_behind(call.backend.store, token.rv)
        raise TokenExpired(token)
    await reach(call, token.rv if token and token.rv > 0 else asked)
    match = options.get("resourceVersionMatch")
    if token:
        revision = token.rv if token.rv > 0 else cache.revision
    else:
        revision = asked if asked and (match == "Exact" or (limit and not match)) else cache.revision
    if asked == 0 and not token:
        limit = 0  # upstream answers these from its cache, whole
    items, meta = await _page(call, query, revision, limit, token)
    return Reply(
        200, {**strategy.header, "kind": strategy.list_kind, "metadata": meta, "items": await served(call, items)}
    )


async def served(call: Call, objects: Sequence[Obj]) -> Sequence[Obj]:
    return await call.strategy.from_storage(objects) if call.strategy.converts and objects else objects


async def _page(
    call: Call, query: Query, revision: int, limit: int, token: ContinueToken | None
) -> tuple[list[Obj], Obj]:
    collection, snapshots = call.strategy.collection, call.backend.snapshots
    meta: dict[str, Any] = {"resourceVersion": str(revision)}
    objects = candidates(call, query) if revision == call.backend.store.cache.revision else None
    if objects is None or 0 < limit < len(objects):  # further pages will need the whole collection
        try:
            objects = snapshots.take(collection, query.namespace, revision)
        except errors.ApiError:
            if token:
                raise TokenExpired(token) from None
            raise
    start = bisect.bisect_right(objects, token.start, key=position_of) if token else 0
    selects = await _selects_stored(call, query, objects[start:], limit) if query.needs_conversion else query.selects
    if not limit and selects is None:
        return objects[start:], meta
    page = await positions(call, query, selects, objects, start, limit)
    if limit and len(page) == limit and (remaining := len(objects) - page[-1] - 1):
        snapshots.keep(collection, query.namespace, revision, objects)
        began = token.began if token and token.began is not None else call.clock()
        meta["continue"] = ContinueToken("meta.k8s.io/v1", revision, position_of(objects[page[-1]]), began).text()
        if selects is None:
            meta["remainingItemCount"] = remaining
    return [objects[index] for index in page], meta


async def positions(
    call: Call, query: Query, selects: Selects | None, objects: Sequence[Obj], start: int = 0, limit: int = 0
) -> Sequence[int]:
    """Of the objects from `start` on that are selected. A long search runs on a thread."""
    indexes, most = range(start, len(objects)), min(limit or len(objects), len(objects))
    if selects is None:
        return indexes[:most]

    def search() -> list[int]:
        return list(itertools.islice((index for index in indexes if selects(objects[index])), most))

    is_long = len(indexes) * query.comparisons > UNITS_ON_LOOP
    return await call.backend.scope.compute(search) if is_long else search()


async def _selects_stored(call: Call, query: Query, objects: Sequence[Obj], limit: int) -> Selects:
    """Judges the served form of as many of these objects as it takes to fill a page."""
    selected: set[Key] = set()
    step = max(limit, _CONVERTED_AT_ONCE)
    for start in range(0, len(objects), step):
        shown = await served(call, objects[start : start + step])
        selected.update(key_of(shown[index]) for index in await positions(call, query, query.selects, shown))
        if 0 < limit <= len(selected):
            break
    return lambda obj: key_of(obj) in selected


def candidates(call: Call, query: Query) -> list[Obj] | None:
    """The current objects that may match, in order, if a name or a label narrows them down."""
    collection, cache = call.strategy.collection, call.backend.store.cache
    if query.name is not None and query.namespace is not None:
        return [obj] if (obj := cache.get(collection, query.namespace, query.name)) else []
    if query.label:
        return cache.sorted_with_label(collection, query.namespace, query.label.key, query.label.values)
    return None


def query_of(call: Call) -> Query:
    request, strategy = call.request, call.strategy
    namespace = request.namespace or (None if strategy.resource.namespaced else "")
    if not (request.name or "labelSelector" in request.options or "fieldSelector" in request.options):
        return Query(namespace, None, None)
    try:
        labels = selectors.parse_labels(request.options.get("labelSelector", ""))
        terms = selectors.parse_fields(request.options.get("fieldSelector", ""))
    except ValueError as error:
        raise errors.bad_request(str(error)) from None
    if request.name:
        terms.append(selectors.FieldTerm("metadata.name", True, request.name))
    if not terms and labels.everything:
        return Query(namespace, None, None)
    getters = _COMMON_FIELDS | dict(strategy.selectable_fields)
    for term in terms:
        if term.field not in getters:
            raise errors.bad_request(f"field label not supported: {term.field}")
    tests = [(getters[term.field], term.value, term.equal) for term in terms]
    label = next((each for each in labels.requirements if each.operator == "In"), None)
    key, values = (label.key, label.values) if label else ("", ())

    def selects(obj: Obj) -> bool:
        if key and (obj["metadata"].get("labels") or EMPTY).get(key) not in values:
            return False  # most objects end here, without the calls below
        for value_of, value, equal in tests:
            if (value_of(obj) == value) != equal:
                return False
        return labels.matches(labels_of(obj))

    name = next((term.value for term in terms if term.field == "metadata.name" and term.equal), None)
    comparisons = len(terms) + sum(len(each.values) or 1 for each in labels.requirements)
    has_own_fields = any(term.field not in _COMMON_FIELDS for term in terms)
    if strategy.converts and (has_own_fields or (strategy.converts_labels and not labels.everything)):
        return Query(namespace, selects, name, needs_conversion=True, comparisons=comparisons)
    return Query(namespace, selects, name, label, comparisons=comparisons)


def revision_option(call: Call) -> int | None:
    if not (text := call.request.options.get("resourceVersion")):
        return None
    if (revision := revision_in(text)) is None:
        why = f"resourceVersion: Invalid value: {quote(text)}: {why_no_revision(text)}"
        is_list = call.request.verb in ("list", "deletecollection")
        raise errors.bad_request(f"invalid resource version: {why}") if is_list else errors.unclassified(why)
    return revision


async def reach(call: Call, revision: int | None) -> None:
    """Make sure that the cache is at least at this revision; with None, that it is current."""
    store = call.backend.store
    if revision is None or revision > store.cache.revision:
        await within("Storage read", store.barrier())
    if revision and revision > store.cache.revision:
        cause = {"reason": "ResourceVersionTooLarge", "message": "Too large resource version"}
        message = f"Timeout: Too large resource version: {revision}, current: {store.cache.revision}"
        raise errors.ApiError(504, "Timeout", message, {"causes": [cause], "retryAfterSeconds": 1})


def _check_list_options(call: Call) -> None:
    options = call.request.options
    problems = []
    if match := options.get("resourceVersionMatch"):
        reasons = {
            "is forbidden unless resourceVersion is provided": not options.get("resourceVersion"),
            "is forbidden when continue is provided": options.get("continue"),
            '"exact" is forbidden for resourceVersion "0"': match == "Exact" and options.get("resourceVersion") == "0",
        }
        problems += [
            FieldError.forbidden("resourceVersionMatch", f"resourceVersionMatch {why}")
            for why, applies in reasons.items()
            if applies
        ]
        if match not in ("Exact", "NotOlderThan"):
            problems.append(FieldError.not_supported("resourceVersionMatch", match, ["Exact", "NotOlderThan", ""]))
    if "sendInitialEvents" in options:
        problems.append(FieldError.forbidden("sendInitialEvents", "sendInitialEvents is forbidden for list"))
    if problems:
        raise errors.invalid("meta.k8s.io", "ListOptions", "", problems)
