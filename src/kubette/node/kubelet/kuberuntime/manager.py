"""What the real pods of an agent share: the node's folder, CPUs and volume plugins, and their end when it stops."""

from __future__ import annotations

import asyncio
import contextlib
import os
import socket
import sys
from collections.abc import AsyncGenerator, Collection, Sequence
from pathlib import Path

from kubette.api.errors import InputError, internal, quote, unavailable
from kubette.api.objects import Obj, dig, name_of, uid_of
from kubette.api.pods import is_finished
from kubette.api.resources import PERSISTENT_VOLUMES
from kubette.api.streams import LogOptions, Session, StreamOptions
from kubette.api.types import Pod
from kubette.api.usage import RESOLUTION_SECONDS, Usage
from kubette.node.kubelet.cpu_manager import CpuManager
from kubette.node.kubelet.folders import Folders
from kubette.node.kubelet.kuberuntime import eviction
from kubette.node.kubelet.kuberuntime.instance import RealInstance
from kubette.node.kubelet.kuberuntime.sandbox import NodeResources, RealSandbox
from kubette.node.kubelet.logs import read_log
from kubette.node.kubelet.runtime import ContainerRuntime, PodHost, Sandbox, statuses_of
from kubette.node.kubelet.volumes.flex import PluginDirectory
from kubette.node.runtimes import cri
from kubette.node.settings import NodeSettings

SHUTDOWN_SECONDS = 1.0  # between the stop signal and SIGKILL, when the agent itself stops


class RuntimeManager(ContainerRuntime):
    def __init__(self, service: cri.RuntimeService, context: cri.RuntimeContext, settings: NodeSettings) -> None:
        """Takes over the service, and closes it when the scope stops. Raises `InputError`."""
        self._service, self._scope, self._settings = service, context.scope, settings
        self._sandboxes: dict[str, RealSandbox] = {}  # by pod UID, until the pod has stopped
        self.folders = Folders(context.root)
        # A callback, since a task that is cancelled before it begins runs none of its code.
        self._scope.spawn_outside(self._run(), "container runtime").add_done_callback(lambda _: self._close())
        self._cpus = self._cpu_manager() if settings.cpu_policy == "static" else None
        plugins = PluginDirectory(_plugin_directory(settings))
        self._node = NodeResources(service, context, settings, self.folders, plugins, self._cpus)
        context.informers[PERSISTENT_VOLUMES].subscribe(self._volume_changed)
        if settings.plugin_dir:
            self._scope.spawn_outside(plugins.watch(self._wake_all), "watching volume plugins")

    def _cpu_manager(self) -> CpuManager:
        if sys.platform != "linux":
            raise InputError("the static CPU policy needs Linux")
        checkpoint = self.folders.root / "cpu_manager_state.json"
        return CpuManager(os.sched_getaffinity(0), self._settings.reserved_cpus, checkpoint, self._pin_all)

    def _instances(self) -> list[RealInstance]:
        instances = (instance for sandbox in self._sandboxes.values() for instance in sandbox.instances.values())
        return [instance for instance in instances if instance.is_running]

    async def _run(self) -> None:
        try:
            while True:
                await asyncio.sleep(RESOLUTION_SECONDS)
                for instance in self._instances():
                    if instance.is_running:
                        instance.usage(self._scope.now())
                    await asyncio.sleep(0)
                self._pin_all()  # for processes that were born while the pool changed
                await self.enforce_storage_limits()
        except asyncio.CancelledError:
            await self._shut_down()
            raise

    async def enforce_storage_limits(self) -> None:
        limits = [(sandbox.host, limit) for sandbox in self._sandboxes.values() for limit in sandbox.storage_limits()]
        with contextlib.suppress(OSError):  # out of descriptors, say: the next look will tell
            await eviction.enforce(self._service, limits)

    async def _shut_down(self) -> None:
        await asyncio.gather(*(instance.shut_down(SHUTDOWN_SECONDS) for instance in self._instances()))
        for sandbox in list(self._sandboxes.values()):
            await sandbox.stop()
        if not self._settings.state_dir:
            for name in ("pods", "nodes", "volumes"):
                await self._service.remove_tree(self.folders.root / name)

    def _close(self) -> None:
        if self._scope.stopped:  # and not because of an error, which must destroy nothing
            self._service.close()

    def _wake_all(self) -> None:
        for sandbox in self._sandboxes.values():
            sandbox.host.wake()

    def _pin_all(self) -> None:
        for sandbox in self._sandboxes.values() if self._cpus else ():
            sandbox.pin_containers()

    def _remove(self, folder: Path) -> None:
        self._scope.spawn(self._service.remove_tree(folder), f"removing {folder}")

    def _volume_changed(self, old: Obj | None, new: Obj | None) -> None:
        if old and new is None and dig(old, "spec", "persistentVolumeReclaimPolicy") == "Delete":
            self._remove(self.folders.claim(name_of(old)))

    def simulates(self, pod: Pod) -> bool:
        return False

    def sandbox(self, host: PodHost) -> Sandbox:
        uid = uid_of(host.pod)
        self._sandboxes[uid] = RealSandbox(self._node, host, lambda: self._sandboxes.pop(uid, None))
        return self._sandboxes[uid]

    def leaves_alone(self, pod: Pod) -> bool:
        return not any(self._node.started(each.get("containerID", "")) for each in statuses_of(pod).values())

    def changed(self, pod: Pod, *, deleted: bool) -> None:
        if deleted:
            self._remove(self.folders.pod(uid_of(pod)))
            self._remove(self.folders.logs(pod))
        if self._cpus and uid_of(pod) not in self._sandboxes and (deleted or is_finished(pod)):
            self._cpus.release(uid_of(pod))  # it ended while no agent ran

    async def prune(self, pod_uids: Collection[str]) -> None:
        async def is_active(uid: str) -> bool:
            return uid in pod_uids

        for uid, folder in self.folders.by_pod_uid():
            if uid not in pod_uids:
                self._remove(folder)
        if self._cpus:
            await self._cpus.remove_stale(is_active)

    def _instance(self, pod: Pod, container: str) -> RealInstance | None:
        sandbox = self._sandboxes.get(uid_of(pod))
        return sandbox.instances.get(container) if sandbox else None

    def _running(self, pod: Pod, container: str) -> RealInstance:
        if (instance := self._instance(pod, container)) is None or not instance.is_running:
            raise internal(f"unable to upgrade connection: container not found ({quote(container)})")
        return instance

    def logs(
        self, pod: Pod, container: str, attempt: int, state: Obj, options: LogOptions
    ) -> AsyncGenerator[bytes, None]:
        path, instance = self.folders.log_file(pod, container, attempt), self._instance(pod, container)
        return read_log(path, instance.log if instance and instance.log.path == path else None, options)

    async def exec(self, pod: Pod, container: str, command: Sequence[str], options: StreamOptions) -> Session:
        try:
            return await self._running(pod, container).container.exec(command, options)
        except (OSError, cri.StartError) as error:
            raise internal(f"error executing command in container: {error}") from None

    def attach(self, pod: Pod, container: str, options: StreamOptions) -> Session:
        return self._running(pod, container).attach(options)

    async def dial(self, pod: Pod, port: int, *, loopback: bool) -> socket.socket:
        problem = f"failed to connect to port {port} of pod {name_of(pod)}"
        if (sandbox := self._sandboxes.get(uid_of(pod))) is None or sandbox.running is None:
            raise unavailable(f"{problem}: it has no running process")
        try:
            return await (sandbox.running.dial_loopback if loopback else sandbox.running.dial)(port)
        except OSError as error:
            why = os.strerror(error.errno).lower() if error.errno else error
            raise unavailable(f"{problem}: {why}") from None

    def usage(self, pod: Pod, container: str) -> Usage | None:
        instance = self._instance(pod, container)
        return instance.usage(self._scope.now()) if instance and instance.is_running else None

    def resolve(self, namespace: str, name: str, port: int) -> tuple[str, int] | None:
        return self._service.resolve(namespace, name, port)


def _plugin_directory(settings: NodeSettings) -> Path | None:
    if settings.plugin_dir and not os.path.isdir(settings.plugin_dir):
        raise InputError(f"the volume plugin directory {os.fspath(settings.plugin_dir)} does not exist")
    return Path(settings.plugin_dir).resolve() if settings.plugin_dir else None
