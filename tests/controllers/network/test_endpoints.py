import pytest

from kubette.api import errors
from kubette.api.objects import labels_of, with_metadata
from kubette.api.resources import ENDPOINT_SLICES, ENDPOINTS
from tests.controllers.stage import WEB, add, core, node, pod, readiness, reasons, service, start, writes


@pytest.fixture
async def running(plane):
    await plane.create(node("n1", labels={"topology.kubernetes.io/zone": "z1"}))
    await start(plane, "endpoint", "endpointslice", "endpointslicemirroring")


async def slices(plane):
    await plane.settle()
    return await plane.client.list(ENDPOINT_SLICES)


async def states(plane):
    """The true conditions of each address in the slices."""
    endpoints = (endpoint for each in await slices(plane) for endpoint in each["endpoints"] or ())
    return {each["addresses"][0]: [name for name, on in each["conditions"].items() if on] for each in endpoints}


async def subsets(plane):
    await plane.settle()
    return (await plane.client.get(ENDPOINTS, "default", "web")).get("subsets")


def backend(index, ready=True, **options):
    return pod(f"web-{index}", "n1", ip=f"10.1.0.{index}", ready=ready, labels=WEB, **options)


async def test_endpoints_follow_pods(plane, running):
    await add(plane, service("web", selector=WEB))
    assert [(each["endpoints"], each["ports"]) for each in await slices(plane)] == [(None, None)]
    first, second = await add(plane, backend(1)), await add(plane, backend(2, ready=False))
    await add(plane, with_metadata(backend(3), labels={"app": "other"}))
    assert await states(plane) == {"10.1.0.1": ["ready", "serving"], "10.1.0.2": []}
    [subset] = await subsets(plane)
    assert [subset[state][0]["ip"] for state in ("addresses", "notReadyAddresses")] == ["10.1.0.1", "10.1.0.2"]
    await plane.delete(first)
    await plane.patch(second, {"metadata": {"labels": None}})
    assert await states(plane) == {"10.1.0.1": ["serving", "terminating"]}
    assert await subsets(plane) is None
    assert len(await slices(plane)) == 1


async def test_named_ports_split_the_endpoints(plane, running):
    await add(plane, service("web", selector=WEB, ports=[{"name": "http", "port": 80, "targetPort": "main"}]))
    for index, number in ((1, 8080), (2, 9090)):
        await add(plane, backend(index, container={"ports": [{"name": "main", "containerPort": number}]}))
    assert sorted(each["ports"][0]["port"] for each in await slices(plane)) == [8080, 9090]
    assert [each["ports"][0]["port"] for each in await subsets(plane)] == [8080, 9090]


async def test_a_headless_service_publishes_hostnames_and_hints(plane, running):
    options = {"clusterIP": "None", "publishNotReadyAddresses": True, "trafficDistribution": "PreferClose"}
    await add(plane, service("web", selector=WEB, **options))
    await add(plane, backend(1, ready=False, spec={"hostname": "one", "subdomain": "web"}))
    [only] = await slices(plane)
    [endpoint] = only["endpoints"]
    assert labels_of(only)["service.kubernetes.io/headless"] == ""
    assert (endpoint["hostname"], endpoint["zone"], endpoint["conditions"]["ready"]) == ("one", "z1", True)
    assert endpoint["hints"] == {"forZones": [{"name": "z1"}]}


@pytest.mark.parametrize("reply_lost", [False, True])
async def test_a_stale_cache_doubles_no_slice(plane, running, reply_lost):
    plane.pause_watches("endpointslices")
    plane.fail(errors.unavailable("lost"), times=int(reply_lost), after=True, verb="create", plural="endpointslices")
    await add(plane, service("web", selector=WEB))
    late = await add(plane, backend(1, ready=False))
    await plane.patch(late, {"status": readiness(True)}, subresource="status")
    assert await states(plane) == {"10.1.0.1": ["ready", "serving"]}
    assert [each.verb for each in writes(plane, "endpointslices")].count("create") == 1


async def test_a_large_service_is_sliced_and_a_change_rewrites_one_slice(plane, running):
    web = await add(plane, service("web", selector=WEB))
    pods = [await plane.create(backend(index)) for index in range(1, 151)]
    smaller, larger = sorted(len(each["endpoints"]) for each in await slices(plane))
    assert smaller + larger == 150 and larger <= 100
    plane.requests.clear()
    await plane.patch(pods[0], {"status": readiness(False)}, subresource="status")
    assert (await states(plane))["10.1.0.1"] == []
    assert len(writes(plane, "endpointslices")) == 1
    await plane.patch(web, {"metadata": {"annotations": {"service.kubernetes.io/topology-mode": "Auto"}}})
    assert await reasons(plane, web) == ["TopologyAwareHintsDisabled"]


async def test_hand_written_endpoints_are_mirrored(plane, running):
    web = await add(plane, service("web"))
    subset = {"addresses": [{"ip": "10.9.0.1"}], "notReadyAddresses": [{"ip": "10.9.0.2"}], "ports": [{"port": 80}]}
    await add(plane, core("Endpoints", "web", {"subsets": [subset]}))
    assert await states(plane) == {"10.9.0.1": ["ready"], "10.9.0.2": []}
    await plane.patch(web, {"spec": {"selector": WEB}})
    assert await states(plane) == {}
    await plane.delete(web)
    await plane.settle()
    assert await plane.client.list(ENDPOINTS) == []
