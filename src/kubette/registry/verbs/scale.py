"""The scale subresource: a Scale that is read from, and written to, one field of its parent.

A write is tracked on the Scale. Those who own the parent's replicas are first made the managers of the Scale's, and
whatever they win or lose there is carried back to the parent.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kubette.api import errors
from kubette.api.errors import FieldError
from kubette.api.objects import Obj, dig, uid_of, with_metadata, with_value
from kubette.api.requests import APPLY_PATCH, Reply
from kubette.api.schema import named_schema
from kubette.fieldmanager import fieldsets, managed_fields
from kubette.fieldmanager.fieldsets import FieldSet
from kubette.fieldmanager.managed_fields import identity
from kubette.registry import decoding
from kubette.registry.call import Call
from kubette.registry.strategy import Draft, Handler, Path, ScalePaths
from kubette.registry.verbs import deletes, patching, reads, writes

SCALE = "io.k8s.api.autoscaling.v1.Scale"
HEADER = {"kind": "Scale", "apiVersion": "autoscaling/v1"}
_METADATA = ("name", "namespace", "uid", "resourceVersion", "creationTimestamp")
_REPLICAS = ("spec", "replicas")
_UNSET = -(2**31)  # stands for the replicas of a custom resource that has none, so that a patch must set them
_NO_MANAGER = (  # upstream's answer to an apply for a custom resource whose replicas nobody owns
    "failed to create manager for existing fields: failed to convert live object (/; autoscaling/v1, Kind=Scale) to "
    "proper version: request to convert CR to an invalid group/version: autoscaling/v1"
)


def _paths(call: Call) -> ScalePaths:
    if call.strategy.scale is None:
        raise errors.no_such_resource()
    return call.strategy.scale


def _scale_of(paths: ScalePaths, obj: Obj) -> Obj:
    replicas, selector = dig(obj, *paths.spec_replicas), paths.selector(obj)
    status: dict[str, Any] = {"replicas": dig(obj, *paths.status_replicas) or 0}
    return {
        **HEADER,
        "metadata": {key: obj["metadata"][key] for key in _METADATA if key in obj["metadata"]},
        "spec": {"replicas": replicas} if replicas else {},
        "status": status | ({"selector": selector} if selector else {}),
    }


async def _get(call: Call) -> Reply:
    paths, obj = _paths(call), (await reads.get(call)).body
    if dig(obj, *paths.spec_replicas) is None:
        raise errors.internal(f'the spec replicas field ".{".".join(paths.spec_replicas)}" does not exist')
    return Reply(200, _scale_of(paths, obj))


async def _write(call: Call) -> Reply:
    paths, request = _paths(call), call.request

    async def revise(old: Obj | None) -> Draft:
        if old is None:
            raise errors.not_found(call.resource, request.name)
        entries = old["metadata"].get("managedFields", ())
        owners = [entry for entry in entries if _owns(entry, paths.spec_replicas)]
        before = with_metadata(_scale_of(paths, old), managedFields=[_as_on_scale(each) for each in owners] or None)
        if dig(old, *paths.spec_replicas) is None:
            before = {**before, "spec": {"replicas": _UNSET}}
        scale = await _admitted(call, await _requested(call, before), before)
        if uid_of(scale):
            deletes.check_preconditions(call, old, {"uid": uid_of(scale)})
        obj = writes.decoded(call, with_value(old, paths.spec_replicas, scale["spec"].get("replicas", 0)), old)
        kept = _carried_back(entries, scale, paths.spec_replicas, call.resource.api_version)
        revision = scale["metadata"].get("resourceVersion") or obj["metadata"]["resourceVersion"]
        return with_metadata(obj, managedFields=kept or None, resourceVersion=revision)

    return Reply(200, _scale_of(paths, (await writes.revise_object(call, revise, admit=False)).body))


async def _requested(call: Call, before: Obj) -> Draft:
    """The Scale that the request asks for, with its managedFields."""
    request, schema = call.request, named_schema(SCALE)
    manager, is_apply = call.field_manager_for(schema, HEADER), request.patch_type == APPLY_PATCH
    if is_apply:
        if not call.resource.schema_name and "managedFields" not in before["metadata"]:
            raise errors.unclassified(_NO_MANAGER)
        document = await patching.applied(call, manager, before)
    else:
        document = request.body if request.verb == "update" else patching.patched(call, schema, before)
    scale = call.decode(document, HEADER, lambda body: decoding.decode(schema, body))
    if scale["spec"].get("replicas") == _UNSET:
        raise errors.bad_request(f'the spec replicas field ".{".".join(_paths(call).spec_replicas)}" cannot be empty')
    if not is_apply:
        await managed_fields.track_update(manager, scale, before)
    return scale


def _only(path: Path) -> FieldSet:
    return {f"f:{path[0]}": _only(path[1:])} if path else fieldsets.LEAF


def _owns(entry: Obj, path: Path) -> bool:
    return bool(fieldsets.intersection(_only(path), entry.get("fieldsV1", fieldsets.LEAF)))


def _as_on_scale(entry: Obj) -> Obj:
    return {**entry, "apiVersion": HEADER["apiVersion"], "fieldsV1": _only(_REPLICAS)}


def _carried_back(entries: Sequence[Obj], scale: Obj, path: Path, api_version: str) -> list[Obj]:
    """The parent's managedFields. As upstream, a new entry loses its time, and an earlier updater its replicas."""
    owners = {
        identity(entry)[:3]: entry for entry in scale["metadata"].get("managedFields", ()) if _owns(entry, _REPLICAS)
    }
    kept = []
    for entry in entries:
        if not _owns(entry, path) or (entry["operation"] == "Apply" and owners.pop(identity(entry)[:3], None)):
            kept.append(entry)
        elif rest := fieldsets.difference(entry["fieldsV1"], _only(path)):
            owners.pop(identity(entry)[:3], None)
            kept.append({**entry, "fieldsV1": rest})
    added = ({**entry, "apiVersion": api_version, "fieldsV1": _only(path)} for entry in owners.values())
    return managed_fields.in_order([*kept, *(with_value(entry, ["time"], None) for entry in added)])


async def _admitted(call: Call, scale: Draft, before: Obj) -> Obj:
    writes.place_in_request(call, scale)
    writes.check_name(call, scale)
    attributes = call.attributes("UPDATE", scale, before)
    await call.backend.admission.mutate(attributes)
    admitted: Obj = attributes.object
    if (replicas := admitted["spec"].get("replicas", 0)) < 0:
        problem = FieldError.invalid("spec.replicas", replicas, "must be greater than or equal to 0")
        raise errors.invalid("autoscaling", "Scale", call.request.name, [problem])
    await call.backend.admission.validate(attributes)
    return admitted


HANDLERS: dict[str, Handler] = {"get": _get, "update": _write, "patch": _write}
