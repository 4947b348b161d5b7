"""The patch verb: turns any of the four patch types into an update."""

from __future__ import annotations

from typing import Any

from kubette.api import errors
from kubette.api.objects import Obj
from kubette.api.requests import APPLY_PATCH, JSON_PATCH, MERGE_PATCH, STRATEGIC_PATCH, Reply
from kubette.api.schema import Schema
from kubette.fieldmanager import apply as applying
from kubette.fieldmanager.json_patch import json_patch, merge_patch
from kubette.fieldmanager.managed_fields import FieldManager
from kubette.fieldmanager.strategic_patch import strategic_patch
from kubette.registry.call import Call, is_true
from kubette.registry.scalars import Mismatch
from kubette.registry.strategy import Draft
from kubette.registry.verbs import writes


async def patch(call: Call) -> Reply:
    request = call.request
    accepted = [JSON_PATCH, MERGE_PATCH, *([STRATEGIC_PATCH] if call.strategy.strategic_patch else []), APPLY_PATCH]
    if request.patch_type not in accepted:
        raise errors.unsupported_media_type(accepted)

    async def apply(old: Obj | None) -> Draft:
        return writes.decoded(call, await applied(call, call.field_manager(), old), old, keep_nulls=True)

    async def revise(old: Obj | None) -> Draft:
        document = patched(call, call.strategy.schema, old)
        obj = writes.decoded(call, document, old)
        await call.track_update(obj, old)
        return obj

    is_apply = request.patch_type == APPLY_PATCH
    step = apply if is_apply else revise
    return await writes.revise_object(call, lambda old: call.draft(step, old), may_create=is_apply)


async def applied(call: Call, manager: FieldManager, old: Obj | None) -> Obj:
    force = is_true(call.request.options.get("force"))
    return await applying.apply(manager, call.request.body, old, force=force)


def patched(call: Call, schema: Schema, obj: Obj | None) -> Any:
    patch_type, body = call.request.patch_type, call.request.body
    if patch_type == JSON_PATCH:
        return json_patch(obj, body)
    if body is not None and type(body) is not dict:
        why = Mismatch.of_type(body, "map[string]interface {}").as_upstream()
        raise errors.bad_request(why if patch_type == STRATEGIC_PATCH else f"error decoding patch: {why}")
    if patch_type == STRATEGIC_PATCH:
        # The result is converted to the resource's type, whatever kind it names.
        result = strategic_patch(schema, obj, body or {})
        return {key: value for key, value in result.items() if key not in ("kind", "apiVersion")}
    if body is None:
        raise errors.bad_request("Invalid JSON Patch")
    return merge_patch(obj, body)
