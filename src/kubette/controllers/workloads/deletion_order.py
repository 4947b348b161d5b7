"""Which pods of a ReplicaSet or Job go first when there are too many."""

from __future__ import annotations

import heapq
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from kubette.api.objects import EMPTY, annotations_of, name_of, uid_of
from kubette.api.pods import is_ready, is_sidecar, node_name_of
from kubette.api.times import parse_time
from kubette.api.types import Pod
from kubette.controllers.workloads.pods import phase_of, ready_since

DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
_PHASE_ORDER = {"Unknown": 1, "Running": 2}


class _Rank(NamedTuple):
    """A ReplicaSet puts how crowded the pod's node is between the two parts."""

    health: tuple[Any, ...]
    age: tuple[Any, ...]  # it ends with the UID, so no two are equal
    pod: Pod


def deletion_order(pods: Iterable[Pod], now: float) -> list[Pod]:
    """Those that matter least come first."""
    return [rank.pod for rank in sorted(_rank(pod, now) for pod in pods)]


class DeletionOrder:
    """The same order for pods that come and go. Only the pods of a node that changed are ranked again."""

    def __init__(self) -> None:
        self._nodes: dict[str, str] = {}  # by pod
        self._pods: dict[str, dict[str, Pod]] = {}  # by node
        self._ranked: dict[str, tuple[float, list[_Rank]]] = {}  # by node, with the time until which they hold

    def put(self, name: str, pod: Pod | None) -> None:
        if (node := self._nodes.pop(name, None)) is not None:
            self._ranked.pop(node, None)
            del self._pods[node][name]
            if not self._pods[node]:
                del self._pods[node]
        if pod:
            node = self._nodes[name_of(pod)] = node_name_of(pod)
            self._ranked.pop(node, None)
            self._pods.setdefault(node, {})[name] = pod

    def first(self, count: int, now: float, related_pods_on: Callable[[str], int]) -> list[Pod]:
        """Among pods of equal health, those on a node with more related pods come first."""

        def on(node: str) -> Iterator[tuple[Any, ...]]:
            crowding = -related_pods_on(node)
            return ((rank.health, crowding, rank.age, rank.pod) for rank in self._ranked_on(node, now))

        return [entry[-1] for entry in itertools.islice(heapq.merge(*map(on, self._pods)), count)]

    def _ranked_on(self, node: str, now: float) -> list[_Rank]:
        if node not in self._ranked or self._ranked[node][0] < now:
            pods = self._pods[node].values()
            until = min(_next_age_class(since, now) for pod in pods for since in (ready_since(pod), _created(pod)))
            self._ranked[node] = until, sorted(_rank(pod, now) for pod in pods)
        return self._ranked[node][1]


def _rank(pod: Pod, now: float) -> _Rank:
    health = bool(node_name_of(pod)), _PHASE_ORDER.get(phase_of(pod), 0), is_ready(pod), _deletion_cost(pod)
    restarts = (-count for count in _most_restarts(pod))
    return _Rank(
        health, (_age_class(ready_since(pod), now), *restarts, _age_class(_created(pod), now), uid_of(pod)), pod
    )


def _created(pod: Pod) -> float:
    return parse_time(pod["metadata"]["creationTimestamp"])


def _age_class(since: float | None, now: float) -> int:
    """By powers of two nanoseconds, so that pods of about one age go in no fixed order."""
    return int(math.log2((now - since) * 1e9)) if since is not None and since < now else -1


def _next_age_class(since: float | None, now: float) -> float:
    return math.inf if since is None else since + math.ldexp(1e-9, _age_class(since, now) + 1)


def _deletion_cost(pod: Pod) -> int:
    text = annotations_of(pod).get(DELETION_COST, "")
    return int(text) if re.fullmatch(r"-?[0-9]{1,10}", text) else 0


def _most_restarts(pod: Pod) -> tuple[int, int]:
    """Of any container, and of any sidecar."""
    status = pod.get("status", EMPTY)
    sidecars = {container["name"] for container in pod["spec"].get("initContainers", ()) if is_sidecar(container)}
    of_sidecars = (entry for entry in status.get("initContainerStatuses", ()) if entry["name"] in sidecars)
    return (
        max((entry.get("restartCount", 0) for entry in status.get("containerStatuses", ())), default=0),
        max((entry.get("restartCount", 0) for entry in of_sidecars), default=0),
    )
