"""Cluster IPs and node ports are never shared, and come back when their Service lets go."""

import asyncio

import pytest

from kubette.api.objects import with_value
from kubette.api.resources import IP_ADDRESSES, SERVICE_CIDRS, SERVICES
from kubette.kinds.core.service.allocator import (
    IPS,
    NODE_PORTS,
    WRITE_SECONDS,
    Allocation,
    Allocator,
    allocations_of,
    holder_of,
)
from kubette.store.sqlite import SqliteStore
from tests.support.plane import running_plane
from tests.support.refusals import causes, manifest, refusal


def service(name="a", **spec):
    return manifest("Service", name, spec={"ports": [{"port": 80}], **spec})


def allocator_of(plane):
    return Allocator(plane.store, plane.scope, plane.registry.random)


def allocated(plane):
    cache = plane.store.cache
    return {name for each in (IPS, NODE_PORTS) for name in cache.in_namespace(each)} - {"10.96.0.1"}


def values_of(created):
    return {allocation.name for allocation in allocations_of(created)}


async def test_a_balancer_allocates_an_address_and_two_ports_until_it_is_deleted(plane):
    created = await plane.create(service(type="LoadBalancer", externalTrafficPolicy="Local"))
    assert len(allocated(plane)) == 3
    assert allocated(plane) == values_of(created)
    address = await plane.client.get(IP_ADDRESSES, "", created["spec"]["clusterIP"])
    assert address["spec"]["parentRef"] == {"resource": "services", "namespace": "default", "name": "a"}
    await plane.delete(created)
    assert allocated(plane) == set()


async def test_a_finalizer_keeps_the_allocations(plane):
    created = await plane.create(with_value(service(type="NodePort"), ("metadata", "finalizers"), ["example.com/a"]))
    await plane.delete(created)
    assert allocated(plane) == values_of(created)
    await plane.patch(created, {"metadata": {"finalizers": None}})
    assert allocated(plane) == set()


async def test_dry_runs_and_failed_writes_allocate_nothing(plane):
    first = await plane.create(service(type="NodePort"))
    taken = [{"name": "a", "port": 1}, {"name": "b", "port": 2, "nodePort": first["spec"]["ports"][0]["nodePort"]}]
    assert "nodePort" in (await plane.create(service("b", type="NodePort"), dryRun="All"))["spec"]["ports"][0]
    assert await causes(plane.create(service("b", type="NodePort", ports=taken))) == {"Invalid spec.ports[1].nodePort"}
    assert await causes(plane.create(service("b", sessionAffinity="x"))) == {"NotSupported spec.sessionAffinity"}
    assert (await refusal(plane.create(service(type="NodePort")))).reason == "AlreadyExists"
    await plane.client.call("delete", SERVICES, "default", "a", body={"dryRun": ["All"]})
    await refusal(plane.patch(first, {"spec": {"type": "ExternalName"}}))
    assert allocated(plane) == values_of(first)


@pytest.mark.parametrize(
    ("address", "why"),
    [("10.96.0.1", "already allocated"), ("10.0.0.1", "does not match"), ("10.96.255.255", "does not match")],
)
async def test_a_requested_address_must_be_free_and_in_range(plane, address, why):
    assert why in (await refusal(plane.create(service(clusterIP=address)))).message


async def test_each_change_of_type_takes_or_releases_what_it_should(plane):
    current = await plane.create(service(type="LoadBalancer", externalTrafficPolicy="Local"))
    steps = [({"type": "NodePort"}, 2), ({"type": "ClusterIP"}, 1), ({"type": "ExternalName", "externalName": "b"}, 0)]
    for change, count in [*steps, ({"type": "NodePort"}, 2)]:
        current = await plane.patch(current, {"spec": change})
        assert allocated(plane) == values_of(current)
        assert len(allocated(plane)) == count


async def test_replacing_a_service_with_its_own_manifest_changes_no_value(plane):
    wanted = with_value(
        service(type="LoadBalancer", externalTrafficPolicy="Local"), ("metadata", "namespace"), "default"
    )
    created = await plane.create(wanted)
    assert (await plane.client.update(SERVICES, wanted))["spec"] == created["spec"]
    assert await causes(plane.patch(created, {"spec": {"clusterIP": "10.96.0.9"}})) == {"Invalid spec.clusterIPs[0]"}


async def test_one_port_number_under_two_protocols_shares_a_node_port(plane):
    ports = [{"name": "tcp", "port": 53}, {"name": "udp", "port": 53, "protocol": "UDP"}]
    tcp, udp = (await plane.create(service(type="NodePort", ports=ports)))["spec"]["ports"]
    assert tcp["nodePort"] == udp["nodePort"]


async def test_a_full_range_is_extended_by_another_service_cidr(plane):
    await plane.client.delete(SERVICE_CIDRS, "", "kubernetes")
    await plane.client.create(SERVICE_CIDRS, {"metadata": {"name": "a"}, "spec": {"cidrs": ["192.0.2.0/30"]}})
    assert {(await plane.create(service(name)))["spec"]["clusterIP"] for name in "ab"} == {"192.0.2.1", "192.0.2.2"}
    assert "range is full" in (await refusal(plane.create(service("c")))).message
    await plane.client.create(SERVICE_CIDRS, {"metadata": {"name": "b"}, "spec": {"cidrs": ["192.0.2.4/30"]}})
    assert (await plane.create(service("c")))["spec"]["clusterIP"] in ("192.0.2.5", "192.0.2.6")


async def test_writes_in_flight_together_never_win_the_same_value(tmp_path):
    async with running_plane(make_store=lambda scope: SqliteStore(tmp_path, scope)) as plane:
        ports = [{"port": 80, "nodePort": 30001}]
        rivals = (plane.create(service(f"s{index}", type="NodePort", ports=ports)) for index in range(8))
        (winner,) = [each for each in await asyncio.gather(*rivals, return_exceptions=True) if type(each) is dict]
        assert allocated(plane) == values_of(winner)


async def test_a_deleted_ip_address_that_is_in_use_comes_back(plane):
    created = await plane.create(service())
    await plane.client.delete(IP_ADDRESSES, "", created["spec"]["clusterIP"])
    assert allocated(plane) == values_of(created)


async def test_repair_makes_the_allocations_that_a_restored_service_lacks(plane):
    restored = await plane.create(service(type="NodePort"), dryRun="All")
    restored = with_value(with_value(restored, ("spec", "clusterIPs"), None), ("spec", "clusterIP"), "10.96.3.3")
    await plane.store.put("services", restored, 0)
    await allocator_of(plane).repair()
    assert allocated(plane) == {"10.96.3.3", str(restored["spec"]["ports"][0]["nodePort"])}


async def test_repair_frees_a_leak_once_no_write_can_still_need_it(plane):
    foreign = {"metadata": {"name": "10.96.0.8"}, "spec": {"parentRef": {"resource": "gateways", "name": "a"}}}
    await plane.client.create(IP_ADDRESSES, foreign)
    await allocator_of(plane).take(Allocation(NODE_PORTS, "30001"), ("default", "never-stored"))
    await allocator_of(plane).repair()
    assert allocated(plane) == {"10.96.0.8", "30001"}
    await plane.advance(WRITE_SECONDS + 1)
    assert allocated(plane) == {"10.96.0.8"}


async def test_repair_writes_nothing_when_all_is_well(plane):
    await plane.create(service(type="NodePort"))
    revision = plane.store.cache.revision
    await allocator_of(plane).repair()
    await plane.advance(3600)
    assert plane.store.cache.revision == revision


async def test_a_leaked_value_can_be_asked_for_without_a_restart(plane):
    await allocator_of(plane).take(Allocation(IPS, "10.96.0.9"), ("default", "never-stored"))
    await refusal(plane.create(service(clusterIP="10.96.0.9")))
    await plane.advance(WRITE_SECONDS)
    assert (await plane.create(service(clusterIP="10.96.0.9")))["spec"]["clusterIPs"] == ["10.96.0.9"]


async def test_node_port_allocations_of_the_first_stored_format_still_hold(plane):
    record = {
        "kind": "NodePort",
        "apiVersion": "kubette.dev/v1",
        "metadata": {
            "name": "30001",
            "creationTimestamp": "2026-01-01T00:00:00Z",
            "labels": {"ipaddress.kubernetes.io/managed-by": "ipallocator.k8s.io"},
        },
        "spec": {"parentRef": {"resource": "services", "namespace": "default", "name": "b"}},
    }
    await plane.store.put("nodeports.kubette.dev", record, 0)
    assert holder_of(record) == ("default", "b")
    wanted = service(type="NodePort", ports=[{"port": 80, "nodePort": 30001}])
    assert await causes(plane.create(wanted)) == {"Invalid spec.ports[0].nodePort"}


@pytest.mark.parametrize("letting_go", ["delete", "update"])
async def test_a_late_release_spares_a_port_that_the_same_service_has_taken_again(plane, monkeypatch, letting_go):
    spec = {"type": "NodePort", "ports": [{"port": 80, "nodePort": 30001}]}
    created = await plane.create(service(**spec))
    await plane.advance(WRITE_SECONDS)
    release, reached, resumed = Allocator.release, asyncio.Event(), asyncio.Event()

    async def late_release(*arguments):
        reached.set()
        await resumed.wait()
        await release(*arguments)

    monkeypatch.setattr(Allocator, "release", late_release)
    deleting = letting_go == "delete"
    first = asyncio.create_task(
        plane.delete(created) if deleting else plane.patch(created, {"spec": {"type": "ClusterIP"}})
    )
    await reached.wait()
    again = await (plane.create(service(**spec)) if deleting else plane.patch(created, {"spec": spec}))
    resumed.set()
    await first
    assert allocated(plane) == values_of(again)
    assert await causes(plane.create(service("b", **spec))) == {"Invalid spec.ports[0].nodePort"}
