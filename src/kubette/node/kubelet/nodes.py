"""The Node objects of an agent: completes their status, mirrors extended resources, and fails and recovers them."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from kubette.api.client import Client
from kubette.api.errors import NotFound
from kubette.api.objects import EMPTY, Obj, annotations_of, condition_of, dig, name_of, revision_of, with_condition
from kubette.api.pods import is_extended_resource
from kubette.api.resources import NODES
from kubette.api.streams import AGENT_ANNOTATION
from kubette.api.times import timestamp
from kubette.api.types import Node
from kubette.client.informer import Informer
from kubette.client.workqueue import WorkQueue
from kubette.node.kubelet import node_templates
from kubette.node.settings import NodeSettings
from kubette.tasks import Scope

FAILED_ANNOTATION = "kubette.dev/failed"
# The message also tells a later agent that the node is to be revived once the annotation has gone.
_FAILED_MESSAGE = f"Kubelet stopped posting node status, because of the annotation {FAILED_ANNOTATION}."
_KUBELET_MANAGER = re.compile(r".*kubelet(\.exe)?|k3s|kubelite")  # a field manager is named after its program
_UNKNOWN = {"status": "Unknown", "reason": "NodeStatusUnknown", "message": _FAILED_MESSAGE}


class Nodes:
    def __init__(self, client: Client, scope: Scope, settings: NodeSettings) -> None:
        self._client, self._scope, self._settings = client, scope, settings
        self.on_up: Callable[[str, bool], None] = lambda name, recovered: None
        self._nodes: dict[str, Node] = {}  # the newest version seen, by watch, read or write
        self._served: dict[str, None] = {}
        self._resized: dict[str, dict[str, None]] = {}  # resources whose allocatable must follow their capacity
        self._queue: WorkQueue[str] = WorkQueue(scope, "node status", self._sync)
        fields = f"metadata.name={settings.node_name}" if settings.node_name else ""
        self._informer: Informer[Node] = Informer(client, scope, NODES, fields=fields)
        self._informer.subscribe(self._changed)

    async def start(self) -> None:
        await self._informer.synced()
        self._queue.start()

    def get(self, name: str) -> Node | None:
        """None also for a node that another agent or a real kubelet serves."""
        return self._nodes[name] if name in self._served else None

    def names(self) -> list[str]:
        return list(self._served)

    def is_alive(self, name: str) -> bool:
        return (node := self.get(name)) is not None and not _is_failed(node)

    def is_up(self, name: str) -> bool:
        """Whether the agent acts for its pods."""
        return self.is_alive(name) and _readiness(self._nodes[name]) == "True"

    async def refreshed(self, name: str) -> Node | None:
        if node := await self._client.find(NODES, "", name):
            self._learn(node)
        return self.get(name)

    def _changed(self, old: Node | None, new: Node | None) -> None:
        if new:
            self._learn(new)
        elif old and revision_of(self._nodes.get(name := name_of(old), old)) <= revision_of(old):
            self._nodes.pop(name, None)
            self._served.pop(name, None)
            self._resized.pop(name, None)

    def _learn(self, node: Node) -> None:
        name = name_of(node)
        if (old := self._nodes.get(name)) and revision_of(old) >= revision_of(node):
            return
        was_up, self._nodes[name] = self.is_up(name), node
        if old and (resized := _resized(old.get("status", EMPTY), node.get("status", EMPTY))):
            self._resized.setdefault(name, {}).update(dict.fromkeys(resized))
        registration = self._settings.registration
        if annotations_of(node).get(AGENT_ANNOTATION) == registration and (registration or not _has_own_kubelet(node)):
            self._served[name] = None
            self._queue.add(name)
        else:
            self._served.pop(name, None)
        if not was_up and self.is_up(name):
            self.on_up(name, old is not None and _readiness(old) is not None)

    async def _sync(self, name: str) -> None:
        if (node := self.get(name)) is None:
            return
        status = self._failed_status(node) if _is_failed(node) else self._live_status(node)
        if status == node.get("status"):
            self._resized.pop(name, None)
            return
        try:
            # Against the version that was read, so that nobody's change in between is lost.
            self._learn(await self._client.update(NODES, {**node, "status": status}, subresource="status"))
        except NotFound:
            return

    def _failed_status(self, node: Node) -> Obj:
        conditions = dig(node, "status", "conditions")
        for kind, *_ in node_templates.HEALTHY_CONDITIONS:
            known = condition_of(node, kind) or EMPTY
            if not known.items() >= _UNKNOWN.items():
                unknown = {"lastHeartbeatTime": None, **known, "type": kind, **_UNKNOWN}
                conditions = with_condition(conditions, unknown, timestamp(self._scope.now()))
        return {**node.get("status", EMPTY), "conditions": conditions}

    def _live_status(self, node: Node) -> Obj:
        name, readiness = name_of(node), _readiness(node)
        status: dict[str, Any] = dict(node.get("status", EMPTY))
        capacity, allocatable = status.get("capacity", EMPTY), dict(status.get("allocatable", EMPTY))
        if readiness is None or not capacity:
            capacity = status["capacity"] = node_templates.DEFAULT_CAPACITY | allocatable | capacity
            status["addresses"] = status.get("addresses") or node_templates.addresses_of(name)
            known_info = {key: value for key, value in status.get("nodeInfo", EMPTY).items() if value}
            status["nodeInfo"] = node_templates.system_info(name, self._settings.runtime.name) | known_info
        for resource in self._resized.get(name, ()):
            allocatable.pop(resource, None)
        status["allocatable"] = capacity | allocatable
        # Without heartbeats nothing marks a node by mistake, so one that is not Ready was meant to be so.
        was_failed = (condition_of(node, "Ready") or EMPTY).get("message") == _FAILED_MESSAGE
        if readiness is None or (readiness == "Unknown" and (was_failed or self._settings.heartbeats)):
            now = self._scope.now()
            for healthy in node_templates.healthy_conditions(now):
                if (condition_of(node, healthy["type"]) or _UNKNOWN)["status"] == "Unknown":
                    status["conditions"] = with_condition(status.get("conditions"), healthy, timestamp(now))
        return status


def _has_own_kubelet(node: Node) -> bool:
    """Whether a kubelet created the Node, or took it over and announced its port. This agent does neither.

    The Node's content cannot tell, since a copy of a real one that a user applies is to be simulated.
    """
    return any(
        _KUBELET_MANAGER.fullmatch(entry.get("manager", ""))
        and (not entry.get("subresource") or dig(entry, "fieldsV1", "f:status", "f:daemonEndpoints"))
        for entry in node["metadata"].get("managedFields", ())
    )


def _is_failed(node: Node) -> bool:
    return annotations_of(node).get(FAILED_ANNOTATION) == "true"


def _readiness(node: Node) -> str | None:
    return (condition_of(node, "Ready") or EMPTY).get("status")


def _resized(old: Obj, new: Obj) -> list[str]:
    """Resources whose capacity alone was changed. What a node holds back of a built-in one is left as it is."""
    before, after = old.get("capacity", EMPTY), new.get("capacity", EMPTY)
    return [
        resource
        for resource in (before if before != after else ())
        if before[resource] != after.get(resource)
        and (allocatable := dig(old, "allocatable", resource)) == dig(new, "allocatable", resource)
        and (is_extended_resource(resource) or allocatable == before[resource])
    ]
