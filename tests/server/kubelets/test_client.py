"""What the API server does only for a real kubelet, with kubette's agent in the kubelet's place."""

import asyncio

import pytest

from kubette.api.errors import ApiError
from kubette.api.objects import with_value
from kubette.api.resources import NODES
from kubette.node.kubelet.server.endpoint import Endpoint
from kubette.server.kubelets.client import KubeletClient, kubelet_endpoint
from tests.node.support import Rig, fetch, pod, web_server


async def client_of(rig):
    ca_certificate, identity = rig.plane.identity.for_dialling_nodes
    endpoint = Endpoint("127.0.0.1", 0, ca_certificate)
    await endpoint.serve(rig.agent.api)
    return KubeletClient(rig.plane.scope, kubelet_endpoint("127.0.0.1", endpoint.port, identity))


async def test_usage_comes_from_the_summary(plane):
    rig = await Rig(plane).start()
    rig.script(cpu="250m", memory="3Mi")
    pods, nodes = [await rig.run(pod())], await plane.client.list(NODES)
    kubelet = await client_of(rig)
    (measured,) = await kubelet.pod_metrics(pods)
    assert measured["containers"] == [{"name": "main", "usage": {"cpu": "250m", "memory": "3Mi"}}]
    assert await kubelet.node_metrics(nodes) == await rig.streams.node_metrics(nodes)
    assert await kubelet.pod_metrics([with_value(pods[0], ("metadata", "uid"), "an earlier pod")]) == []


@pytest.mark.no_route
async def test_a_pod_that_the_machine_has_no_route_to_is_reached_through_its_kubelet(plane):
    rig = await Rig(plane).start(runtime="process")
    await rig.printed(running := await rig.run(pod("p", web_server())), "listening")
    elsewhere = with_value(running, ("status", "podIP"), "10.251.0.9")
    connection = await (await client_of(rig)).dial(elsewhere, 8080)
    assert await fetch(await asyncio.open_connection(sock=connection)) == "p"


@pytest.mark.no_route
@pytest.mark.parametrize("address", ["127.0.0.1", "::ffff:127.0.0.1", "0.0.0.0"])
async def test_a_pod_ip_that_means_the_servers_own_machine_is_not_dialled(plane, address):
    kubelet = await client_of(await Rig(plane).start())
    with pytest.raises(ApiError, match="address not allowed"):
        await kubelet.dial(pod() | {"status": {"podIP": address}}, 8080)
