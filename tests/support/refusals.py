"""For tests of what the API refuses."""

import pytest

from kubette.api.errors import ApiError


async def refusal(call):
    with pytest.raises(ApiError) as caught:
        await call
    return caught.value


async def causes(call):
    """Of a 422, each as its short reason and its field, such as "Required spec.ports"."""
    error = await refusal(call)
    assert error.code == 422, error.message
    return {f"{cause['reason'].removeprefix('FieldValue')} {cause['field']}" for cause in error.details["causes"]}


def manifest(kind, name="a", *, api_version="v1", metadata=None, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **(metadata or {})}, **fields}


def cells(plane, obj):
    return plane.registry.catalog[plane.resource_of(obj)].cells(obj, plane.scope.now())
