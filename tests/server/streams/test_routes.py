"""The wire of logs, exec, attach, port-forward and the proxies, with real clients and a node that only echoes."""

import asyncio
import hashlib
import json
import re
import socket
import subprocess
import threading
import zlib
from contextlib import asynccontextmanager, closing

import aiohttp
import pytest

from kubette.api import errors
from kubette.api.streams import STDERR, STDOUT, LogOptions, StreamOptions
from kubette.registry.admission import Plugin
from kubette.server.auth.credentials import server_context
from kubette.streaming import spdy
from tests.support.programs import kubectl_for
from tests.support.wire import PODS, always, backend, http_answer, pod, until, wired

POD = f"{PODS}/web"
TRANSPORTS = pytest.mark.parametrize("websockets", ["true", "false"], ids=["websocket", "spdy"])


class EchoSession:
    """Copies stdin to stdout. When stdin ends, it says so on stderr and exits with its command's last word."""

    def __init__(self, command, options):
        self.command, self.options, self.sizes, self.closed = command, options, [], False
        self._output = asyncio.Queue()
        self.read = self._output.get
        if not options.stdin:
            self._end()

    def _end(self):
        for output in ((STDOUT, b"."), (STDERR, b"the end"), None):
            self._output.put_nowait(output)

    async def write(self, data):
        self._output.put_nowait((STDOUT, data))

    async def close_stdin(self):
        self._end()

    async def resize(self, width, height):
        self.sizes.append((width, height))

    async def wait(self):
        return int(self.command[-1])

    async def close(self):
        self.closed = True


class EchoNode:
    def __init__(self):
        self.sessions, self.log_requests, self.ports, self.open_logs = [], [], {}, 0

    async def logs(self, pod, container, options):
        self.log_requests.append((container, options))
        return self._lines(options.follow)

    async def _lines(self, follow):
        self.open_logs += 1
        try:
            yield b"hello\n"
            if follow:
                await asyncio.Event().wait()
        finally:
            self.open_logs -= 1

    async def exec(self, pod, container, command, options):
        self.sessions.append(EchoSession(command, options))
        return self.sessions[-1]

    async def attach(self, pod, container, options):
        return await self.exec(pod, container, ["0"], options)

    async def connect(self, pod, port):
        if port not in self.ports:
            raise errors.unavailable("connection refused")
        return await asyncio.open_connection(*self.ports[port].split(":"))

    async def dial(self, pod, port):
        if port not in self.ports:
            raise errors.unavailable("connection refused")
        return socket.create_connection(self.ports[port].split(":"))


@pytest.fixture
def node():
    return EchoNode()


@pytest.fixture
async def wire(plane, tmp_path, node):
    await plane.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node"}})
    containers = [{"name": "main", "image": "app", "stdin": True, "ports": [{"containerPort": 8080}]}]
    ready = [{"type": name, "status": "True"} for name in ("Ready", "ContainersReady")]
    status = {"phase": "Running", "podIP": "10.244.0.2", "conditions": ready}
    await plane.create(pod("web", nodeName="node", containers=containers) | {"status": status})
    async with wired(plane, tmp_path, node) as running:
        yield running


def kubectl_over(wire, websockets):
    kubectl = kubectl_for(wire.kubeconfig)
    kubectl.env |= {"KUBECTL_REMOTE_COMMAND_WEBSOCKETS": websockets, "KUBECTL_PORT_FORWARD_WEBSOCKETS": websockets}
    return kubectl


def test_the_spdy_dictionary_is_the_protocols():
    assert zlib.adler32(spdy.DICTIONARY) == 0xE3C6A7C2


async def test_log_options_reach_the_node(wire, node):
    flags = "--tail=3", "--since=1m", "--timestamps", "--previous", "--limit-bytes=9"
    assert await wire.kubectl("logs", "web", *flags) == "hello\n"
    options = LogOptions(previous=True, timestamps=True, since_seconds=60, tail_lines=3, limit_bytes=9)
    assert node.log_requests == [("main", options)]
    async with wire.websocket(f"{POD}/log", "base64.binary.k8s.io") as socket:
        assert await socket.receive_str() == "aGVsbG8K"


async def test_a_followed_log_lets_the_cluster_settle_and_ends_with_its_client(wire, node):
    async with wire.open("GET", f"{POD}/log?follow=true") as response:
        assert await response.content.readline() == b"hello\n"
        await wire.plane.settle()
    await until(lambda: not node.open_logs)


@pytest.mark.parametrize(
    ("target", "code", "message"),
    [
        ("absent/exec", 404, 'pods "absent" not found'),
        ("two/log", 400, "a container name must be specified for pod two, choose one of: [a b]"),
        ("two/log?container=a", 204, None),
        ("two/attach?container=c", 400, "container c is not valid for pod two"),
        ("two/exec?container=a", 400, "pod two does not have a host assigned"),
        ("two/portforward", 400, "pod two does not have a host assigned"),
        ("two/proxy/", 400, "address not allowed"),
        ("web/log?tailLines=-1", 422, "tailLines: Invalid value: -1"),
        ("web/log?sinceTime=noon", 400, "parsing time"),
        ("web/exec?command=ls&stdout=1", 400, "Upgrade request required"),
        ("web/portforward?ports=70000", 400, "not a port"),
        ("web:a:b:c/proxy/", 400, 'invalid pod request "web:a:b:c"'),
        ("web:1/proxy/", 503, "connection refused"),
    ],
)
async def test_refusals(wire, target, code, message):
    await wire.plane.create(pod("two", containers=[{"name": name, "image": "app"} for name in "ab"]))
    answer = await wire.get(f"{PODS}/{target}")
    assert answer.status == code
    assert message in answer.json["message"] if message else not answer.data


async def test_rbac_and_admission_come_before_the_node(wire, node):
    class NoShells(Plugin):
        operations = ("CONNECT",)

        async def validate(self, attributes):
            raise attributes.forbidden(json.dumps(attributes.object))

    for subresource in ("log", "exec", "attach", "portforward", "proxy/"):
        assert (await wire.get(f"{POD}/{subresource}", headers={"Impersonate-User": "ann"})).status == 403
    wire.plane.registry.admission.install([NoShells(wire.plane.registry.reader)])
    message = (await wire.get(f"{POD}/exec?command=sh&command=-c&stdout=true")).json["message"]
    options = {"kind": "PodExecOptions", "apiVersion": "v1", "stdout": True, "command": ["sh", "-c"]}
    assert json.loads(message.partition("forbidden: ")[2]) == options
    assert not node.sessions and not node.log_requests


@TRANSPORTS
async def test_kubectl_exec_carries_stdin_and_the_exit_code(wire, node, websockets):
    text, run = "0123456789" * 100_000, kubectl_over(wire, websockets).run
    result = await asyncio.to_thread(run, "exec", "-i", "web", "--", "exit", "7", stdin=text)
    assert (result.returncode, result.stdout == f"{text}.") == (7, True)
    assert result.stderr == "the endcommand terminated with exit code 7\n"
    (session,) = node.sessions
    await until(lambda: session.closed)


async def test_kubectl_attach(wire):
    assert await wire.kubectl("attach", "-i", "web", stdin="typed") == "typed."


async def test_a_terminal_is_resized_and_a_client_that_leaves_ends_its_command(wire, node):
    query = "command=0&stdin=1&stdout=1&stderr=1&tty=1"
    async with wire.websocket(f"{POD}/exec?{query}", "v9.channel.k8s.io", "v4.channel.k8s.io") as socket:
        for message in (b'\4{"Width":1,"Height":1}\n{"Width":80,"Height":24}\n', b'\4{"Width":"x"}', b"\4", b"\0a"):
            await socket.send_bytes(message)
        assert [await socket.receive_bytes() for _ in range(2)] == [b"\1", b"\1a"]
    (session,) = node.sessions
    assert (session.sizes, session.options) == ([(80, 24)], StreamOptions(stdin=True, stderr=False, tty=True))
    await until(lambda: session.closed)


async def test_old_and_textual_protocols_work_and_an_unknown_one_starts_nothing(wire, node):
    with pytest.raises(aiohttp.WSServerHandshakeError):
        await wire.websocket(f"{POD}/exec?command=0&stdout=1", "v9.channel.k8s.io")
    assert not node.sessions
    async with wire.websocket(f"{POD}/exec?command=0&stdout=1", "base64.channel.k8s.io") as socket:
        assert [message.data async for message in socket] == ["1", "1Lg=="]


async def hash_of_body(request, reader, writer):
    return http_answer(hashlib.sha256(request.body).hexdigest().encode() * 10_000)


@asynccontextmanager
async def forwarded(kubectl, *ports):
    process = kubectl.start("port-forward", "web", *(f":{port}" for port in ports), stderr=subprocess.PIPE)
    try:
        line = await asyncio.to_thread(process.stdout.readline)
        yield process, f"http://{re.search(r'127.0.0.1:[0-9]+', line)[0]}"
    finally:
        process.kill()
        process.communicate()


@TRANSPORTS
async def test_kubectl_port_forward_carries_connections_side_by_side(wire, node, websockets):
    async def post(body):
        async with wire.session.post(url, data=body) as response:
            return await response.text() == hashlib.sha256(body).hexdigest() * 10_000

    async with backend(hash_of_body) as (node.ports[80], _), forwarded(kubectl_over(wire, websockets), 80) as (_, url):
        assert all(await asyncio.gather(*(post(bytes([number]) * 500_000) for number in range(5))))


async def test_kubectl_port_forward_reports_a_closed_port(wire):
    async with forwarded(kubectl_over(wire, "true"), 81) as (process, url):
        with pytest.raises(aiohttp.ClientError):
            await wire.session.get(url)
        assert "error forwarding port 81 to pod web" in await asyncio.to_thread(process.stderr.readline)


async def test_the_official_client_execs_and_forwards(wire, node):
    from kubernetes import client, config, stream

    def use():
        with config.new_client_from_config(str(wire.kubeconfig)) as connection:
            core, target = client.CoreV1Api(connection), ("web", "default")
            options = {"command": ["3"], "stdout": True, "_preload_content": False}
            session = stream.stream(core.connect_get_namespaced_pod_exec, *target, **options)
            session.run_forever(timeout=30)
            forward = stream.portforward(core.connect_get_namespaced_pod_portforward, *target, ports="80")
            with closing(forward.socket(80)), forward.socket(80).makefile("rb") as answer:
                forward.socket(80).sendall(b"GET / HTTP/1.1\r\nHost: web\r\n\r\n")
                page = answer.read()
            seen = session.read_stdout(), session.returncode, page, core.read_namespaced_pod_log(*target)
        # The client leaves the socket of a WebSocket open once the server has closed it.
        for thread in threading.enumerate():
            if thread.name.startswith("Kubernetes port forward"):
                thread.join()
        session.sock.shutdown()
        forward.websocket.shutdown()
        return seen

    async with backend(always(http_answer(b"page"))) as (node.ports[80], _):
        output, code, page, log = await asyncio.to_thread(use)
    assert (output, code, page) == (".", 3, http_answer(b"page"))
    assert "hello" in log


async def test_kr8s_execs_and_forwards(wire, node):
    import kr8s.asyncio

    api = await kr8s.asyncio.api(kubeconfig=str(wire.kubeconfig))
    web = await kr8s.asyncio.objects.Pod.get("web", api=api)
    result = await web.exec(["0"])
    assert (result.stdout, result.stderr, result.returncode) == (b".", b"the end", 0)
    async with backend(always(http_answer(b"page"))) as (node.ports[80], _), web.portforward(80, "auto") as port:
        assert await (await wire.session.get(f"http://127.0.0.1:{port}")).read() == b"page"


async def test_the_pod_proxy_passes_all_but_credentials(wire, node):
    async with backend(always(http_answer(b"moved", 302, "Location: /login"))) as (node.ports[8080], received):
        answer = await wire("PUT", f"{POD}/proxy/a%20b/?dryRun=mine", data=b"body", headers={"X-Own": "kept"})
    assert (answer.status, answer.text, answer.headers["Location"]) == (302, "moved", f"{POD}/proxy/login")
    (request,) = received
    assert (request.line, request.body) == ("PUT /a%20b/?dryRun=mine HTTP/1.1", b"body")
    assert (request.all("X-Own"), request.all("Authorization")) == (["kept"], [])
    assert (await wire.get(f"{POD}/proxy?a=b")).headers["Location"] == f"{POD}/proxy/?a=b"


async def test_the_pod_proxy_rewrites_the_links_of_a_page(wire, node):
    page = http_answer(b'<a href="/next">', 200, "Content-Type: text/html; charset=utf-8")
    async with backend(always(page)) as (node.ports[8080], _):
        assert (await wire.get(f"{POD}/proxy/")).text == f'<a href="{POD}/proxy/next">'


async def test_the_pod_proxy_speaks_https_and_tunnels_upgrades(wire, node):
    async def shout(request, reader, writer):
        writer.write(b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: shout\r\n\r\nready ")
        return (await reader.readline()).upper()

    upgrade = f"GET {PODS}/https:web:443/proxy/", "Connection: Upgrade", "Upgrade: shout"
    tls = server_context(wire.credentials.ca, ("elsewhere",))
    async with backend(shout, tls=tls) as (node.ports[443], _), wire.raw(*upgrade) as (reader, writer):
        assert b" 101 " in await reader.readuntil(b"\r\n\r\n")
        writer.write(b"quiet\n")
        assert await reader.read() == b"ready QUIET\n"


async def test_a_pod_that_hangs_up_breaks_the_stream_quietly(wire, node, caplog):
    """The chunk arrives, with neither a last chunk nor an error after it (kubernetes/kubernetes#82588)."""
    half = always(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nfirst\r\n")
    async with backend(half) as (node.ports[8080], _), wire.raw(f"GET {POD}/proxy/") as (reader, _):
        assert (await reader.read()).endswith(b"\r\n\r\n5\r\nfirst\r\n")
    assert not caplog.records


async def test_the_service_proxy_picks_a_ready_pod(wire, node):
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}}
    await wire.plane.create(service | {"spec": {"ports": [{"name": "http", "port": 80}]}})
    url = "/api/v1/namespaces/default/services/web:{}/proxy/"
    assert (await wire.get(url.format(80))).json["message"] == 'no endpoints available for service "web:80"'
    assert (await wire.get(url.format(81))).json["message"] == 'no service port 81 found for service "web"'
    await wire.plane.create(pod("unready"))
    endpoints = [
        {
            "addresses": ["10.244.0.2"],
            "conditions": {"ready": name == "web"},
            "targetRef": {"kind": "Pod", "name": name},
        }
        for name in ("unready", "web")
    ]
    metadata = {"name": "web", "labels": {"kubernetes.io/service-name": "web"}}
    header = {"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": metadata, "addressType": "IPv4"}
    await wire.plane.create(header | {"endpoints": endpoints, "ports": [{"name": "http", "port": 9000}]})
    async with backend(always(http_answer(b"page"))) as (node.ports[9000], _):
        assert [(await wire.get(url.format(port))).text for port in (80, "http") * 3] == ["page"] * 6


async def test_an_exec_message_may_have_32_mib(wire):
    message = bytes(32 << 20)
    async with wire.websocket(f"{POD}/exec?command=0&stdin=1&stdout=1", "v5.channel.k8s.io", max_msg_size=0) as socket:
        await socket.receive_bytes()
        await socket.send_bytes(message)
        assert len(await socket.receive_bytes()) == len(message)
