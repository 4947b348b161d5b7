"""Pods on a real pod network that run `peer.py`, and the objects that lead to them."""

import itertools
import json
import socket
import sys
import time
from pathlib import Path

import kubette
from tests.node.network.peer import ORDERS_PORT

PYTHON = "python:1"
PEER = Path(__file__).with_name("peer.py").read_text()
REFUSED, DROPPED = "ConnectionRefusedError", "TimeoutError"
PATIENCE, DROP_SECONDS = 30, 0.2
_numbers = itertools.count(1)


def container_cluster(**options):
    return kubette.Cluster(runtime="container", images={PYTHON: [sys.executable]}, **options)


def until(look, seconds=PATIENCE):
    """The first result that is true. Real programs take real time."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, f"still {found!r} after {seconds} s"
        time.sleep(0.05)
    return found


def connect(address):
    host, _, port = address.partition(":")
    return socket.create_connection((host, int(port)), PATIENCE)


def identity_at(address):
    """What a peer says to a connection from the machine. Empty if the connection is closed instead."""
    with connect(address) as connection:
        try:
            connection.sendall(b"?")
            return json.loads(connection.recv(4096) or "{}")
        except ConnectionError:
            return {}


def _first(answers):
    """A connection that was cut also brings the answers that were held up."""
    return json.JSONDecoder().raw_decode(answers.decode())[0]


class Peer:
    def __init__(self, cluster, pod):
        self.name, self.ip, self.host_ip = pod["metadata"]["name"], pod["status"]["podIP"], pod["status"]["hostIP"]
        self._orders = cluster.forward("pod", self.name, ORDERS_PORT, namespace=pod["metadata"]["namespace"])
        until(lambda: self.exchange("127.0.0.1", 1))

    def exchange(self, host, port, data=b"?", *, udp=False, seconds=PATIENCE, hold=""):
        """The answer's bytes, or the name of the error. None before the peer listens."""
        order = {"host": host, "port": port, "udp": udp, "seconds": seconds, "data": data.hex(), "hold": hold}
        with connect(self._orders) as connection, connection.makefile() as lines:
            try:
                connection.settimeout(2 * PATIENCE)
                connection.sendall(json.dumps(order).encode() + b"\n")
                outcome = json.loads(lines.readline() or "{}")
            except ConnectionError:
                return None
        return bytes.fromhex(outcome["data"]) if "data" in outcome else outcome.get("error")

    def ask(self, host, port=8080, **options):
        """Another peer's `pod`, `port` and `client`."""
        answer = self.exchange(host, port, **options)
        assert isinstance(answer, bytes), answer
        return _first(answer)

    def who(self, host, port=8080, times=1, **options):
        """The pods that answer new connections, and the names of errors."""
        answers = [self.exchange(host, port, **options) for _ in range(times)]
        return {_first(each)["pod"] if isinstance(each, bytes) else each for each in answers}

    def is_cut_from(self, host, port=8080, **options):
        return self.exchange(host, port, seconds=DROP_SECONDS, **options) == DROPPED


class Namespace:
    """Each method returns with its change in force, as `settle` promises."""

    def __init__(self, cluster, name=None, **labels):
        self.cluster, self.name = cluster, name or f"test-{next(_numbers)}"
        cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name, "labels": labels}})

    def apply(self, kind, name, api="v1", labels=None, **fields):
        obj = {"apiVersion": api, "kind": kind, "metadata": {"name": name, "labels": labels or {}}, **fields}
        applied = self.cluster.apply(obj, namespace=self.name)
        self.cluster.settle()
        return applied

    def patch(self, kind, name, **fields):
        self.cluster.patch(kind, name, fields, namespace=self.name)
        self.cluster.settle()

    def delete(self, kind, name):
        self.cluster.delete(kind, name, namespace=self.name)
        self.cluster.wait(kind, name, "deleted", namespace=self.name)
        self.cluster.settle()

    def pod(self, name, container, app=None, node="node-1", **spec):
        """Once it is Ready."""
        spec = {"nodeName": node, "containers": [{"name": "main", **container}], **spec}
        self.apply("Pod", name, labels={"app": app or name}, spec={"terminationGracePeriodSeconds": 0, **spec})
        pod = self.cluster.wait("pod", name, "Ready", namespace=self.name)
        self.cluster.settle()
        return pod

    def peer(self, name, listens=(8080,), ports=(), **spec):
        env = [{"name": "POD", "value": name}]
        container = {"image": PYTHON, "args": ["-Sc", PEER, *map(str, listens)], "env": env, "ports": list(ports)}
        return Peer(self.cluster, self.pod(name, container, **spec))

    def service(self, name, *ports, **spec):
        """Its cluster IP. By default it leads from TCP and UDP port 80 to port 8080 of the pods with app=NAME."""
        both = [{"name": each.lower(), "protocol": each, "port": 80, "targetPort": 8080} for each in ("TCP", "UDP")]
        spec = {"selector": {"app": name}, "ports": list(ports or both), **spec}
        return self.apply("Service", name, spec=spec)["spec"].get("clusterIP")

    def endpoints(self, service, *endpoints, port=8080):
        """For a Service with no selector and the default ports. An endpoint is an address, or a whole one."""
        ports = [{"name": each.lower(), "protocol": each, "port": port} for each in ("TCP", "UDP")]
        whole = [{"addresses": [each]} if isinstance(each, str) else each for each in endpoints]
        labels = {"kubernetes.io/service-name": service}
        self.apply(
            "EndpointSlice", service, "discovery.k8s.io/v1", labels, addressType="IPv4", ports=ports, endpoints=whole
        )

    def policy(self, name, app=None, **rules):
        """Isolates the pods with app=APP, or all, in each direction that is given: `ingress` or `egress`."""
        selector = {"matchLabels": {"app": app}} if app else {}
        spec = {"podSelector": selector, "policyTypes": [direction.title() for direction in rules], **rules}
        self.apply("NetworkPolicy", name, "networking.k8s.io/v1", spec=spec)

    def close(self):
        self.cluster.delete("namespace", self.name)
        self.cluster.settle()
