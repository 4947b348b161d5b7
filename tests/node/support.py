"""An agent on the test plane, and short ways to make and read pods."""

import contextlib

from kubette.api.resources import EVENTS, NODES
from kubette.api.streams import LogOptions
from kubette.node.agent import start_agent
from kubette.node.cri import statuses_of
from kubette.node.settings import NodeSettings
from kubette.node.templates import simulated_node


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

    async def start(self, **settings):
        await self.stop()
        if not await self.plane.client.find(NODES, "", "n"):
            await self.plane.client.create(NODES, simulated_node("n", now=self.plane.runtime.now(), cpu=4))
        self._scope = self.plane.runtime.child("node")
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
