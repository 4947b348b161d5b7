"""A `Server` on a `Plane`, with the means to talk to it, and small servers to stand behind it."""

import asyncio
import base64
import json
from contextlib import asynccontextmanager
from typing import NamedTuple

import aiohttp

from kubette.client.http import HttpClient
from kubette.client.kubeconfig import Connection
from kubette.client.tls import client_context
from kubette.cluster.wiring.kubeconfig import kubeconfig_text, write_kubeconfig
from kubette.cluster.wiring.services import ServiceMap
from kubette.server.auth.credentials import server_context
from kubette.server.server import Server
from tests.support.programs import kubectl_for

CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"
PODS = "/api/v1/namespaces/default/pods"
TABLE = "application/json;as=Table;v=v1;g=meta.k8s.io"


def config_map(name, **data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": "default"}, "data": data}


def pod(name, **spec):
    spec = {"containers": [{"name": "main", "image": "app"}], **spec}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "default"}, "spec": spec}


def encoded(text):
    return base64.b64encode(text.encode()).decode()


async def until(condition):
    """For what only the kernel can bring about, such as the news that a socket has closed."""
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.001)


class Answer(NamedTuple):
    status: int
    headers: object
    data: bytes

    @property
    def json(self):
        return json.loads(self.data)

    @property
    def text(self):
        return self.data.decode()


class Wire:
    def __init__(self, plane, server, services, session, folder):
        self.plane, self.server, self.services, self.session = plane, server, services, session
        self.credentials = plane.identity.credentials
        self.connection = Connection(server.url, self.credentials.ca_certificate, self.credentials.admin_token)
        self.tls = client_context(self.credentials.ca_certificate)
        self.kubeconfig = folder / "kubeconfig"
        login = {"token": self.credentials.admin_token}
        write_kubeconfig(self.kubeconfig, kubeconfig_text(server.url, self.credentials.ca_certificate, "admin", login))

    def _options(self, headers=(), token=None, **options):
        token = self.credentials.admin_token if token is None else token
        given = list(headers.items() if isinstance(headers, dict) else headers)
        return {
            "ssl": self.tls,
            "headers": [*given, ("Authorization", f"Bearer {token}")] if token else given,
            **options,
        }

    def open(self, method, path, **options):
        """The response, with its body unread. `token=""` sends none."""
        return self.session.request(method, self.server.url + path, allow_redirects=False, **self._options(**options))

    async def __call__(self, method, path, **options):
        async with self.open(method, path, **options) as response:
            return Answer(response.status, response.headers, await response.read())

    async def get(self, path, accept="application/json", **options):
        return await self("GET", path, **{"headers": {"Accept": accept}, **options})

    def websocket(self, path, *protocols, **options):
        return self.session.ws_connect(self.server.url + path, protocols=protocols, **self._options(**options))

    @asynccontextmanager
    async def raw(self, request_line, *headers):
        """A connection of its own on which the head of a request was sent. It is dropped on leaving."""
        reader, writer = await asyncio.open_connection("127.0.0.1", self.server.port, ssl=self.tls)
        token = f"Authorization: Bearer {self.credentials.admin_token}"
        writer.write("\r\n".join((f"{request_line} HTTP/1.1", "Host: test", token, *headers, "", "")).encode())
        try:
            yield reader, writer
        finally:
            writer.transport.abort()
            writer.close()  # or it would warn, since aborting TLS does not count as closing

    async def run_kubectl(self, *arguments, **options):
        return await asyncio.to_thread(kubectl_for(self.kubeconfig).run, *arguments, **options)

    async def kubectl(self, *arguments, **options):
        return await asyncio.to_thread(kubectl_for(self.kubeconfig), *arguments, **options)

    async def grant(self, user, **rule):
        header = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"generateName": "granted-"}}
        role = await self.plane.create({**header, "kind": "ClusterRole", "rules": [{"apiGroups": [""], **rule}]})
        reference = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role["metadata"]["name"]}
        subjects = [{"kind": "User", "name": user}]
        await self.plane.create({**header, "kind": "ClusterRoleBinding", "roleRef": reference, "subjects": subjects})


@asynccontextmanager
async def wired(plane, folder, streams=None):
    services = ServiceMap({})
    server = Server(plane.registry, plane.scope, plane.identity.credentials, resolver=services, streams=streams)
    await server.start()
    try:
        await plane.settle()
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            yield Wire(plane, server, services, session, folder)
    finally:
        await server.stop()


@asynccontextmanager
async def connected(connection, scope, **options):
    client = HttpClient(connection, scope, **options)
    try:
        yield client
    finally:
        await client.close()


class Received(NamedTuple):
    line: str
    headers: list
    body: bytes
    certificate: object

    def all(self, name):
        return [value for key, value in self.headers if key.lower() == name.lower()]


def http_answer(body, status=200, *headers):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    lines = (f"HTTP/1.1 {status} X", f"Content-Length: {len(data)}", "Connection: close", *headers, "", "")
    return "\r\n".join(lines).encode() + data


@asynccontextmanager
async def backend(answer, *, credentials=None, name="127.0.0.1", tls=None):
    """A server on loopback that speaks just enough HTTP to misbehave. Gives its address and what it received.

    `answer(request, reader, writer)` is awaited for each connection, which is closed afterwards.
    """
    received, handlers = [], []

    async def serve(reader, writer):
        handlers.append(asyncio.current_task())
        try:
            line, *fields = (await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")[:-2]
            head = Received(line, [field.split(": ", 1) for field in fields], b"", writer.get_extra_info("peercert"))
            received.append(head._replace(body=await reader.readexactly(int((*head.all("content-length"), 0)[0]))))
            if data := await answer(received[-1], reader, writer):
                writer.write(data)
            await writer.drain()
        except (OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            pass
        finally:
            writer.transport.abort()
            writer.close()  # or it would warn, since aborting TLS does not count as closing

    tls = tls or (credentials and server_context(credentials.ca, (name,)))
    listener = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls)
    try:
        yield f"127.0.0.1:{listener.sockets[0].getsockname()[1]}", received
    finally:
        listener.close()
        for handler in handlers:
            handler.cancel()
        await asyncio.gather(*handlers)


def always(data):
    async def answer(request, reader, writer):
        return data

    return answer


async def never(request, reader, writer):
    await reader.read()
