"""Simulates the pods whose containers all have a script, beside the real pods of another runtime."""

from __future__ import annotations

import socket
from collections.abc import AsyncGenerator, Collection, Sequence

from kubette.api.objects import Obj
from kubette.api.streams import LogOptions, Session, StreamOptions
from kubette.api.types import Pod
from kubette.api.usage import Usage
from kubette.node.kubelet.runtime import ContainerRuntime, PodHost, Sandbox, statuses_of
from kubette.node.runtimes.simulated.runtime import SimulatedRuntime
from kubette.node.runtimes.simulated.script import ID_PREFIX, scripted_containers


class SimulatedBesideReal(ContainerRuntime):
    def __init__(self, simulated: SimulatedRuntime, real: ContainerRuntime) -> None:
        self._simulated, self.real = simulated, real

    def simulates(self, pod: Pod) -> bool:
        """Once a container of the pod has started, it stays with its runtime."""
        for status in statuses_of(pod).values():
            if container_id := status.get("containerID"):
                return bool(container_id.startswith(ID_PREFIX))
        return all(scripted_containers(self._simulated.rules, pod).values())

    def _runtime_of(self, pod: Pod) -> ContainerRuntime:
        return self._simulated if self.simulates(pod) else self.real

    def sandbox(self, host: PodHost) -> Sandbox:
        scripted = scripted_containers(self._simulated.rules, host.pod)
        if any(scripted.values()) and not self.simulates(host.pod):
            others = ", ".join(name for name, has_script in scripted.items() if not has_script)
            why = f"no script matches its containers {others}" if others else "it has started already"
            host.record("Warning", "ScriptIgnored", f"The pod is not simulated, because {why}")
        return self._runtime_of(host.pod).sandbox(host)

    def leaves_alone(self, pod: Pod) -> bool:
        return self._runtime_of(pod).leaves_alone(pod)

    def changed(self, pod: Pod, *, deleted: bool) -> None:
        self._simulated.changed(pod, deleted=deleted)
        self.real.changed(pod, deleted=deleted)

    async def prune(self, pod_uids: Collection[str]) -> None:
        await self.real.prune(pod_uids)

    def logs(
        self, pod: Pod, container: str, attempt: int, state: Obj, options: LogOptions
    ) -> AsyncGenerator[bytes, None]:
        return self._runtime_of(pod).logs(pod, container, attempt, state, options)

    async def exec(self, pod: Pod, container: str, command: Sequence[str], options: StreamOptions) -> Session:
        return await self._runtime_of(pod).exec(pod, container, command, options)

    def attach(self, pod: Pod, container: str, options: StreamOptions) -> Session:
        return self._runtime_of(pod).attach(pod, container, options)

    async def dial(self, pod: Pod, port: int, *, loopback: bool) -> socket.socket:
        return await self._runtime_of(pod).dial(pod, port, loopback=loopback)

    def usage(self, pod: Pod, container: str) -> Usage | None:
        return self._runtime_of(pod).usage(pod, container)

    def resolve(self, namespace: str, name: str, port: int) -> tuple[str, int] | None:
        return self.real.resolve(namespace, name, port)
