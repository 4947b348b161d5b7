import pytest

from kubette.api.errors import ApiError, NotFound
from kubette.api.objects import condition_of, has_condition
from kubette.api.requests import ADMIN
from kubette.api.resources import API_SERVICES
from kubette.cluster.wiring.registry import start_registry
from kubette.crds import jsonpath
from kubette.crds.columns import Columns
from kubette.store import Store
from tests.support.definitions import definition, object_of, version, widget
from tests.support.plane import running_plane
from tests.support.webhooks import encoded, webhook_server

RULES = "x-kubernetes-validations"


async def defined(plane, *versions, **spec):
    crd = await plane.create(definition(*versions, **spec))
    await plane.settle()
    return await plane.current(crd)


async def redefine(plane, crd, *versions):
    await plane.patch(crd, {"spec": {"versions": list(versions)}})
    await plane.settle()


def causes(raised):
    return {(cause["field"], cause["reason"]) for cause in raised.value.details["causes"]}


async def test_a_name_in_use_is_accepted_once_it_is_free(plane):
    first = await defined(plane, names={"shortNames": ["w"]})
    second = await defined(plane, kind="Wheel", names={"shortNames": ["w"]})
    assert condition_of(second, "NamesAccepted")["reason"] == "ShortNamesConflict"
    assert not has_condition(second, "Established")
    assert [strategy.resource.kind for strategy in plane.registry.catalog.custom()] == ["Widget"]
    await plane.delete(first)
    await plane.settle()
    assert [strategy.resource.short_names for strategy in plane.registry.catalog.custom()] == [("w",)]
    assert has_condition(await plane.current(second), "Established")


async def test_deletion_waits_for_the_last_instance_and_takes_no_new_ones(plane):
    crd = await defined(plane)
    held = await plane.create(widget(metadata={"finalizers": ["example.com/hold"]}))
    await plane.create(widget("b"))
    watch = await plane.client.watch(plane.resource_of(held), options={"resourceVersion": "0"})
    await watch.next_events()
    await plane.delete(crd)
    await plane.settle()
    assert condition_of(await plane.current(crd), "Terminating")["reason"] == "InstanceDeletionInProgress"
    with pytest.raises(ApiError, match="create not allowed while custom resource definition is terminating"):
        await plane.create(widget("c"))
    await plane.patch(held, {"metadata": {"finalizers": None}})
    await plane.settle()
    assert await plane.current(crd) is None
    seen = []
    while events := await watch.next_events():
        seen += [(event.type, event.object["metadata"]["name"]) for event in events]
    assert seen == [("MODIFIED", "a"), ("DELETED", "b"), ("DELETED", "a")]


async def test_deleting_a_crd_that_shadows_a_built_in_resource_spares_its_objects(plane):
    await plane.create({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "a"}})
    crd = definition(group="coordination.k8s.io", kind="Lease")
    crd["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved"}
    await plane.delete(await plane.create(crd))
    await plane.settle()
    assert await plane.current(crd) is None
    assert plane.store.cache.get("leases.coordination.k8s.io", "default", "a")


async def test_each_served_version_has_an_api_service(plane):
    crd = await defined(plane, version(), version("v2", storage=False))
    assert has_condition(await plane.client.get(API_SERVICES, "", "v2.example.com"), "Available")
    await redefine(plane, crd, version())
    assert await plane.client.find(API_SERVICES, "", "v2.example.com") is None
    await plane.delete(crd)
    await plane.settle()
    assert await plane.client.find(API_SERVICES, "", "v1.example.com") is None


async def test_two_servers_on_one_store_both_serve_and_clean_up(plane):
    other = await start_registry(plane.store, plane.scope.child("other"), lambda: plane.identity.tokens, lambda: None)
    crd = await defined(plane)
    resource = plane.resource_of(widget())
    await other.client(ADMIN).create(resource, widget())
    await plane.delete(crd)
    await plane.settle()
    assert not other.catalog.custom()
    assert not plane.store.cache.list("widgets.example.com")


async def test_a_snapshot_is_served_and_its_unfinished_deletion_goes_on(plane):
    await defined(plane)
    await plane.create(widget())
    doomed = await defined(plane, kind="Wheel")
    await plane.create(widget() | {"kind": "Wheel"})
    await plane.delete(doomed)
    store = Store()
    await store.load(plane.store.snapshot())
    assert store.cache.list("wheels.example.com")
    async with running_plane(make_store=lambda _: store) as restored:
        assert await restored.current(widget())
        await restored.settle()
        assert await restored.current(doomed) is None
        assert not store.cache.list("wheels.example.com")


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


def converting(client_config):
    return {"strategy": "Webhook", "webhook": {"clientConfig": client_config, "conversionReviewVersions": ["v1"]}}


def convert(request, **changes):
    """v1 has a size, and v2 a count."""
    wanted = request["desiredAPIVersion"]
    old, new = ("size", "count") if wanted.endswith("v2") else ("count", "size")
    objects = [
        {"apiVersion": wanted, "kind": obj["kind"], "metadata": obj["metadata"] | changes, new: obj.get(old), "junk": 1}
        for obj in request["objects"]
    ]
    return {"result": {"status": "Success"}, "convertedObjects": objects}


TWO_VERSIONS = (
    version("v1", object_of(size={"type": "integer"})),
    version("v2", object_of(count={"type": "integer"}), storage=False),
)


async def test_a_webhook_converts_writes_and_whole_lists(plane, tmp_path):
    async with webhook_server(tmp_path) as server:
        config = server.serve("convert", lambda request: convert(request, labels={"seen": "yes"}, generation=7))
        await defined(plane, *TWO_VERSIONS, conversion=converting(config))
        created = await plane.create(widget("a", "example.com/v2", count=1))
        await plane.create(widget("b", size=2))
        stored = plane.store.cache.get("widgets.example.com", "", "a")
        assert (stored["apiVersion"], stored["size"], "junk" in stored) == ("example.com/v1", 1, False)
        assert (created["metadata"]["labels"], created["metadata"]["generation"]) == ({"seen": "yes"}, 1)
        server.calls.clear()
        assert [obj["count"] for obj in await plane.client.list(plane.resource_of(created))] == [1, 2]
        assert len(server.calls) == 1


@pytest.mark.parametrize(
    ("respond", "complaint"),
    [
        ({"result": {"status": "Failure", "message": "not today"}}, "failed: not today"),
        ({"result": {"status": "Success"}}, "returned 0 objects, expected 1"),
        (lambda request: convert(request, name="other"), "must have the same name"),
        (lambda request: convert(request, labels={"a b": ""}), "invalid metadata"),
    ],
)
async def test_a_bad_conversion_fails_the_request_but_not_the_cleanup(plane, tmp_path, respond, complaint):
    async with webhook_server(tmp_path) as server:
        crd = await defined(plane, *TWO_VERSIONS, conversion=converting(server.serve("convert", respond)))
        await plane.create(widget(size=1))
        with pytest.raises(ApiError, match=complaint):
            await plane.current(widget(api_version="example.com/v2"))
        await plane.delete(crd)
        await plane.settle()
        assert await plane.current(crd) is None


async def test_a_placeholder_ca_bundle_keeps_a_crd_from_being_established(plane):
    crd = await defined(plane, conversion=converting({"url": "https://127.0.0.1:1", "caBundle": encoded("\n")}))
    assert condition_of(crd, "Established")["reason"] == "InvalidCABundle"
    await plane.patch(crd, {"spec": {"conversion": {"webhook": {"clientConfig": {"caBundle": None}}}}})
    await plane.settle()
    assert has_condition(await plane.current(crd), "Established")


SAMPLE = {"a": [{"k": "x", "n": 1}, {"k": "y)", "n": 2, "on": True}], "m": {"a.b/c": 5}}


@pytest.mark.parametrize(
    ("path", "found"),
    [
        (".a[0].k", ["x"]),
        (".a[-1].n", [2]),
        (".a[5]", []),
        (".a[*].n", [1, 2]),
        (".a[1:].n", [2]),
        (".a[1,0].n", [2, 1]),
        ("..n", [1, 2]),
        (".m.*", [5]),
        (r".m.a\.b/c", [5]),
        (r".m['a\.b/c']", [5]),
        ('.a[?(@.k=="y)")].n', [2]),
        (".a[?(@.k == 'x')].n", [1]),
        (".a[?(@.n>1)].n", [2]),
        (".a[?(@.on)].n", [2]),
        (".a.k", []),
    ],
)
def test_jsonpath(path, found):
    assert jsonpath.find(jsonpath.parse(path), SAMPLE) == found


def test_cells_take_the_type_of_their_column():
    declared = [
        ("string", ".a[0]"),
        ("integer", ".a[0].k"),
        ("boolean", ".a[1].on"),
        ("date", ".t"),
        ("date", ".a[0].k"),
    ]
    columns = Columns([{"name": "C", "type": kind, "jsonPath": path} for kind, path in declared])
    obj = {**SAMPLE, "metadata": {"name": "a"}, "t": "1970-01-01T00:00:00Z"}
    assert columns.cells(obj, 300) == ["a", '{"k":"x","n":1}', None, True, "5m", "<invalid>"]
