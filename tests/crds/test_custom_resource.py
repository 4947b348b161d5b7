import pytest

from kubette.api.errors import ApiError, NotFound
from tests.support.definitions import defined, object_of, redefine, version, widget

RULES = "x-kubernetes-validations"


def causes(raised):
    return {(cause["field"], cause["reason"]) for cause in raised.value.details["causes"]}


async def test_stored_objects_are_read_through_the_current_schema(plane):
    crd = await defined(plane)
    await plane.create(widget(spec={"old": 1}))
    await redefine(plane, crd, version(schema=object_of(spec=object_of(size={"type": "integer", "default": 3}))))
    assert (await plane.current(widget()))["spec"] == {"size": 3}
    labelled = await plane.patch(widget(), {"metadata": {"labels": {"a": "b"}}})
    assert labelled["metadata"]["generation"] == 1


async def test_the_wrong_kind_is_invalid(plane):
    await defined(plane)
    with pytest.raises(ApiError) as raised:
        await plane.client.create(plane.resource_of(widget()), widget() | {"kind": "Other"})
    assert causes(raised) == {("kind", "FieldValueInvalid")}


async def test_a_stricter_schema_applies_only_to_what_changes(plane):
    crd = await defined(plane)
    await plane.create(widget(name="a", big=9, odd=1, parts=[{"id": "a", "size": 9}], plain=[9]))
    small = {"type": "integer", "maximum": 5}
    keyed = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["id"]}
    schema = object_of(
        big=small,
        odd={"type": "integer", RULES: [{"rule": "self % 2 == 0"}]},
        parts={"type": "array", "items": object_of(id={"type": "string", "default": ""}, size=small), **keyed},
        plain={"type": "array", "items": small},
    )
    await redefine(plane, crd, version(schema=schema))
    await plane.patch(widget(), {"parts": [{"id": "b", "size": 1}, {"id": "a", "size": 9}]})
    with pytest.raises(ApiError) as raised:
        await plane.patch(widget(), {"big": 8, "odd": 3, "plain": [9, 1]})
    assert {field for field, _ in causes(raised)} == {"big", "odd", "plain[0]"}


async def test_a_stored_version_cannot_be_dropped_until_the_status_lets_go_of_it(plane):
    crd = await defined(plane)
    await redefine(plane, crd, version(storage=False), version("v2"))
    with pytest.raises(ApiError) as raised:
        await redefine(plane, crd, version("v2"))
    assert causes(raised) == {("status.storedVersions[0]", "FieldValueInvalid")}
    await plane.patch(crd, {"status": {"storedVersions": ["v2"]}}, subresource="status")
    resource = plane.resource_of(widget())
    await redefine(plane, crd, version("v2"))
    with pytest.raises(NotFound):
        await plane.client.list(resource)


async def test_an_update_that_changes_nothing_migrates_to_the_storage_version(plane):
    crd = await defined(plane)
    created = await plane.create(widget())
    await redefine(plane, crd, version(storage=False), version("v2"))
    migrated = await plane.client.update(plane.resource_of(created), created)
    assert plane.store.cache.get("widgets.example.com", "", "a")["apiVersion"] == "example.com/v2"
    assert await plane.client.update(plane.resource_of(created), migrated) == migrated


async def test_a_rule_that_costs_too_much_is_stopped(plane):
    rule = {"rule": "self.all(a, self.all(b, a + b >= 0))"}
    await defined(
        plane,
        version(schema=object_of(n={"type": "array", "maxItems": 999, "items": {"type": "integer"}, RULES: [rule]})),
    )
    await plane.create(widget(n=list(range(10))))
    with pytest.raises(ApiError, match="call cost exceeds limit"):
        await plane.create(widget("b", n=list(range(999))))
