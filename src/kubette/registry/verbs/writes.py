"""Create and update: default, track managed fields, admit, validate, store."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import Any

import msgspec

from kubette.api import errors
from kubette.api.errors import FieldError
from kubette.api.objects import Obj, key_of, uid_of, with_metadata
from kubette.api.requests import Reply
from kubette.fieldmanager.managed_fields import differ_only_in_time
from kubette.registry import metadata
from kubette.registry.admission import Attributes
from kubette.registry.call import Call, revision_in, why_no_revision
from kubette.registry.strategy import Context, Draft, SubresourceStrategy
from kubette.registry.verbs import deletes
from kubette.store import StaleWrite, WriteInDoubt
from kubette.tasks import new_uid, random_suffix

MAX_PREFIX_LENGTH = 58
NAME_ATTEMPTS = 8
_SERVER_OWNED = ("uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "selfLink")
_IN_DOUBT = (WriteInDoubt, asyncio.CancelledError)  # the write may yet be stored, so its allocations stay
_REPEATED_OWNERS = (
    ".metadata.ownerReferences contains duplicate entries; API server dedups owner references in 1.20+, and may "
    "reject such requests as early as 1.24; please fix your requests; duplicate UID(s) observed: "
)

# Gives the requested object, with its managedFields, from the current one or from None.
Revise = Callable[[Obj | None], Awaitable[Draft]]


def decoded(call: Call, document: Any, old: Obj | None = None, *, keep_nulls: bool = False) -> Draft:
    strategy = call.strategy
    decode = strategy.decode_with_nulls if keep_nulls else strategy.decode
    obj = call.decode(document, strategy.header, lambda document: decode(document, old))
    call.document = document
    place_in_request(call, obj)
    if call.request.verb != "create":
        check_name(call, obj)
    if len(obj["metadata"].get("ownerReferences", ())) > 1:
        _drop_repeated_owners(call, obj["metadata"])
    return obj


def _drop_repeated_owners(call: Call, meta: Draft) -> None:
    distinct: dict[bytes, Obj] = {}
    repeated = []
    for owner in meta["ownerReferences"]:
        if (text := msgspec.json.encode(owner, order="sorted")) in distinct:
            repeated.append(owner["uid"])
        distinct[text] = owner
    if repeated:
        meta["ownerReferences"] = list(distinct.values())
        call.warn(f"{_REPEATED_OWNERS}{', '.join(repeated)}")


def check_name(call: Call, obj: Obj) -> None:
    if (name := obj["metadata"].get("name", "")) != (expected := call.request.name):
        if not name:
            why = "was undeterminable: name must be provided"
            raise errors.bad_request(f"the name of the object ({expected} based on URL) {why}")
        raise errors.bad_request(f"the name of the object ({name}) does not match the name on the URL ({expected})")


def place_in_request(context: Context, obj: Draft) -> None:
    namespace = context.request.namespace
    if not context.resource.namespaced:
        obj["metadata"].pop("namespace", None)
    elif obj["metadata"].setdefault("namespace", namespace) != namespace:
        raise errors.bad_request(
            "the namespace of the provided object does not match the namespace sent on the request"
        )


def drop_server_owned(obj: Draft) -> None:
    for key in _SERVER_OWNED:
        obj["metadata"].pop(key, None)


async def create(call: Call) -> Reply:
    async def requested(_: Obj | None) -> Draft:
        obj = decoded(call, call.request.body)
        drop_server_owned(obj)
        await call.track_update(obj, None)
        return obj

    return await _admit_and_create(call, await call.draft(requested, None))


async def update(call: Call) -> Reply:
    body = call.request.body

    async def revise(old: Obj | None) -> Draft:
        obj = decoded(call, body, old)
        if old and uid_of(obj):
            deletes.check_preconditions(call, old, {"uid": uid_of(obj)})
        await call.track_update(obj, old)
        return obj

    return await revise_object(call, lambda old: call.draft(revise, old), may_create=call.strategy.create_on_update)


async def revise_object(call: Call, revise: Revise, *, may_create: bool = False, admit: bool = True) -> Reply:
    """Read, revise and write, again if another write came between. Without `admit`, the caller does that."""
    while True:
        old = await call.read()
        try:
            if old is not None:
                return Reply(200, await _replace(call, await revise(old), old, admit=admit))
            if not may_create or call.request.subresource:
                if call.request.verb == "update":
                    await revise(None)  # a bad body is reported first
                raise errors.not_found(call.resource, call.request.name)
            return await _create_instead(call, await revise(None))
        except StaleWrite:
            continue


async def _create_instead(call: Call, obj: Draft) -> Reply:
    call.backend.authorizer.require(replace(call.request, verb="create"))
    if uid := uid_of(obj):
        why = f"uid mismatch: the provided object specified UID {uid}, and no existing object was found"
        raise errors.conflict(call.resource, call.request.name, why)
    drop_server_owned(obj)
    _required_revision(obj["metadata"].pop("resourceVersion", "0"))
    try:
        return await _admit_and_create(call, obj)
    except errors.AlreadyExists:
        raise StaleWrite from None


async def _mutated(call: Call, attributes: Attributes, obj: Draft) -> Draft:
    await call.backend.admission.mutate(attributes)
    if (changed := attributes.object) is obj or changed is None:
        return obj
    return {**changed, "metadata": dict(changed["metadata"])}


async def _admit_and_create(call: Call, obj: Draft) -> Reply:
    attributes = call.attributes("CREATE", obj)
    obj = await _mutated(call, attributes, obj)
    await call.strategy.authorize_write(call, obj, None)
    prefix = "" if "name" in obj["metadata"] else obj["metadata"].get("generateName", "")
    for _ in range(NAME_ATTEMPTS if prefix else 1):
        named: Draft = {**obj, "metadata": dict(obj["metadata"])}
        if prefix:
            named["metadata"]["name"] = prefix[:MAX_PREFIX_LENGTH] + random_suffix(call.backend.random)
        try:
            return Reply(201, await _insert(call, attributes, named))
        except StaleWrite:
            continue
    taken = call.backend.store.cache.get(call.strategy.collection, *key_of(named))
    note = "object is being deleted: " if taken and "deletionTimestamp" in taken["metadata"] else ""
    raise errors.already_exists(call.resource, named["metadata"]["name"], note)


async def _insert(call: Call, attributes: Attributes, obj: Draft) -> Obj:
    strategy, meta = call.strategy, obj["metadata"]
    meta["uid"], meta["creationTimestamp"] = new_uid(call.backend.random), call.now()
    if strategy.tracks_generation:
        meta["generation"] = 1
    if strategy.has_status and not strategy.keeps_status_on_create:
        obj.pop("status", None)
        if "status" in strategy.blank:
            obj["status"] = strategy.blank["status"]
    finish, stored = await strategy.allocate(call, obj, None), False
    try:
        shown = strategy.show_empties(call, obj)
        strategy.prepare_create(call, obj)
        meta = obj["metadata"]
        attributes.name, attributes.object = meta.get("name", ""), obj
        if call.is_validated:
            await call.compute(_validate_new, call, obj)
        attributes.object = obj = strategy.without_empties(obj) if shown else obj
        await call.backend.admission.validate(attributes)
        if call.dry_run:
            if await call.backend.store.latest(strategy.collection, key_of(obj)):
                raise StaleWrite
        elif revision_in(meta.pop("resourceVersion", "0")):
            raise errors.unclassified("resourceVersion should not be set on objects to be created")
        created = await call.write(obj, None)
        stored = not call.dry_run
        return created
    except _IN_DOUBT:
        finish = None
        raise
    finally:
        if finish:
            await finish(stored)


async def _replace(call: Call, obj: Draft, old: Obj, *, admit: bool) -> Obj:
    strategy, subresource = call.strategy, call.request.subresource
    attributes = call.attributes("UPDATE", obj, old)
    if admit:
        obj = await _mutated(call, attributes, obj)
    await strategy.authorize_write(call, obj, old)
    _carry_over(call, obj["metadata"], old["metadata"])
    part = strategy.subresources.get(subresource) or strategy.subresources[""]
    finish, stored = None if subresource else await strategy.allocate(call, obj, old), False
    try:
        shown = strategy.show_empties(call, obj)
        part.prepare(call, obj, old)
        if call.is_validated:
            await call.compute(_validate_update, call, part, obj, old)
        obj = strategy.without_empties(obj) if shown else obj
        if admit:
            attributes.object = obj
            await call.backend.admission.validate(attributes)
        if deletes.is_released(strategy, obj, old):
            await deletes.remove(call, old)
            return obj
        if _unchanged(call, obj, old) and not strategy.needs_rewrite(old):
            return old
        updated = await call.write(obj, old)
        stored = not call.dry_run
        return updated
    except _IN_DOUBT:
        finish = None
        raise
    finally:
        if finish:
            await finish(stored)


def _validate_new(call: Call, obj: Obj) -> None:
    strategy, meta = call.strategy, obj["metadata"]
    in_metadata = metadata.validate_new(meta, strategy.name_rule, namespaced=strategy.resource.namespaced)
    _require_valid(call, meta, in_metadata, strategy.validate(obj, None))
    for warning in strategy.warnings(obj, None):
        call.warn(warning)


def _validate_update(call: Call, part: SubresourceStrategy, obj: Obj, old: Obj) -> None:
    in_metadata = metadata.validate_update(obj["metadata"], old["metadata"], call.strategy.name_rule)
    _require_valid(call, obj["metadata"], in_metadata, part.validate(obj, old))
    for warning in call.strategy.warnings(obj, old) if call.request.subresource in ("", "scale") else ():
        call.warn(warning)


def _require_valid(call: Call, meta: Obj, in_metadata: Iterable[FieldError], elsewhere: Iterable[FieldError]) -> None:
    first, second = list(in_metadata), list(elsewhere)
    if "finalizers" in meta and call.strategy.standard_finalizers:
        first += metadata.validate_standard_finalizers(meta)
    if first or second:
        problems = second if second and call.strategy.metadata_checked_last else first + second
        raise call.invalid(meta.get("name", ""), problems)


def _required_revision(text: str) -> int:
    if (revision := revision_in(text)) is None:
        raise errors.unclassified(why_no_revision(text))
    return revision


def _carry_over(call: Call, meta: Draft, old: Obj) -> None:
    """Check the resourceVersion, and restore what clients may not set."""
    resource, name = call.resource, call.request.name
    if (revision := _required_revision(meta.get("resourceVersion", "0"))) == 0:
        if not call.strategy.unconditional_update:
            problem = FieldError.invalid("metadata.resourceVersion", 0, "must be specified for an update")
            raise errors.invalid(resource.group, resource.plural, name, [problem])
    elif revision != int(old["resourceVersion"]):
        raise errors.conflict(resource, name)
    meta.pop("generation", None)
    meta.pop("selfLink", None)
    for key in ("resourceVersion", "generation", "creationTimestamp", "deletionTimestamp"):
        if key in old:
            meta[key] = old[key]
    for key in ("uid", "deletionGracePeriodSeconds"):
        if key in old:
            meta.setdefault(key, old[key])


def _unchanged(call: Call, obj: Obj, old: Obj) -> bool:
    """Whether nothing differs but the times in managedFields. As upstream, a new time that reorders them counts."""
    entries, old_entries = obj["metadata"].get("managedFields"), old["metadata"].get("managedFields")
    if entries is not old_entries:
        if obj.get("status") != old.get("status") or not differ_only_in_time(entries or (), old_entries or ()):
            return False
        if entries != old_entries and call.strategy.has_hidden_change(call):
            return False
        obj = with_metadata(obj, managedFields=old_entries)
    # Python holds 1 and true to be equal, and JSON does not.
    return obj == old and msgspec.json.encode(obj, order="sorted") == msgspec.json.encode(old, order="sorted")
