"""What the core kinds do across several writes, which the fuzzer's single dry runs cannot show."""

import pytest

from kubette.api.objects import with_value
from kubette.api.resource import built_ins
from kubette.api.resources import COMPONENT_STATUSES, EVENTS, EVENTS_EVENTS, LEASES, NAMESPACES, NODES, PRIORITY_CLASSES
from tests.support.refusals import causes, manifest, refusal

CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "2Gi"}}}


def cells(plane, obj):
    return plane.registry.catalog[plane.resource_of(obj)].cells(obj, plane.scope.now())


async def test_a_namespace_goes_only_when_it_is_finalized(plane):
    created = await plane.create(manifest("Namespace"))
    assert (await plane.patch(created, {"spec": {"finalizers": None}}))["spec"] == {"finalizers": ["kubernetes"]}
    leaving = await plane.delete(created)
    assert leaving["status"]["phase"] == "Terminating"
    assert await plane.delete(created) == leaving
    revival = plane.patch(created, {"status": {"phase": "Active"}}, subresource="status")
    assert await causes(revival) == {"Invalid status.Phase"}
    await plane.client.update(NAMESPACES, {**leaving, "spec": {}}, subresource="finalize")
    assert await plane.current(created) is None


async def test_a_generated_namespace_is_labelled_with_its_name(plane):
    meta = (await plane.client.create(NAMESPACES, {"metadata": {"generateName": "a-"}}))["metadata"]
    assert meta["labels"] == {"kubernetes.io/metadata.name": meta["name"]}


async def test_a_node_advertises_whole_extended_resources(plane):
    """Upstream #31652."""
    node = await plane.create(manifest("Node"))
    patched = await plane.patch(node, {"status": {"capacity": {"example.com/dongle": "4"}}}, subresource="status")
    assert patched["status"]["allocatable"] == {"example.com/dongle": "4"}
    half = plane.patch(node, {"status": {"capacity": {"example.com/dongle": "500m"}}}, subresource="status")
    assert await causes(half) == {"Invalid status.capacity.example.com/dongle"}


async def test_cordoned_nodes_can_be_selected_and_show_it(plane):
    await plane.create(manifest("Node", "open"))
    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    await plane.create(manifest("Node", "closed", spec={"unschedulable": True}, status=ready))
    (node,) = await plane.client.list(NODES, fields="spec.unschedulable=true")
    assert cells(plane, node)[:3] == ["closed", "Ready,SchedulingDisabled", "<none>"]


@pytest.mark.parametrize(
    ("kind", "key", "value", "field"), [("ConfigMap", "data", "a", "[]"), ("Secret", "stringData", "a", "data")]
)
async def test_data_is_limited_to_a_mebibyte(plane, kind, key, value, field):
    await plane.create(manifest(kind, **{key: {"a": value * 2**20}}))
    assert await causes(plane.create(manifest(kind, "b", **{key: {"a": value * 2**20, "b": "c"}}))) == {
        f"TooLong {field}"
    }


async def test_an_event_is_one_object_in_both_groups(plane):
    watch = await plane.client.watch(EVENTS_EVENTS, "default")
    about = {"kind": "Pod", "namespace": "default", "name": "web"}
    core = await plane.create(manifest("Event", involvedObject=about, message="Pulled", count=2, reason="Pulled"))
    (added,) = await watch.next_events()
    watch.close()
    assert [added.object] == await plane.client.list(EVENTS_EVENTS, fields="regarding.name=web")
    assert (added.object["note"], added.object["deprecatedCount"]) == ("Pulled", 2)
    assert cells(plane, added.object) == cells(plane, core)
    assert await causes(plane.patch(added.object, {"note": "Other"})) == {"Invalid message"}
    await plane.patch(added.object, {"series": {"count": 3, "lastObservedTime": "2026-01-01T00:00:00.000000Z"}})
    (stored,) = await plane.client.list(EVENTS, fields="involvedObject.name=web,reason=Pulled")
    assert {**stored, "metadata": None} == {**core, "metadata": None, "series": stored["series"]}


async def test_an_old_style_event_lives_in_the_namespace_of_its_subject(plane):
    await plane.create(manifest("Event", involvedObject={"kind": "Node", "name": "a"}))
    misplaced = manifest("Event", "b", involvedObject={"namespace": "kube-system"})
    assert await causes(plane.create(misplaced)) == {"Invalid involvedObject.namespace"}


async def test_a_put_creates_a_lease_but_never_overwrites_one_blindly(plane):
    lease = {"metadata": {"name": "a", "namespace": "default"}, "spec": {"holderIdentity": "a"}}
    await plane.client.update(LEASES, lease)
    assert await causes(plane.client.update(LEASES, lease)) == {"Invalid metadata.resourceVersion"}


async def test_a_claim_is_bound_once_and_then_only_grows(plane):
    def resized(size):
        return plane.patch(claim, {"spec": {"resources": {"requests": {"storage": size}}}})

    expandable = {"api_version": "storage.k8s.io/v1", "provisioner": "a", "allowVolumeExpansion": True}
    await plane.create(manifest("StorageClass", "fast", **expandable))
    claim = await plane.create(manifest("PersistentVolumeClaim", spec=CLAIM))
    assert await causes(resized("3Gi")) == {"Forbidden spec"}
    await plane.patch(claim, {"spec": {"volumeName": "a", "storageClassName": "fast"}})
    assert await causes(plane.patch(claim, {"spec": {"volumeName": "b"}})) == {"Forbidden spec"}
    await plane.patch(claim, {"status": {"phase": "Bound", "capacity": {"storage": "2Gi"}}}, subresource="status")
    await resized("9Gi")
    await resized("3Gi")  # a failed expansion can be tried again at a smaller size
    assert await causes(resized("2Gi")) == {"Forbidden spec.resources.requests.storage"}


async def test_a_volume_records_when_its_phase_last_changed(plane):
    spec = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/a"}}
    volume = await plane.create(manifest("PersistentVolume", spec=spec))
    await plane.advance(60)
    bound = await plane.patch(volume, {"status": {"phase": "Bound"}}, subresource="status")
    await plane.advance(60)
    noted = await plane.client.update_status(plane.resource_of(volume), bound, {"phase": "Bound", "reason": "Fine"})
    assert noted["status"]["lastPhaseTransitionTime"] == "2026-01-01T00:01:00Z"


async def test_a_quota_keeps_its_scopes(plane):
    quota = await plane.create(manifest("ResourceQuota", spec={"scopes": ["BestEffort"]}))
    changed = with_value(quota, ("spec", "scopes"), ["Terminating"])
    assert await causes(plane.client.update(plane.resource_of(quota), changed)) == {"Invalid spec.scopes"}


async def test_the_system_priority_classes_cannot_be_deleted(plane):
    assert (await refusal(plane.client.delete(PRIORITY_CLASSES, "", "system-node-critical"))).code == 403


async def test_component_statuses_report_the_store(plane, monkeypatch):
    assert {cells(plane, each)[1] for each in await plane.client.list(COMPONENT_STATUSES)} == {"Healthy"}
    monkeypatch.setattr(plane.registry.catalog[COMPONENT_STATUSES], "_health", lambda: "the disk is full")
    store = await plane.client.get(COMPONENT_STATUSES, "", "etcd-0")
    assert cells(plane, store) == ["etcd-0", "Unhealthy", "the disk is full", ""]


async def test_every_seeded_object_prints_and_passes_its_own_rules(plane):
    snapshot = plane.store.snapshot()
    for obj in (obj for objects in snapshot.values() for obj in objects):
        assert cells(plane, obj)[0] == obj["metadata"]["name"]
        await plane.patch(obj, {"metadata": {"labels": {"touched": "yes"}}})
    assert len(snapshot) > 8


async def test_kinds_read_without_their_own_rules_would_read_the_same_with_them(plane):
    """A catalog hands out a plain strategy for such reads, to spare importing every kind at start-up."""
    catalog = plane.registry.catalog
    for key in built_ins():
        plain, own = catalog.find_to_read(*key), catalog.find(*key)
        facts = [
            (
                strategy.collection,
                strategy.converts,
                strategy.deprecation,
                {"list", "watch"} & {verb for verb, _ in strategy.handlers},
            )
            for strategy in (plain, own)
        ]
        assert facts[0] == facts[1], key
