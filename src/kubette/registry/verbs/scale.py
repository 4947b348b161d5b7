"""The scale subresource: a Scale that is read from, and written to, one field of its parent."""

from __future__ import annotations

from typing import Any

from kubette.api import errors
from kubette.api.errors import FieldError
from kubette.api.objects import Obj, dig, uid_of, with_value
from kubette.api.requests import APPLY_PATCH, Reply
from kubette.api.schema import named_schema
from kubette.registry import decoding
from kubette.registry.call import Call
from kubette.registry.strategy import Draft, Handler, Path, ScalePaths
from kubette.registry.verbs import deletes, patching, reads, writes

SCALE = "io.k8s.api.autoscaling.v1.Scale"
HEADER = {"kind": "Scale", "apiVersion": "autoscaling/v1"}
_METADATA = ("name", "namespace", "uid", "resourceVersion", "creationTimestamp")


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
    paths, request, schema = _paths(call), call.request, named_schema(SCALE)
    is_apply = request.patch_type == APPLY_PATCH

    async def revise(old: Obj | None) -> Draft:
        if old is None:
            raise errors.not_found(call.resource, request.name)
        before = _scale_of(paths, old)
        document = request.body if request.verb == "update" else patching.patched(call, schema, before)
        scale = await _admitted(call, call.decode(document, HEADER, lambda body: decoding.decode(schema, body)), before)
        replicas = scale["spec"].get("replicas", 0)
        if uid_of(scale):
            deletes.check_preconditions(call, old, {"uid": uid_of(scale)})
        changed = with_value(old, paths.spec_replicas, replicas)
        if is_apply:
            config: Obj = {**call.strategy.header, "metadata": {"name": request.name}}
            if dig(request.body, "spec", "replicas") is not None:
                config = with_value(config, paths.spec_replicas, replicas)
            changed = patching.applied(call, config, old)
        obj = writes.decoded(call, changed, old)
        if not is_apply and _has_owner(old, paths.spec_replicas):  # or else upstream tracks nothing
            call.track_update(obj, old)
        obj["metadata"]["resourceVersion"] = (
            scale["metadata"].get("resourceVersion") or obj["metadata"]["resourceVersion"]
        )
        return obj

    return Reply(200, _scale_of(paths, (await writes.revise_object(call, revise, admit=False)).body))


def _has_owner(obj: Obj, path: Path) -> bool:
    elements = [f"f:{step}" for step in path]
    return any(dig(entry, "fieldsV1", *elements) is not None for entry in obj["metadata"].get("managedFields", ()))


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
