"""The scheduler's picture of the cluster: nodes with their pods, including pods whose binding is still on its way.

A scheduling cycle never awaits, so this picture is its snapshot: nothing can change it between Filter and PostFilter.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable

from kubette.api.objects import name_of
from kubette.api.types import Node
from kubette.scheduler.state.node_info import NodeInfo
from kubette.scheduler.state.pod_info import PodInfo

CHANGE_LOG_LENGTH = 4096


class ChangeLog:
    """The rows that changed lately, so that a cached vector can catch up instead of being rebuilt."""

    __slots__ = ("_rows", "position")

    def __init__(self) -> None:
        self._rows: list[int] = []
        self.position = 0

    def note(self, row: int) -> None:
        self._rows.append(row)
        self.position += 1
        if len(self._rows) > 2 * CHANGE_LOG_LENGTH:
            del self._rows[:CHANGE_LOG_LENGTH]

    def since(self, position: int, limit: int) -> list[int] | None:
        """None if there are more than `limit`, or they are forgotten."""
        behind = self.position - position
        return self._rows[-behind:] if behind <= limit and behind <= len(self._rows) else None


class Cache:
    def __init__(self) -> None:
        self.nodes: dict[str, NodeInfo] = {}  # also those that do not exist, while pods name them
        self.rows: list[NodeInfo] = []  # a node keeps its row; spare rows hold a nameless node that does not exist
        self.node_count = 0
        self.placed: dict[str, NodeInfo] = {}  # by pod uid
        self.assumed: set[str] = set()
        self.images: dict[str, tuple[int, int]] = {}  # size, and how many nodes have it
        self.cordoned = self.hard_taints = self.soft_taints = 0  # with none, there is nothing for a plugin to do
        self.node_changes = ChangeLog()
        self.all_changes = ChangeLog()  # of nodes and of their pods
        self.on_pod: Callable[[PodInfo, int, int], None] | None = None  # with its row, and 1 or -1
        self._spare: list[int] = []
        self._versions = itertools.count(1)

    def existing(self, name: str) -> NodeInfo | None:
        node = self.nodes.get(name)
        return node if node is not None and node.exists else None

    def existing_nodes(self) -> list[NodeInfo]:
        return [node for node in self.rows if node.exists]

    def pod(self, uid: str) -> PodInfo | None:
        node = self.placed.get(uid)
        return None if node is None else node.by_uid[uid]

    def set_node(self, obj: Node) -> bool:
        """Whether anything changed that a built-in plugin reads."""
        return self._describe(self._node(name_of(obj)), obj)

    def remove_node(self, name: str) -> None:
        if node := self.nodes.get(name):
            self._describe(node, None)
            self._release_if_unused(node)

    def place(self, pod: PodInfo, node_name: str, *, assumed: bool = False) -> None:
        """Add the pod, or replace the version that is there."""
        uid, node = pod.uid, self.placed.get(pod.uid)
        if (
            node
            and node.name == node_name
            and pod.looks_the_same_as(node.by_uid[uid])
            and node.ports.issuperset(pod.ports)
        ):
            node.by_uid[uid] = pod
            node.version = next(self._versions)
        else:
            if node is not None:
                self.remove(uid)
            node = self.placed[uid] = self._node(node_name)
            node.add(pod)
            self._moved(pod, node, 1)
        if assumed:
            self.assumed.add(uid)
        else:
            self.assumed.discard(uid)

    def remove(self, uid: str) -> PodInfo | None:
        if (node := self.placed.pop(uid, None)) is None:
            return None
        self.assumed.discard(uid)
        node.remove(pod := node.by_uid[uid])
        self._moved(pod, node, -1)
        self._release_if_unused(node)
        return pod

    def touch(self, node: NodeInfo) -> None:
        """Outdate whatever was worked out for the node."""
        node.version = next(self._versions)
        self.all_changes.note(node.row)

    def _moved(self, pod: PodInfo, node: NodeInfo, sign: int) -> None:
        self.touch(node)
        if self.on_pod:
            self.on_pod(pod, node.row, sign)

    def _describe(self, node: NodeInfo, obj: Node | None) -> bool:
        before = node.copy()
        node.describe(obj)
        if node.traits == before.traits:
            return False
        self._count(before, -1)
        self._count(node, 1)
        self.node_changes.note(node.row)
        self.touch(node)
        return True

    def _count(self, node: NodeInfo, sign: int) -> None:
        soft = sum(effect == "PreferNoSchedule" for _, _, effect in node.taints)
        self.node_count += sign * node.exists
        self.cordoned += sign * node.unschedulable
        self.soft_taints += sign * soft
        self.hard_taints += sign * (len(node.taints) - soft)
        for image, size in node.images.items():
            first_size, count = self.images.pop(image, (size, 0))
            if count + sign:
                self.images[image] = first_size, count + sign

    def _node(self, name: str) -> NodeInfo:
        if (node := self.nodes.get(name)) is None:
            if not self._spare:
                added = range(len(self.rows), len(self.rows) * 9 // 8 + 8)
                self.rows += [NodeInfo("", row) for row in added]
                self._spare = list(reversed(added))
            node = self.nodes[name] = self.rows[self._spare.pop()]
            node.name = name
        return node

    def _release_if_unused(self, node: NodeInfo) -> None:
        if not node.exists and not node.by_uid:
            del self.nodes[node.name]
            node.name = ""
            self._spare.append(node.row)
