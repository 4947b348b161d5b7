"""What a workload controller remembers of an owner's pods from one sync to the next.

A rollout that goes one pod at a time has a few syncs for every pod. If each looked at all the pods, the rollout would
take quadratic time. So a controller keeps its counts in an `OwnedPods`, and a sync looks again only at the pods that
changed, and at those that wait for minReadySeconds. The counts start afresh whenever what they rest on changes.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from bisect import bisect_left, insort
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar

from kubette.api.objects import Key, Obj, controller_of, dig, key_of, name_of, namespace_of, uid_of
from kubette.api.pods import is_ready
from kubette.api.types import Pod
from kubette.controllers.workloads.base import Workload
from kubette.controllers.workloads.pods import Availability, Pods
from kubette.controllers.workloads.replacement_backoff import ReplacementBackoff

M = TypeVar("M", str, int)


class Groups(Generic[M]):
    """Pod names, node names or ordinals, each in any number of named groups. A group is kept sorted."""

    def __init__(self) -> None:
        self._groups_of: dict[M, Sequence[Hashable]] = {}
        self._members: dict[Hashable, list[M]] = {}

    def __getitem__(self, group: Hashable) -> Sequence[M]:
        """Do not hold it across a `put`."""
        return self._members.get(group, ())

    def put(self, member: M, groups: Sequence[Hashable]) -> None:
        before = self._groups_of.pop(member, ())
        if groups:
            self._groups_of[member] = groups
        for group in before:
            if group not in groups:
                members = self._members[group]
                del members[bisect_left(members, member)]
        for group in groups:
            if group not in before:
                insort(self._members.setdefault(group, []), member)


class OwnedPods(ABC):
    availability: Availability  # as of the present sync

    def __init__(self) -> None:
        self.stale: dict[str, None] = {}  # the pods that the next sync must read from the cache
        self.examined = 0  # how many pods the present sync read

    @abstractmethod
    def put(self, name: str, pod: Pod | None) -> None:
        """Count this state of the pod in place of its last. None means that the owner no longer has it."""

    def wrote(self, name: str, pod: Pod | None) -> None:
        """Count the result of a write until the next sync, which will find it in the cache."""
        self.put(name, pod)
        self.stale[name] = None

    def is_available(self, pod: Pod) -> bool:
        if not (available := self.availability(pod)) and is_ready(pod):
            self.stale[name_of(pod)] = None  # time alone will change the answer
        return available


V = TypeVar("V", bound=OwnedPods)


class CountedPods(Pods, Generic[V]):
    """The pods of a controller that keeps an `OwnedPods` for each owner."""

    def __init__(self, workload: Workload[Any]) -> None:
        self._owned: dict[Key | None, tuple[object, V]] = {}
        self.backoff = ReplacementBackoff(workload)
        super().__init__(workload)

    def _changed(self, old: Pod | None, new: Pod | None) -> None:
        super()._changed(old, new)
        if self._owned:
            self.backoff.pod_changed(old, new)
            for pod in (old, new):
                if pod:
                    self.mark_stale(self._controller_key(pod), name_of(pod))

    def mark_stale(self, owner: Key | None, pod_name: str) -> None:
        if known := self._owned.get(owner):
            known[1].stale[pod_name] = None

    def owner_gone(self, owner: Key) -> None:
        super().owner_gone(owner)
        self._owned.pop(owner, None)
        self.backoff.forget(owner)

    async def create(self, owner: Obj, obj: Obj) -> Pod:
        pod = await super().create(owner, obj)
        self.backoff.created(owner, pod)
        return pod

    async def refresh(
        self, owner: Obj, basis: object, start: Callable[[], V], belongs: Callable[[Pod], bool] | None = None
    ) -> V:
        """Claim the owner's pods and bring their counts up to date. `basis` is all else that the counts depend on."""
        key, basis = key_of(owner), (uid_of(owner), owner["spec"].get("minReadySeconds"), basis)
        if (known := self._owned.get(key)) is not None and known[0] == basis:
            owned = known[1]
            names, owned.stale = owned.stale, {}
            cached = filter(None, (self.cache.get(namespace_of(owner), name) for name in names))
            controlled = [pod for pod in cached if dig(controller_of(pod), "uid") == uid_of(owner)]
        else:
            owned, names, controlled = start(), {}, self.of(owner)
            self._owned[key] = basis, owned
        try:
            claimed = await self.claim(owner, belongs=belongs, among=controlled)
        except Exception:
            del self._owned[key]
            raise
        found = {name_of(pod): pod for pod in claimed}
        owned.availability, owned.examined = Availability(owner, self._scope.now()), len(found)
        for name in names | dict.fromkeys(found):
            owned.put(name, found.get(name))
        # The cache may never show a pod that was just adopted, if that pod is deleted before a relist.
        owned.stale |= {name: None for name, pod in found.items() if pod is not self.cache.get(key[0], name)}
        return owned
