"""Which pending pods have a node set aside for them. This memory, not the pod's status, is what filters go by."""

from __future__ import annotations

from kubette.api.objects import EMPTY
from kubette.api.types import Pod
from kubette.scheduler.state.cache import Cache
from kubette.scheduler.state.pod_info import PodInfo


def nomination_of(pod: Pod) -> str:
    name: str = pod.get("status", EMPTY).get("nominatedNodeName", "")
    return name


class Nominations:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._node_of: dict[str, str] = {}
        self.by_node: dict[str, dict[str, PodInfo]] = {}

    def node_of(self, pod: PodInfo) -> str:
        return self._node_of.get(pod.uid, "")

    def ahead_of(self, priority: int, node_name: str, ignoring: str) -> list[PodInfo]:
        """The pods nominated to the node that a pod of this priority must leave room for, but for one uid."""
        nominated = self.by_node.get(node_name)
        if not nominated:
            return []
        return [other for other in nominated.values() if other.priority >= priority and other.uid != ignoring]

    def set(self, pod: PodInfo, node_name: str) -> bool:
        """An empty name ends the nomination. True if that freed room on some other node."""
        if before := self._node_of.pop(pod.uid, ""):
            del self.by_node[before][pod.uid]
            if not self.by_node[before]:
                del self.by_node[before]
            self._touch(before)
        if node_name:
            self._node_of[pod.uid] = node_name
            self.by_node.setdefault(node_name, {})[pod.uid] = pod
            self._touch(node_name)
        return before not in ("", node_name)

    def after_update(self, old: Pod | None, new: PodInfo) -> str:
        """The pod's status overrules memory only when it changes, since our own write may still be on its way."""
        written = nomination_of(new.obj)
        return written if old is None or written != nomination_of(old) else self.node_of(new)

    def _touch(self, node_name: str) -> None:
        if node := self._cache.nodes.get(node_name):
            self._cache.touch(node)
