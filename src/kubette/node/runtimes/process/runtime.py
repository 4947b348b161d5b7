"""The process runtime: what its pods share, and the end of them all when the agent stops."""

from __future__ import annotations

import asyncio
import contextlib
import os
import secrets
import sys
import tempfile
from collections.abc import AsyncGenerator, Collection, Coroutine, Sequence
from pathlib import Path
from typing import Any

import psutil

from kubette.api.client import Client
from kubette.api.errors import InputError, internal, quote, unavailable
from kubette.api.objects import Obj, dig, name_of, uid_of
from kubette.api.pods import is_finished
from kubette.api.resources import PERSISTENT_VOLUMES
from kubette.api.streams import LogOptions, Session, StreamOptions
from kubette.client.informer import Informers
from kubette.node.kubelet.cpu_manager import CpuManager
from kubette.node.kubelet.environment import LOOPBACK
from kubette.node.kubelet.folders import Folders, remove_tree
from kubette.node.kubelet.logs import read_log
from kubette.node.kubelet.metrics import RESOLUTION_SECONDS
from kubette.node.kubelet.volumes.flex import PluginDirectory
from kubette.node.network.loopback import Services
from kubette.node.runtimes.cri import ContainerRuntime, PodHost, Sandbox, Usage, statuses_of
from kubette.node.runtimes.process.child import Child
from kubette.node.runtimes.process.instance import SHUTDOWN_SECONDS, ProcessInstance
from kubette.node.runtimes.process.sandbox import ID_PREFIX, ProcessSandbox
from kubette.node.runtimes.process.views import working_bubblewrap
from kubette.node.settings import NodeSettings
from kubette.tasks import Scope

_ADDRESSES = 126 * 256 * 250  # from 127.128.0.2 up


class ProcessRuntime(ContainerRuntime):
    stateless = False

    def __init__(self, client: Client, scope: Scope, settings: NodeSettings, informers: Informers) -> None:
        self.client, self._scope, self.settings, self.now = client, scope, settings, scope.now
        self.sandboxes: dict[str, ProcessSandbox] = {}  # by pod UID, until the pod has stopped
        self.children: dict[Child, None] = {}
        self._random = scope.random("containers")
        self._last_address = secrets.randbelow(_ADDRESSES)  # clusters with one seed share the machine's loopback
        self.plugins = PluginDirectory(_plugin_directory(settings), self.children)
        self.folders = Folders(_state_folder(settings))
        self.cpus = self._cpu_manager() if settings.cpu_policy == "static" else None
        self._services = Services(self, scope, informers)
        informers[PERSISTENT_VOLUMES].subscribe(self._volume_changed)
        if settings.plugin_dir:
            self.spawn_outside(self.plugins.watch(self._wake_all), "watching volume plugins")
        # A callback, since a task that is cancelled before it begins runs none of its code.
        self.spawn_outside(self._keep(), "process runtime").add_done_callback(lambda _: self._clean_up())

    def _cpu_manager(self) -> CpuManager:
        if sys.platform != "linux":
            raise InputError("the static CPU policy needs Linux")
        checkpoint = self.folders.root / "cpu_manager_state.json"
        return CpuManager(os.sched_getaffinity(0), self.settings.reserved_cpus, checkpoint, self._pin_all)

    def spawn_outside(self, work: Coroutine[Any, Any, None], label: str) -> asyncio.Task[Any]:
        """For work that waits on real processes, and so never keeps the cluster from being quiet."""
        task = self._scope.spawn(self._scope.outside(work), label)
        task.add_done_callback(lambda _: work.close())
        return task

    def bubblewrap(self) -> str | None:
        return working_bubblewrap() if self.settings.bubblewrap else None

    def new_id(self) -> str:
        return f"{ID_PREFIX}{self._random.getrandbits(256):064x}"

    def new_address(self) -> str:
        """A loopback address for one pod to listen on. Only Linux has more than one without set-up."""
        self._last_address = (self._last_address + 1) % _ADDRESSES
        network, host = divmod(self._last_address, 250)
        return f"127.{128 + network // 256}.{network % 256}.{host + 2}" if sys.platform == "linux" else LOOPBACK

    def _instances(self) -> list[ProcessInstance]:
        return [instance for sandbox in self.sandboxes.values() for instance in sandbox.running()]

    async def _keep(self) -> None:
        try:
            while True:
                await asyncio.sleep(RESOLUTION_SECONDS)
                for instance in self._instances():
                    instance.usage(self.now())
                self._pin_all()  # for processes that were born while the pool changed
        finally:
            await self._shut_down()

    async def _shut_down(self) -> None:
        self._services.close()
        children = list(self.children)
        for child in children:
            child.terminate()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(SHUTDOWN_SECONDS):
                for child in children:
                    await child.wait()
        self._kill_all()
        for sandbox in self.sandboxes.values():
            await sandbox.volumes.unmount()

    def _kill_all(self) -> None:
        for child in self.children:
            child.kill()
        for child in list(self.children):
            child.reap()

    def _clean_up(self) -> None:
        self._kill_all()
        if not self.settings.state_dir:
            remove_tree(self.folders.root)

    def _wake_all(self) -> None:
        for sandbox in self.sandboxes.values():
            sandbox.host.wake()

    def _pin_all(self) -> None:
        for instance in self._instances() if self.cpus else ():
            cpus = instance.sandbox.cpus_of(instance.container["name"])
            for process in instance.processes():
                with contextlib.suppress(OSError, psutil.Error):
                    for thread in process.threads():
                        os.sched_setaffinity(thread.id, cpus)

    def _volume_changed(self, old: Obj | None, new: Obj | None) -> None:
        if old and new is None and dig(old, "spec", "persistentVolumeReclaimPolicy") == "Delete":
            remove_tree(self.folders.claim(name_of(old)))

    def sandbox(self, host: PodHost) -> Sandbox:
        sandbox = self.sandboxes[uid_of(host.pod)] = ProcessSandbox(self, host)
        return sandbox

    def leaves_alone(self, pod: Obj) -> bool:
        return not any(each.get("containerID", "").startswith(ID_PREFIX) for each in statuses_of(pod).values())

    def changed(self, pod: Obj, *, deleted: bool) -> None:
        if deleted:
            remove_tree(self.folders.pod(uid_of(pod)))
            remove_tree(self.folders.logs(pod))
        if self.cpus and uid_of(pod) not in self.sandboxes and (deleted or is_finished(pod)):
            self.cpus.release(uid_of(pod))  # it ended while no agent ran

    async def prune(self, pod_uids: Collection[str]) -> None:
        async def is_active(uid: str) -> bool:
            return uid in pod_uids

        for uid, folder in self.folders.by_pod_uid():
            if uid not in pod_uids:
                remove_tree(folder)
        if self.cpus:
            await self.cpus.remove_stale(is_active)

    def _instance(self, pod: Obj, container: str) -> ProcessInstance | None:
        sandbox = self.sandboxes.get(uid_of(pod))
        return sandbox.instances.get(container) if sandbox else None

    def _running(self, pod: Obj, container: str) -> ProcessInstance:
        if (instance := self._instance(pod, container)) is None or not instance.is_running:
            raise internal(f"unable to upgrade connection: container not found ({quote(container)})")
        return instance

    def logs(
        self, pod: Obj, container: str, attempt: int, state: Obj, options: LogOptions
    ) -> AsyncGenerator[bytes, None]:
        path, instance = self.folders.log_file(pod, container, attempt), self._instance(pod, container)
        return read_log(path, instance.log if instance and instance.log.path == path else None, options)

    async def exec(self, pod: Obj, container: str, command: Sequence[str], options: StreamOptions) -> Session:
        try:
            return self._running(pod, container).run(command, options)
        except OSError as error:
            raise internal(f"error executing command in container: {error}") from None

    def attach(self, pod: Obj, container: str, options: StreamOptions) -> Session:
        return self._running(pod, container).attach(options)

    async def connect(self, pod: Obj, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        problem = f"failed to connect to port {port} of pod {name_of(pod)}"
        if (sandbox := self.sandboxes.get(uid_of(pod))) is None:
            raise unavailable(f"{problem}: it has no running process")
        try:
            return await sandbox.connect(port)
        except OSError as error:
            raise unavailable(f"{problem}: {error}") from None

    def usage(self, pod: Obj, container: str) -> Usage | None:
        instance = self._instance(pod, container)
        return instance.usage(self.now()) if instance and instance.is_running else None

    def resolve(self, namespace: str, name: str, port: int) -> tuple[str, int] | None:
        return self._services.resolve((namespace, name), port)


def _state_folder(settings: NodeSettings) -> Path:
    """For this user alone, since Secrets and tokens are kept in it."""
    try:
        folder = Path(settings.state_dir or tempfile.mkdtemp(prefix="kubette-node-")).resolve()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the node's folder {error.filename}: {error.strerror}") from None
    return folder


def _plugin_directory(settings: NodeSettings) -> Path | None:
    if settings.plugin_dir and not os.path.isdir(settings.plugin_dir):
        raise InputError(f"the volume plugin directory {os.fspath(settings.plugin_dir)} does not exist")
    return Path(settings.plugin_dir).resolve() if settings.plugin_dir else None
