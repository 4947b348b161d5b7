"""The patch verb: turns any of the four patch types into an update."""

from __future__ import annotations

from typing import Any

from kubette.api import errors
from kubette.api.objects import Obj
from kubette.api.requests import APPLY_PATCH, JSON_PATCH, MERGE_PATCH, STRATEGIC_PATCH, Reply
from kubette.api.schema import Schema
from kubette.fieldmanager import apply as applying
from kubette.fieldmanager import managed_fields
from kubette.fieldmanager.json_patch import json_patch
from kubette.fieldmanager.merge_patch import merge_patch
from kubette.fieldmanager.strategic_patch import strategic_patch
from kubette.registry.call import Call
from kubette.registry.strategy import Draft
from kubette.registry.verbs import writes


async def patch(call: Call) -> Reply:
    request = call.request
    accepted = [JSON_PATCH, MERGE_PATCH, *[STRATEGIC_PATCH] * call.strategy.strategic_patch, APPLY_PATCH]
    if request.patch_type not in accepted:
        raise errors.unsupported_media_type(accepted)

    async def apply(old: Obj | None) -> Draft:
        return writes.decoded(call, applying.apply(call, request.body, old), old)

    async def revise(old: Obj | None) -> Draft:
        document = patched(call, call.strategy.schema, old)
        obj = writes.decoded(call, document, old)
        managed_fields.track_update(call, obj, old, document)
        return obj

    applied = request.patch_type == APPLY_PATCH
    return await writes.revise_object(call, apply if applied else revise, may_create=applied)


def patched(call: Call, schema: Schema, obj: Obj | None) -> Any:
    patch_type, body = call.request.patch_type, call.request.body
    if patch_type == JSON_PATCH:
        return json_patch(obj, body)
    if type(body) is not dict:
        raise errors.bad_request("the patch is not a JSON object")
    return strategic_patch(schema, obj, body) if patch_type == STRATEGIC_PATCH else merge_patch(obj, body)
