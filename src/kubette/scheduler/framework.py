"""The plugin interface: kube-scheduler's extension points as the methods of one class."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Protocol

from kubette.api.objects import Obj
from kubette.scheduler.state.node_info import NodeInfo
from kubette.scheduler.state.pod_info import PodInfo

Code = Literal["Success", "Skip", "Wait", "Unschedulable", "UnschedulableAndUnresolvable", "Pending", "Error"]
Action = Literal["add", "update", "delete"]


@dataclass(frozen=True, slots=True)
class Status:
    """A plugin's answer. Returning None is plain success."""

    code: Code = "Success"
    reasons: tuple[str, ...] = ()
    nodes: frozenset[str] | None = None
    nomination: str | None = None
    seconds: float = 0.0

    @classmethod
    def unschedulable(cls, *reasons: str) -> Status:
        """No, though evicting other pods might change that."""
        return cls("Unschedulable", reasons)

    @classmethod
    def unresolvable(cls, *reasons: str) -> Status:
        """No, whatever is evicted."""
        return cls("UnschedulableAndUnresolvable", reasons)

    @classmethod
    def pending(cls, *reasons: str) -> Status:
        """Not yet: once a hint wakes the pod, it is retried with no backoff."""
        return cls("Pending", reasons)

    @classmethod
    def error(cls, message: str) -> Status:
        """Fail the attempt, as raising does."""
        return cls("Error", (message,))

    @classmethod
    def skip(cls) -> Status:
        """From `pre_filter`, `pre_score` or `bind`: this plugin has nothing to do for this pod."""
        return cls("Skip")

    @classmethod
    def wait(cls, seconds: float) -> Status:
        """From `permit`: hold the pod on its node until `Handle.allow`, for at most this long."""
        return cls("Wait", seconds=seconds)

    @classmethod
    def only(cls, node_names: Iterable[str]) -> Status:
        """From `pre_filter`: consider no other nodes."""
        return cls(nodes=frozenset(node_names))

    def nominating(self, node_name: str) -> Status:
        """From `post_filter`: also set the pod's nomination, or clear it with ""."""
        return replace(self, nomination=node_name)

    @property
    def message(self) -> str:
        return ", ".join(self.reasons)


class CycleState(dict[Any, Any]):
    """Notes that last for one attempt. A simulation gets its own, with `copy()` called on each value that has it."""

    __slots__ = ()


class Hint(NamedTuple):
    """A change that may help a pod that this plugin refused. `helps(pod, old, new)` narrows it down."""

    resource: str
    actions: Sequence[Action] = ("add", "update", "delete")
    helps: Callable[[PodInfo, Any, Any], bool] | None = None


class Handle(Protocol):
    """A plugin's view of the scheduler. Resources go by their plural, or plural.group. Never mutate an object."""

    @property
    def scheduler_name(self) -> str: ...

    def now(self) -> float:
        """The cluster's time, in seconds since the epoch."""

    def nodes(self) -> builtins.list[NodeInfo]: ...

    def get(self, resource: str, namespace: str, name: str) -> Obj | None:
        """A cached pod, node, or object of a resource in the plugin's `reads`."""

    def list(self, resource: str, namespace: str | None = None) -> builtins.list[Obj]: ...

    def fits(self, state: CycleState, pod: PodInfo, node: NodeInfo, without: Iterable[PodInfo] = ()) -> bool:
        """For `post_filter`: whether every filter would pass the node if these pods left it."""

    def waiting_pods(self) -> builtins.list[PodInfo]:
        """The pods held at Permit."""

    def allow(self, pod: PodInfo) -> None:
        """End this plugin's hold on a waiting pod."""

    def reject(self, pod: PodInfo, message: str) -> None:
        """Fail a waiting pod's attempt."""

    def activate(self, pod: PodInfo) -> None:
        """Try a pending pod again now."""

    async def bind(self, pod: PodInfo, node_name: str) -> None: ...

    async def patch(self, resource: str, namespace: str, name: str, patch: Obj) -> Obj:
        """Send a JSON merge patch."""

    def log(self, level: int, message: str, /, **values: object) -> None:
        """Write a structured record if the verbosity is at least `level`. Pods and nodes become references."""


class Plugin:
    """The base class of a scheduler plugin. Only `pre_bind`, `bind` and `post_bind` are async."""

    reads: Sequence[str] = ()  # resources to cache for `Handle.get` and `Handle.list`, besides pods and nodes

    def __init__(self, args: Mapping[str, Any], handle: Handle) -> None:
        self.args, self.handle = args, handle

    def hints(self) -> Iterable[Hint]:
        """When to retry a pod that this plugin refused. By default, on any change to what the plugin can read."""
        return [Hint(resource) for resource in ("pods", "nodes", *self.reads)]

    def pre_enqueue(self, pod: PodInfo) -> Status | None:
        """Refuse to keep the pod out of the queue."""
        return None

    def queue_sort(self, pod: PodInfo) -> Any:
        """A sort key: the smallest is tried first, and equals in order of arrival."""
        return 0

    def pre_filter(self, state: CycleState, pod: PodInfo) -> Status | None:
        return None

    def add_pod(self, state: CycleState, pod: PodInfo, other: PodInfo, node: NodeInfo) -> None:
        """In a simulation, bring what `pre_filter` noted up to date with `other` arriving on the node."""

    def remove_pod(self, state: CycleState, pod: PodInfo, other: PodInfo, node: NodeInfo) -> None:
        """The reverse of `add_pod`."""

    def filter(self, state: CycleState, pod: PodInfo, node: NodeInfo) -> Status | None:
        return None

    def post_filter(self, state: CycleState, pod: PodInfo, rejections: Mapping[str, Status]) -> Status | None:
        """Runs when no node fits, with each node's status by name. Unschedulable passes on to the next plugin."""
        return Status.unschedulable()

    def pre_score(self, state: CycleState, pod: PodInfo, nodes: Sequence[NodeInfo]) -> Status | None:
        return None

    def score(self, state: CycleState, pod: PodInfo, node: NodeInfo) -> int:
        return 0

    def normalize_score(self, state: CycleState, pod: PodInfo, scores: list[int]) -> list[int]:
        """Map the scores, which are in the order of `pre_score`'s nodes, to 0-100."""
        return scores

    def reserve(self, state: CycleState, pod: PodInfo, node_name: str) -> Status | None:
        return None

    def unreserve(self, state: CycleState, pod: PodInfo, node_name: str) -> None:
        """Runs if the attempt fails at Reserve or later, even if this plugin's `reserve` was not reached."""

    def permit(self, state: CycleState, pod: PodInfo, node_name: str) -> Status | None:
        return None

    async def pre_bind(self, state: CycleState, pod: PodInfo, node_name: str) -> Status | None:
        return None

    async def bind(self, state: CycleState, pod: PodInfo, node_name: str) -> Status | None:
        return Status.skip()

    async def post_bind(self, state: CycleState, pod: PodInfo, node_name: str) -> None:
        return None


def overrides(plugin: type[Plugin], *methods: str) -> bool:
    return any(getattr(plugin, method) is not getattr(Plugin, method) for method in methods)
