"""Making and removing a workload's pods."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from kubette.api.errors import ApiError
from kubette.api.objects import EMPTY, Obj, condition_of, name_of
from kubette.api.resources import PODS
from kubette.api.times import parse_time
from kubette.api.types import Pod
from kubette.controllers.workloads.base import Workload, is_namespace_closing
from kubette.controllers.workloads.dependents import Dependents, dependent_of
from kubette.tasks import Scope

V = TypeVar("V")
R = TypeVar("R")
BURST = 500  # pods made or removed in one sync


def phase_of(pod: Pod) -> str:
    return pod.get("status", {}).get("phase", "")


def ready_since(pod: Pod) -> float | None:
    """None if it is not ready, and infinity if it does not say since when."""
    condition = condition_of(pod, "Ready")
    if condition is None or condition.get("status") != "True":
        return None
    return parse_time(since) if (since := condition.get("lastTransitionTime")) else math.inf


def health_changed(old: Pod, new: Pod) -> bool:
    return phase_of(old) != phase_of(new) or ready_since(old) != ready_since(new)


class Availability:
    """Says which pods have been ready for minReadySeconds, and notes when the next of them will have been."""

    def __init__(self, owner: Obj, now: float) -> None:
        self._wait, self._now = owner["spec"].get("minReadySeconds", 0), now
        self.next_change: float | None = None

    def __call__(self, pod: Pod) -> bool:
        if (since := ready_since(pod)) is None:
            return False
        if not self._wait or since + self._wait <= self._now:
            return True
        if since + self._wait < (self.next_change or math.inf):
            self.next_change = since + self._wait
        return False


def pod_from(owner: Obj, template: Obj, *, labels: Obj = EMPTY, spec: Obj = EMPTY, **metadata: Any) -> dict[str, Any]:
    """A pod that shares the template's subtrees. Labels and spec fields are added to the template's."""
    given = template.get("metadata", EMPTY)
    inherited = {
        "generateName": f"{name_of(owner)[:252]}-",
        "labels": {**given.get("labels", EMPTY), **labels} if labels else given.get("labels"),
        "annotations": given.get("annotations"),
        "finalizers": given.get("finalizers"),
    }
    return dependent_of(
        owner, PODS, inherited | metadata, spec={**template["spec"], **spec} if spec else template["spec"]
    )


class Outcome(NamedTuple, Generic[R]):
    """The results of the calls that succeeded, and the first refusal."""

    done: list[R]
    error: ApiError | None = None


async def in_batches(
    scope: Scope, items: Sequence[V], act: Callable[[V], Awaitable[R]], *, first: int = 1
) -> Outcome[R]:
    """Batches double in size and stop at a refusal, so that a spent quota costs one request and not hundreds."""
    done: list[R] = []
    start, size, refusal = 0, first, None
    while start < len(items) and refusal is None:
        for result in await scope.gather(map(act, items[start : start + size]), scope.name):
            if isinstance(result, ApiError):
                refusal = refusal or result
            elif isinstance(result, Exception):
                raise result
            else:
                done.append(result)
        start, size = start + size, 2 * size
    return Outcome(done, None if refusal and is_namespace_closing(refusal) else refusal)


class Pods(Dependents[Pod]):
    def __init__(self, workload: Workload[Any], matters: Callable[[Pod, Pod], bool] | None = health_changed) -> None:
        super().__init__(workload, PODS, matters=matters)
        self._events, self._scope = workload.events, workload.scope

    async def create_all(self, owner: Obj, pods: Sequence[Obj]) -> Outcome[Pod]:
        async def create(pod: Obj) -> Pod:
            try:
                created = await self.create(owner, pod)
            except ApiError as error:
                if not is_namespace_closing(error):
                    self._events.warning(owner, "FailedCreate", f"Error creating: {error}")
                raise
            self._events.normal(owner, "SuccessfulCreate", f"Created pod: {name_of(created)}")
            return created

        return await in_batches(self._scope, pods, create)

    async def delete_all(self, owner: Obj, pods: Sequence[Pod]) -> Outcome[Pod]:
        async def delete(pod: Pod) -> Pod:
            try:
                if await self.delete(owner, pod):
                    self._events.normal(owner, "SuccessfulDelete", f"Deleted pod: {name_of(pod)}")
            except ApiError as error:
                self._events.warning(owner, "FailedDelete", f"Error deleting: {error}")
                raise
            return pod

        return await in_batches(self._scope, pods, delete, first=BURST)
