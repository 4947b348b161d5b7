"""The "machine" here is the test's own network namespace, and each address outside is one that the test gave it."""

import socket
import socketserver
import struct
import subprocess
import threading

import pytest

import kubette
from tests.node.network.support import REFUSED, Namespace, container_cluster, until
from tests.support.command import KUBETTE, kubette_up
from tests.support.containers import BUSYBOX
from tests.support.no_route import add_host

pytestmark = pytest.mark.no_route
OUTSIDE, LINK_LOCAL, IN_POD_CIDR, IN_SERVICE_CIDR = "192.0.2.10", "169.254.7.7", "10.244.0.200", "10.96.7.7"
HOST = "host.kubette.internal"


class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        self.server.reached.append(self.request.getsockname()[0])
        while data := self.request.recv(1 << 16):
            if data == b"reset":
                self.request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                self.request.close()
                return
            self.request.sendall(data)


@pytest.fixture(scope="module")
def addresses():
    add_host(OUTSIDE, "outside.test")
    for address in (LINK_LOCAL, IN_POD_CIDR, IN_SERVICE_CIDR):
        add_host(address, "unused.test")


@pytest.fixture
def echo(addresses):
    """On every address of the namespace."""
    with socketserver.ThreadingTCPServer(("", 0), Echo) as server:
        server.port, server.reached, server.daemon_threads = server.server_address[1], [], True
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def test_a_pod_reaches_the_outside_by_tcp_and_learns_of_a_closed_port(ns, echo):
    client, service = ns.peer("client"), ns.service("far", selector=None)
    ns.endpoints("far", OUTSIDE, port=echo.port)
    for target in ((OUTSIDE, echo.port), ("outside.test", echo.port), (service, 80)):
        assert client.exchange(*target, b"hello") == b"hello"
    assert client.exchange(OUTSIDE, 1) == client.exchange(OUTSIDE, echo.port, udp=True) == REFUSED


def test_a_reset_from_the_outside_is_not_taken_for_the_end_of_the_data(ns, echo):
    assert ns.peer("client").exchange(OUTSIDE, echo.port, b"reset") == "ConnectionResetError"


def test_the_machines_loopback_link_local_and_the_clusters_own_ranges_are_refused(ns, echo):
    client = ns.peer("client")
    for address in (HOST, "127.64.0.9", "127.0.0.1", LINK_LOCAL, IN_POD_CIDR, IN_SERVICE_CIDR):
        assert client.exchange(address, echo.port) == REFUSED, address
    assert echo.reached == []


def test_a_policy_holds_for_the_outside(ns, echo):
    client = ns.peer("client")
    ns.policy("p", egress=[{"to": [{"ipBlock": {"cidr": "0.0.0.0/0", "except": ["192.0.2.0/24"]}}]}])
    assert client.is_cut_from(OUTSIDE, echo.port)
    assert echo.reached == []
    ns.policy("p", egress=[{"to": [{"ipBlock": {"cidr": "192.0.2.0/24"}}]}])
    assert client.exchange(OUTSIDE, echo.port) == b"?"


def test_without_egress_only_the_api_server_and_allowed_ports_remain(image_store, echo):
    with (
        socket.create_server(("127.0.0.1", 0)) as unlisted,
        container_cluster(no_egress=True, allow_host=[echo.port]) as cluster,
    ):
        client = Namespace(cluster).peer("client")
        assert client.exchange(OUTSIDE, echo.port) == client.exchange(HOST, unlisted.getsockname()[1]) == REFUSED
        assert client.exchange("outside.test", echo.port) == "gaierror"
        assert client.exchange(HOST, echo.port) == b"?"
        assert echo.reached == ["127.0.0.1"]
        assert client.exchange("kubernetes.default", 443, b"GET / HTTP/1.0\r\n\r\n") != REFUSED


def test_a_joined_nodes_pods_reach_an_api_server_that_has_the_nodes_address(image_store, addresses):
    script = "echo | nc kubernetes.default 443 && echo connected; sleep 600"
    with kubette_up("--nodes=0", "--bind", OUTSIDE) as server:
        flags = ["--kubeconfig", server.kubeconfig, "--name=worker", "--runtime=container", "--bind", OUTSIDE]
        with subprocess.Popen([*KUBETTE, "node", *flags]) as node:
            try:
                server.kubectl("run", "client", "--image", BUSYBOX, "--", "sh", "-c", script)
                until(lambda: "connected" in server.kubectl.run("logs", "client").stdout)
            finally:
                node.terminate()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"runtime": "container", "allow_host": [0]}, "from 1 to 65535"),
        ({"runtime": "container", "allow_host": 80}, "a list of numbers"),
        ({"runtime": "process", "no_egress": True}, "needs the container runtime"),
    ],
)
def test_a_setting_that_could_not_hold_is_refused(options, message):
    with pytest.raises(kubette.InputError, match=message):
        kubette.Cluster(**options)
