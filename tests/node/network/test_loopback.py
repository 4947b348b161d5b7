import asyncio
import socket
import sys

import pytest

from kubette.api.errors import ApiError
from kubette.api.pods import is_ready
from tests.node.support import container, core, fetch, free_port, pod, web_server

GRPC_HEALTH = r"""
import socket, h2.config, h2.connection, h2.events
server = socket.create_server(("127.0.0.1", int("$(PORT)")))
while True:
    peer, protocol = server.accept()[0], h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
    protocol.initiate_connection()
    while data := peer.recv(4096):
        for event in protocol.receive_data(data):
            if isinstance(event, h2.events.DataReceived):
                protocol.send_headers(1, [(":status", "200")])
                is_known = event.data.endswith(b"\x0a\xc8\1" + b"db" * 100)
                protocol.send_data(1, b"\0\0\0\0\2\x08" + (b"\1" if is_known else b"\2"))
        peer.sendall(protocol.data_to_send())
"""


async def serving(rig, name, probe="httpGet"):
    return await rig.until(await rig.run(pod(name, web_server(readinessProbe={probe: {"port": "http"}}))), is_ready)


async def test_two_pods_share_a_port_and_a_service_goes_round_the_ready_ones(either, plane):
    pods = [await serving(either, "a"), await serving(either, "b", "tcpSocket")]
    assert await fetch(await either.streams.connect(pods[1], 8080)) == "b"
    port = free_port()
    balanced = {"loadBalancer": {"ingress": [{"ip": "127.0.0.1"}, {"ip": "192.0.2.1"}]}}
    spec = {"type": "LoadBalancer", "allocateLoadBalancerNodePorts": False, "ports": [{"port": port}]}
    service = await plane.create(core("Service", "web", spec=spec, status=balanced))
    endpoints = [
        {"addresses": [p["status"]["podIP"]], "targetRef": {"kind": "Pod", "uid": p["metadata"]["uid"]}} for p in pods
    ]
    members = core("EndpointSlice", "web", apiVersion="discovery.k8s.io/v1", addressType="IPv4", endpoints=endpoints)
    members["metadata"]["labels"] = {"kubernetes.io/service-name": "web"}
    await plane.create(members | {"ports": [{"port": 8080}]})
    await either.settle()
    assert [await fetch(await asyncio.open_connection("127.0.0.1", port)) for _ in range(4)] == list("abab")

    await plane.patch(
        await plane.current({**members, "metadata": {"name": "web", "namespace": "default"}}),
        {"endpoints": [endpoints[0] | {"conditions": {"ready": False}}, endpoints[1]]},
    )
    await either.settle()
    for _ in range(2):
        assert await fetch(await asyncio.open_connection(*either.agent.resolver.resolve("default", "web", port))) == "b"
    await plane.delete(service)
    await either.settle()
    with pytest.raises(ConnectionRefusedError):
        await asyncio.open_connection("127.0.0.1", port)


async def test_a_port_that_the_pod_does_not_hold_is_never_dialled(real):
    server = await serving(real, "a")
    with (
        socket.create_server(("127.0.0.1", 0)) as other,
        pytest.raises(ApiError, match="no process of the pod listens"),
    ):
        await real.streams.connect(server, other.getsockname()[1])


async def test_a_taken_service_port_is_reported(real, plane):
    with socket.create_server(("127.0.0.1", 0)) as other:
        spec = {
            "type": "LoadBalancer",
            "allocateLoadBalancerNodePorts": False,
            "ports": [{"port": other.getsockname()[1]}],
        }
        await plane.create(
            core("Service", "web", spec=spec, status={"loadBalancer": {"ingress": [{"ip": "127.0.0.1"}]}})
        )
        await real.settle()
    assert "Address already in use" in (await real.events("ListenFailed"))[0][1]


async def test_a_grpc_probe_asks_for_its_service_and_a_rival_for_the_port_is_told(real):
    port = free_port()
    fields = {"env": [{"name": "PORT", "value": str(port)}], "ports": [{"containerPort": port}]}
    probe = {"grpc": {"port": port, "service": "db" * 100}}
    server = container(command=[sys.executable, "-c", GRPC_HEALTH], readinessProbe=probe, **fields)
    await real.until(await real.run(pod("a", server)), is_ready)
    await real.run(pod("b", container(command=["true"], **fields), restartPolicy="Never"))
    assert f"pod default/a holds port {port}" in (await real.events("PortInUse"))[0][1]
