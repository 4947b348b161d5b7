"""The static CPU policy: whole CPUs for Guaranteed containers alone, and a shared pool for all others.

Every change is made in one go on the event loop, and the checkpoint is written with it. The one walk that waits,
`remove_stale`, goes over a copy.
"""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Collection, Mapping
from pathlib import Path

import msgspec

from kubette.api.errors import InputError
from kubette.node.runtimes.cri import ContainerWaiting
from kubette.telemetry.logs import Logger

FORMAT_VERSION = 1

log = Logger("cpu-manager")


class _Versioned(msgspec.Struct):
    version: int


class _Checkpoint(_Versioned):
    shared: list[int]
    assignments: dict[str, dict[str, list[int]]]  # by pod UID and container name


class CpuManager:
    def __init__(self, cpus: Collection[int], reserved: int, checkpoint: Path, changed: Callable[[], None]) -> None:
        """The lowest `reserved` CPUs always stay in the pool. Raises `InputError`."""
        if not 0 < reserved <= len(cpus):
            raise InputError(f"the static CPU policy must reserve from 1 to {len(cpus)} CPUs, not {reserved}")
        self._all, self._checkpoint, self._changed = sorted(cpus), checkpoint, changed
        self._assignable = self._all[reserved:]
        self._containers: dict[str, tuple[str, str]] = {}  # the pod UID and name of each container id
        self.assignments = self._restore()

    @property
    def shared(self) -> list[int]:
        taken = {cpu for pod in self.assignments.values() for cpus in pod.values() for cpu in cpus}
        return [cpu for cpu in self._all if cpu not in taken]

    def cpus_of(self, pod_uid: str, container: str) -> list[int]:
        return self.assignments.get(pod_uid, {}).get(container) or self.shared

    def allocate(self, pod_uid: str, wanted: Mapping[str, int]) -> None:
        """For all of a pod's containers or none. Raises `ContainerWaiting`."""
        if not wanted or pod_uid in self.assignments:
            return
        free = [cpu for cpu in self.shared if cpu in self._assignable]
        if (needed := sum(wanted.values())) > len(free):
            why = f"not enough cpus available to satisfy request: requested={needed}, available={len(free)}"
            raise ContainerWaiting("UnexpectedAdmissionError", f"Allocate failed due to {why}, which is unexpected")
        self.assignments[pod_uid] = {name: [free.pop(0) for _ in range(count)] for name, count in wanted.items()}
        self._commit()

    def add_container(self, container_id: str, pod_uid: str, name: str) -> None:
        """A new instance takes over the CPUs of the one before."""
        self._containers = {key: owner for key, owner in self._containers.items() if owner != (pod_uid, name)}
        self._containers[container_id] = pod_uid, name

    def remove_container(self, container_id: str) -> None:
        pod_uid, name = self._containers.pop(container_id, ("", ""))
        if self.assignments.get(pod_uid, {}).pop(name, None):
            if not self.assignments[pod_uid]:
                del self.assignments[pod_uid]
            self._commit()

    def release(self, pod_uid: str) -> None:
        for container_id in [key for key, owner in self._containers.items() if owner[0] == pod_uid]:
            self.remove_container(container_id)
        if self.assignments.pop(pod_uid, None):  # of containers that never started
            self._commit()

    async def remove_stale(self, is_active: Callable[[str], Awaitable[bool]]) -> None:
        for pod_uid in list(self.assignments):
            if not await is_active(pod_uid):
                self.release(pod_uid)

    def _commit(self) -> None:
        staged = self._checkpoint.with_suffix(".tmp")
        try:
            staged.write_bytes(msgspec.json.encode(_Checkpoint(FORMAT_VERSION, self.shared, self.assignments)))
            os.replace(staged, self._checkpoint)
        except OSError as error:
            log.error("Checkpoint was not written", error)
        self._changed()

    def _restore(self) -> dict[str, dict[str, list[int]]]:
        advice = f"delete {self._checkpoint} to start afresh"
        try:
            content = self._checkpoint.read_bytes()
            if msgspec.json.decode(content, type=_Versioned).version > FORMAT_VERSION:
                raise InputError(f"the CPU checkpoint was written by a newer kubette: upgrade, or {advice}")
            assignments = msgspec.json.decode(content, type=_Checkpoint).assignments
        except FileNotFoundError:
            return {}
        except (OSError, msgspec.DecodeError) as error:
            raise InputError(f"cannot read the CPU checkpoint ({error}): {advice}") from None
        taken = [cpu for pod in assignments.values() for cpus in pod.values() for cpu in cpus]
        if len(set(taken)) < len(taken) or not set(taken) <= set(self._assignable):
            raise InputError(f"the CPU checkpoint does not fit this machine's CPUs: {advice}")
        return assignments
