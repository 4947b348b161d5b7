"""Deletion: preconditions, grace periods, finalizers and propagation policies."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from kubette.api import errors
from kubette.api.errors import FieldError
from kubette.api.objects import EMPTY, Key, Obj, finalizers_of, key_of, revision_of, with_metadata
from kubette.api.requests import Reply
from kubette.api.schema import named_schema
from kubette.api.times import parse_time, timestamp
from kubette.registry import decoding
from kubette.registry.call import Call, integer_option, is_true, success
from kubette.registry.scalars import Mismatch
from kubette.registry.strategy import Strategy
from kubette.registry.verbs import reads
from kubette.store import Change, StaleWrite, Store
from kubette.tasks import Scope
from kubette.tasks.clock import Timer
from kubette.telemetry.traces import within

DELETE_OPTIONS = "io.k8s.apimachinery.pkg.apis.meta.v1.DeleteOptions"
_POLICY_FINALIZERS = {"Orphan": "orphan", "Foreground": "foregroundDeletion"}
_AT_ONCE = 64
FINISH_SECONDS = 1.0  # how long a request has for the second write of its deletion
_PRECONDITIONS = {
    "uid": ("UID", "The object might have been deleted and then recreated"),
    "resourceVersion": ("ResourceVersion", "The object might have been modified"),
}


async def delete(call: Call) -> Reply:
    options = options_of(call)
    obj, gone = await delete_object(call, options)
    if not gone or call.strategy.returns_deleted_object:
        return Reply(202 if not gone and options.get("orphanDependents") is False else 200, obj)
    resource, meta = call.resource, obj["metadata"]
    details = {"name": meta["name"], "group": resource.group, "kind": resource.plural, "uid": meta.get("uid")}
    return Reply(200, success(details={key: value for key, value in details.items() if value}))


async def delete_collection(call: Call) -> Reply:
    options = options_of(call)
    listing = await reads.list_objects(call)
    items = listing.body["items"]
    for start in range(0, len(items), _AT_ONCE):
        calls = (
            call.redirected(call.strategy, verb="delete", namespace=namespace, name=name)
            for namespace, name in map(key_of, items[start : start + _AT_ONCE])
        )
        deletions = (delete_object(each, options) for each in calls)
        for result in await call.backend.scope.gather(deletions, call.request):
            if isinstance(result, Exception) and not isinstance(result, errors.NotFound):
                raise result
    return listing


def options_of(call: Call) -> Obj:
    """DeleteOptions from the body, or else from the query."""
    request = call.request
    options: dict[str, Any] = {}
    if request.body is not None:
        try:
            options, _ = decoding.decode(named_schema(DELETE_OPTIONS), request.body)
        except Mismatch as mismatch:
            raise errors.bad_request(mismatch.as_upstream()) from None
    elif query := request.options:
        given = {
            "gracePeriodSeconds": integer_option(request, "gracePeriodSeconds"),
            "propagationPolicy": query.get("propagationPolicy"),
            "orphanDependents": is_true(query["orphanDependents"]) if "orphanDependents" in query else None,
            "dryRun": [query["dryRun"]] if "dryRun" in query else None,
            "preconditions": {key: query[key] for key in ("uid",) if key in query} or None,
        }
        options = {key: value for key, value in given.items() if value is not None}
    check_options(options)
    call.dry_run = "dryRun" in options
    if call.strategy.orphan_warning and not ("propagationPolicy" in options or "orphanDependents" in options):
        call.warn(call.strategy.orphan_warning)
    return options


def check_options(options: Obj) -> None:
    problems = []
    if (policy := options.get("propagationPolicy")) is not None:
        if "orphanDependents" in options:
            why = "orphanDependents and deletionPropagation cannot be both set"
            problems.append(FieldError.invalid("propagationPolicy", policy, why))
        if policy not in (policies := ("Foreground", "Background", "Orphan")):
            problems.append(FieldError.not_supported("propagationPolicy", policy, (*policies, "nil")))
    if any(value != "All" for value in options.get("dryRun", ())):
        problems.append(FieldError.not_supported("dryRun", options["dryRun"], ["All"]))
    if problems:
        raise errors.invalid("meta.k8s.io", "DeleteOptions", "", problems)


def check_preconditions(call: Call, obj: Obj, preconditions: Obj) -> None:
    resource = call.resource
    for key, (label, guess) in _PRECONDITIONS.items():
        if key in preconditions and (wanted := preconditions[key]) != (actual := obj["metadata"].get(key)):
            if call.request.verb in ("update", "patch"):
                why = f"Precondition failed: {label} in precondition: {wanted}, {label} in object meta: {actual}"
                raise errors.conflict(resource, call.request.name, why)
            why = f"the {label} in the precondition ({wanted}) does not match the {label} in record ({actual})"
            # Here upstream names the kind, where every other conflict names the resource.
            raise errors.conflict(replace(resource, plural=resource.kind), call.request.name, f"{why}. {guess}")


async def delete_object(call: Call, options: Obj, *, admit: bool = True) -> tuple[Obj, bool]:
    """The object as the deletion leaves it, and whether it is gone."""
    while True:
        old = await call.existing()
        check_preconditions(call, old, options.get("preconditions", EMPTY))
        if admit:
            await call.backend.admission.admit(call.attributes("DELETE", None, old, options))
        marked, remove_now = _marked(call, old, options)
        try:
            obj = old if marked == old else await call.write(marked, old)
        except StaleWrite:
            continue
        if not remove_now:
            return obj, False
        try:
            return await remove(call, obj), True
        except StaleWrite:
            if obj is not old:
                # The mark is stored, so the preconditions have been met, and only the identity matters now.
                options = {**options, "preconditions": {"uid": obj["metadata"]["uid"]}}
                if await call.read() is None:
                    return obj, True


def _marked(call: Call, old: Obj, options: Obj) -> tuple[Obj, bool]:
    """The object with its deletion recorded, and whether it can go at once."""
    strategy, meta, now = call.strategy, old["metadata"], call.clock()
    terminating = "deletionTimestamp" in meta
    finalizers = _policy_finalizers(strategy, finalizers_of(old), options)
    obj = with_metadata(old, finalizers=finalizers or None)
    if not terminating and (emptying := strategy.first_deletion(obj, timestamp(now))):
        return with_metadata(emptying, deletionTimestamp=timestamp(now)), False
    if strategy.holds_deletion(old):
        return old, False
    requested = options.get("gracePeriodSeconds")
    requested = 1 if requested is not None and requested < 0 else requested
    grace, current = strategy.grace_seconds(old, requested), meta.get("deletionGracePeriodSeconds", 0)
    if terminating and current:
        if requested is None or requested >= current:
            return old, False
        deadline = parse_time(meta["deletionTimestamp"]) - current + requested
        grace = 1 if requested and deadline < now else requested
        obj = with_metadata(obj, deletionTimestamp=timestamp(max(deadline, now)), deletionGracePeriodSeconds=grace)
    elif grace is None or terminating:
        if not finalizers:
            return old, True
        grace = 0
        obj = with_metadata(obj, deletionTimestamp=meta.get("deletionTimestamp") or timestamp(now))
        obj = with_metadata(obj, deletionGracePeriodSeconds=0)
    else:
        obj = with_metadata(obj, deletionTimestamp=timestamp(now + min(grace, 2**33)), deletionGracePeriodSeconds=grace)
    if not terminating and meta.get("generation"):
        obj = with_metadata(obj, generation=meta["generation"] + 1)
    return obj, not grace and not finalizers


def _policy_finalizers(strategy: Strategy, finalizers: Sequence[str], options: Obj) -> Sequence[str]:
    """With the finalizer that the propagation policy calls for, and without the other."""
    if strategy.default_propagation == "Unsupported":
        return finalizers
    policy = options.get("propagationPolicy")
    if "orphanDependents" in options:
        policy = "Orphan" if options["orphanDependents"] else "Background"
    if policy is None:
        marked = (policy for policy, finalizer in _POLICY_FINALIZERS.items() if finalizer in finalizers)
        policy = next(marked, strategy.default_propagation)
    wanted = _POLICY_FINALIZERS.get(policy)
    kept = [name for name in finalizers if name == wanted or name not in _POLICY_FINALIZERS.values()]
    return [*kept, wanted] if wanted and wanted not in kept else kept


def is_released(strategy: Strategy, obj: Obj, old: Obj) -> bool:
    """Whether this update removes the last finalizer of an object that is being deleted."""
    meta = old["metadata"]
    return (
        "deletionTimestamp" in meta
        and not meta.get("deletionGracePeriodSeconds")
        and not finalizers_of(obj)
        and not strategy.holds_deletion(obj)
    )


async def remove(call: Call, obj: Obj) -> Obj:
    """Raises `StaleWrite` if the object has changed."""
    if call.dry_run:
        return obj
    strategy, store = call.strategy, call.backend.store
    stored = store.cache.get(strategy.collection, *key_of(obj))
    if stored is None or revision_of(stored) != revision_of(obj):
        raise StaleWrite
    last = await within("Storage delete", store.remove(strategy.collection, stored))
    gone = with_metadata(obj, resourceVersion=last["metadata"]["resourceVersion"]) if strategy.converts else last
    await strategy.after_delete(gone)
    return gone


class DeletionFinisher:
    """Removes the objects whose deletion was cut short between its two writes.

    A graceful deletion with no grace left first marks the object, as upstream's watchers see it, and then removes it.
    If the server stops or the request is cancelled in between, the object looks deleted to everyone, and nobody asks
    again. So each server removes such an object if it is still there a moment later.
    """

    def __init__(self, store: Store, scope: Scope, collection: str) -> None:
        self._store, self._scope, self._collection = store, scope, collection
        self._marked: dict[Key, Obj] = {}
        self._timer: Timer | None = None

    def start(self) -> None:
        cache = self._store.cache
        self._marked = {key_of(obj): obj for obj in cache.list(self._collection) if _awaits_removal(obj)}
        cache.observe(self._collection, self._changed)
        self._set_timer()

    def _changed(self, change: Change) -> None:
        if change.type != "DELETED" and _awaits_removal(change.object):
            self._marked[change.key] = change.object
            self._set_timer()
        elif self._marked.pop(change.key, None) and not self._marked and self._timer:
            self._timer.cancel()

    def _set_timer(self) -> None:
        if self._marked and not (self._timer and self._timer.pending):
            scope, label = self._scope, "finishing deletions"
            self._timer = scope.call_later(FINISH_SECONDS, lambda: scope.spawn(self._finish(), label), "retry", label)

    async def _finish(self) -> None:
        marked = list(self._marked.values())
        for start in range(0, len(marked), _AT_ONCE):
            await self._scope.gather(map(self._remove, marked[start : start + _AT_ONCE]), "finishing deletions")
        self._set_timer()

    async def _remove(self, obj: Obj) -> None:
        with contextlib.suppress(StaleWrite, errors.ApiError):  # if it is still marked, it is tried again
            await self._store.remove(self._collection, obj)


def _awaits_removal(obj: Obj) -> bool:
    meta = obj["metadata"]
    return meta.get("deletionGracePeriodSeconds") == 0 and "deletionTimestamp" in meta and not meta.get("finalizers")
