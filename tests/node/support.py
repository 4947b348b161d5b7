"""An agent on the test plane, and short ways to make and read pods."""

import asyncio
import contextlib
import socket
import sys
from types import SimpleNamespace

from aiohttp import web
from aiohttp.test_utils import TestServer

from kubette.api.pods import is_finished
from kubette.api.resources import EVENTS, NODES
from kubette.api.streams import LogOptions, StreamOptions
from kubette.node.agent import start_agent
from kubette.node.kubelet.node_templates import simulated_node
from kubette.node.kubelet.runtime import statuses_of
from kubette.node.runtimes import runtime_settings
from kubette.node.settings import NodeSettings


def container(name="main", **fields):
    return {"name": name, "image": "app:1", **fields}


def pod(name="p", *containers, annotations=None, labels=None, **spec):
    metadata = {"name": name, "namespace": "default", "annotations": annotations or {}, "labels": labels or {}}
    spec = {
        "nodeName": "n",
        "automountServiceAccountToken": False,
        "containers": list(containers or [container()]),
        **spec,
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def shell(script, name="main", **fields):
    """`$$` is how a spec writes the shell's own dollar sign."""
    return container(name, command=["sh", "-c", script.replace("$", "$$")], **fields)


def once(script, name="p", **fields):
    """A pod that runs the script once. Fields that begin with "pod_" are the pod's."""
    of_pod = {key.removeprefix("pod_"): fields.pop(key) for key in list(fields) if key.startswith("pod_")}
    return pod(name, shell(script, **fields), restartPolicy="Never", **of_pod)


SERVER = """
import http.server, os, signal
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/break":
            self.server.broken = True
        self.send_response(500 if self.path == "/healthz" and hasattr(self.server, "broken") else 200)
        self.end_headers()
        self.wfile.write(os.environ["HOSTNAME"].encode())
http.server.socket.getfqdn = str
server = http.server.HTTPServer((os.environ["POD_IP"], 8080), Handler)
print("listening", flush=True)
server.serve_forever()
"""


def web_server(**fields):
    """Answers with its pod's name, on port 8080 of its pod's own loopback address."""
    env = [{"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}]
    ports = [{"name": "http", "containerPort": 8080}]
    return container(command=[sys.executable, "-S", "-c", SERVER], env=env, ports=ports, **fields)


@contextlib.asynccontextmanager
async def collector(path, *replies):
    """An OTLP/HTTP endpoint's URL, and the requests that it was sent. After the given replies it accepts all."""
    requests = []

    async def collect(request):
        requests.append(
            SimpleNamespace(body=await request.json(), size=request.content_length, headers=request.headers)
        )
        return replies[len(requests) - 1] if len(requests) <= len(replies) else web.json_response({})

    app = web.Application()
    app.router.add_post(path, collect)
    async with TestServer(app, host="127.0.0.1") as server:
        yield f"http://127.0.0.1:{server.port}", requests


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


async def fetch(connection, path="/"):
    reader, writer = connection
    with contextlib.closing(writer):
        writer.write(f"GET {path} HTTP/1.0\r\n\r\n".encode())
        return (await reader.read()).decode().partition("\r\n\r\n")[2]


def core(kind, name, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields}


def state(obj, name="main"):
    """Such as "running", "CrashLoopBackOff" or "Completed"."""
    ((kind, details),) = statuses_of(obj)[name]["state"].items()
    return details.get("reason", kind)


def status(obj, name="main"):
    return statuses_of(obj)[name]


class Rig:
    def __init__(self, plane):
        self.plane, self.settle, self.advance = plane, plane.settle, plane.advance
        self._scope = None

    async def start(self, runtime="simulated", **settings):
        own = {key: settings.pop(key) for key in list(settings) if key not in NodeSettings.__dataclass_fields__}
        settings["runtime"] = runtime_settings(runtime, **own)
        await self.stop()
        if not await self.plane.client.find(NODES, "", "n"):
            await self.plane.client.create(NODES, simulated_node("n", now=self.plane.scope.now(), cpu=4))
        self._scope = self.plane.scope.child("node")
        self.agent = start_agent(self.plane.client, self._scope, NodeSettings(**settings))
        self.script, self.streams = self.agent.script, self.agent.streams
        await self.settle()
        return self

    async def stop(self):
        if self._scope:
            await self._scope.stop()

    async def run(self, obj):
        await self.plane.create(obj)
        return await self.after(0, obj)

    async def after(self, seconds, obj):
        await self.advance(seconds)
        return await self.plane.current(obj)

    async def fail(self, name, value="true"):
        """Fails the node, or with None recovers it."""
        await self.plane.client.patch(NODES, "", name, {"metadata": {"annotations": {"kubette.dev/failed": value}}})
        await self.settle()

    async def until(self, obj, condition):
        """For real processes, which take real time."""
        watch = await self.plane.client.watch(self.plane.resource_of(obj), "default")
        try:
            async with asyncio.timeout(30):
                while not condition(current := await self.plane.current(obj)):
                    await watch.next_events()
        except TimeoutError:
            raise AssertionError(f"{current and current['status']}\n{await self.events()}") from None
        finally:
            watch.close()
        return current

    async def finish(self, obj):
        return await self.until(await self.run(obj), is_finished)

    async def printed(self, obj, text, name="main"):
        """Follows the log until it holds the text."""
        seen = b""
        chunks = await self.streams.logs(await self.plane.current(obj), name, LogOptions(follow=True))
        async with contextlib.aclosing(chunks), asyncio.timeout(30):
            async for chunk in chunks:
                if text.encode() in (seen := seen + chunk):
                    return seen.decode()
        raise AssertionError(seen)

    async def exec(self, obj, *command, **options):
        return await self.streams.exec(await self.plane.current(obj), "main", command, StreamOptions(**options))

    async def events(self, *reasons):
        found = await self.plane.client.list(EVENTS)
        return [(each["reason"], each["message"]) for each in found if not reasons or each["reason"] in reasons]

    async def logs(self, obj, name="main", **options):
        chunks = await self.streams.logs(await self.plane.current(obj), name, LogOptions(**options))
        async with contextlib.aclosing(chunks):
            return b"".join([chunk async for chunk in chunks]).decode()

    def status_writes(self, plural="pods"):
        writes = (each for each in self.plane.requests if each.user_agent == "kubelet" and each.verb == "update")
        return [each for each in writes if each.plural == plural]


async def output_of(session):
    """Stdout, stderr and the exit code."""
    output = {1: b"", 2: b""}
    try:
        while chunk := await session.read():
            output[chunk[0]] += chunk[1]
        return output[1].decode(), output[2].decode(), await session.wait()
    finally:
        await session.close()
