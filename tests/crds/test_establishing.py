import pytest

from kubette.api.errors import ApiError
from kubette.api.objects import condition_of, has_condition
from kubette.api.requests import ADMIN
from kubette.api.resources import API_SERVICES
from kubette.cluster.wiring.registry import start_registry
from kubette.store import Store
from tests.support.definitions import converting, defined, definition, redefine, version, widget
from tests.support.plane import running_plane
from tests.support.webhooks import encoded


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


async def test_a_placeholder_ca_bundle_keeps_a_crd_from_being_established(plane):
    crd = await defined(plane, conversion=converting({"url": "https://127.0.0.1:1", "caBundle": encoded("\n")}))
    assert condition_of(crd, "Established")["reason"] == "InvalidCABundle"
    await plane.patch(crd, {"spec": {"conversion": {"webhook": {"clientConfig": {"caBundle": None}}}}})
    await plane.settle()
    assert has_condition(await plane.current(crd), "Established")
