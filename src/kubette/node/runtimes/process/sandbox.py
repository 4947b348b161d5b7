"""A pod under the process runtime: its loopback address, and its containers as local processes."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import os
import signal
import socket
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from kubette.api.errors import quote
from kubette.api.objects import key_of, key_text, uid_of
from kubette.api.streams import StreamOptions
from kubette.node.kubelet.folders import entry, inside, remove_tree
from kubette.node.runtimes import ProcessSettings, cri
from kubette.node.runtimes.cri import LOOPBACK
from kubette.node.runtimes.process.child import Child
from kubette.node.runtimes.process.views import LinkedView, MountedView, View, working_bubblewrap

ROOT_VARIABLE = "KUBETTE_ROOT"
HOME = ".home"
WILDCARDS = ("0.0.0.0", "::")


class ProcessContainer(cri.Container):
    def __init__(self, config: cri.ContainerConfig, view: View, alive: dict[Child, None]) -> None:
        self._env, self._cpus, self._view, self._alive = config.env, config.resources.cpus, view, alive
        self._folder = config.working_dir or view.default_folder
        self.listeners: dict[int, str] = {}  # the address that each port was last seen bound to
        self._commands: list[Child] = []
        view.make_folder(self._folder)
        self.session = self._main = self._run(config.command, config.streams)

    def _run(self, command: Sequence[str], options: StreamOptions) -> Child:
        name = command[0] if command else ""
        if (program := self._view.find_program(name, self._env.get("PATH", ""), self._folder)) is None:
            raise cri.StartError(f"exec: {quote(name)}: executable file not found{'' if '/' in name else ' in $PATH'}")
        env = {"TERM": "xterm", **self._env} if options.tty else self._env
        launch = self._view.launch(program, command, env, self._folder, options.tty)
        child = Child(launch._replace(cpus=self._cpus), options, self._alive)
        self._commands = [*(each for each in self._commands if each in self._alive), child]
        return child

    async def exec(self, command: Sequence[str], options: StreamOptions) -> Child:
        return self._run(command, options)

    def signal(self, number: int) -> None:
        if number != signal.SIGKILL:
            self._main.send_signal(number)
            return
        for child in self._commands:
            child.kill()

    def _processes(self) -> list[psutil.Process]:
        return [process for child in self._commands for process in child.processes()]

    def find_listeners(self) -> None:
        self.listeners = {}
        for process in self._processes():
            with contextlib.suppress(psutil.Error):
                for connection in process.net_connections("tcp"):
                    if connection.status == psutil.CONN_LISTEN and connection.laddr:
                        self.listeners[connection.laddr[1]] = connection.laddr[0]

    def stats(self) -> cri.Stats:
        """A process that has ended still counts, in the times of the parent that waited for it."""
        cpu_seconds, memory = 0.0, 0
        for process in self._main.processes():
            with contextlib.suppress(psutil.Error), process.oneshot():
                cpu_seconds += sum(process.cpu_times()[:4])
                memory += process.memory_info().rss
        return cri.Stats(round(cpu_seconds, 6), memory)

    def update(self, resources: cri.Resources) -> None:
        self._cpus = resources.cpus
        with contextlib.suppress(OSError):
            for process in self._processes() if self._cpus else ():
                with contextlib.suppress(OSError, psutil.Error):
                    for thread in process.threads():
                        os.sched_setaffinity(thread.id, self._cpus)

    async def remove(self) -> None:
        self.signal(signal.SIGKILL)
        self.listeners = {}
        await self._main.close()


class ProcessSandbox(cri.PodSandbox):
    host_ip = LOOPBACK

    def __init__(
        self,
        context: cri.RuntimeContext,
        settings: ProcessSettings,
        sandboxes: dict[str, ProcessSandbox],
        alive: dict[Child, None],
        config: cri.SandboxConfig,
        address: str,
    ) -> None:
        self._api_url, self._sandboxes, self._alive = context.api_url, sandboxes, alive
        self._config, self.ip = config, address
        self._bubblewrap = working_bubblewrap() if settings.bubblewrap else None
        self._containers: dict[str, ProcessContainer] = {}  # the latest of each name

    @property
    def reported_ip(self) -> str:
        return self._config.ip  # the API refuses a loopback address as an endpoint

    def _root(self, container: str) -> Path:
        return entry(self._config.folder / "containers", container)

    def variables(self, container: str, image: cri.Image) -> Mapping[str, str]:
        prefix = "" if self._bubblewrap else str(self._root(container))
        variables = {"PATH": os.environ.get("PATH", os.defpath), "HOSTNAME": self._config.hostname}
        if (url := urlsplit(self._api_url())).hostname:
            port = str(url.port or 443)
            variables["KUBERNETES_SERVICE_HOST"] = url.hostname
            variables["KUBERNETES_SERVICE_PORT"] = variables["KUBERNETES_SERVICE_PORT_HTTPS"] = port
        return variables | {"HOME": f"{prefix}/{HOME}", ROOT_VARIABLE: prefix}

    async def start_container(self, config: cri.ContainerConfig) -> cri.Container:
        root = self._root(config.name)
        if root.exists():
            await asyncio.to_thread(remove_tree, root)
        (root / HOME).mkdir(parents=True)
        mounts = [_resolved(mount, config.name) for mount in config.mounts]
        if len(mounts) > 1 and not self._bubblewrap:  # one is the termination log
            message = f"bubblewrap is not available, so volumes are not at their mount paths but under {root}"
            self._config.record("Warning", "VolumesNotMounted", f"{message} (${ROOT_VARIABLE})", config.name)
        view = MountedView(root, mounts, self._bubblewrap) if self._bubblewrap else LinkedView(root, mounts)
        self._warn_of_taken_ports(config.name)
        container = self._containers[config.name] = ProcessContainer(config, view, self._alive)
        return container

    def _ports(self, name: str | None = None) -> set[int]:
        spec = self._config.pod["spec"]
        containers = (each for each in (*spec.get("initContainers", ()), *spec["containers"]))
        return {
            port["containerPort"]
            for each in containers
            if name in (None, each["name"])
            for port in each.get("ports", ())
        }

    def _warn_of_taken_ports(self, name: str) -> None:
        wanted = self._ports(name)
        for other in self._sandboxes.values() if wanted else ():
            for port in sorted(wanted & other._ports()):
                if other is not self and other.bound_address(port) in (*WILDCARDS, LOOPBACK):
                    holder = f"pod {key_text(key_of(other._config.pod))} holds port {port} for the whole machine"
                    advice = "pods share its network, so have each listen on its own status.podIP"
                    self._config.record("Warning", "PortInUse", f"{holder}: {advice}", name)

    def bound_address(self, port: int) -> str | None:
        containers = self._containers.values()
        if not any(port in container.listeners for container in containers):
            for container in containers:
                container.find_listeners()
        return next((container.listeners[port] for container in containers if port in container.listeners), None)

    def listener(self, port: int) -> str:
        """Where to dial the port. Raises OSError unless one of the pod's own processes listens on it."""
        if (address := self.bound_address(port)) is None:
            raise ConnectionRefusedError(f"connection refused: no process of the pod listens on port {port}")
        if address == "::" and _has_ipv6_loopback():
            return "::1"
        return LOOPBACK if address in WILDCARDS else address

    async def dial(self, port: int, host: str = "") -> socket.socket:
        """Only the pod's own sockets are dialled, whatever the host."""
        address = self.listener(port)
        with contextlib.ExitStack() as on_failure:
            connection = on_failure.enter_context(socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET))
            for container in self._containers.values():
                on_failure.callback(container.listeners.pop, port, None)
            connection.setblocking(False)
            await asyncio.get_running_loop().sock_connect(connection, (address, port))
            on_failure.pop_all()
        return connection

    async def stop(self) -> None:
        self._sandboxes.pop(uid_of(self._config.pod), None)


def _resolved(mount: cri.Mount, container: str) -> cri.Mount:
    if not mount.sub_path:
        return mount
    try:
        if not (source := inside(mount.source, mount.sub_path)).exists():
            source.mkdir(parents=True)
    except OSError as error:
        why = f"failed to prepare subPath for {quote(mount.target)} of container {quote(container)}: {error}"
        raise cri.ContainerWaiting("CreateContainerConfigError", why) from None
    return mount._replace(source=source, sub_path="")


@functools.cache
def _has_ipv6_loopback() -> bool:
    addresses = (each for interface in psutil.net_if_addrs().values() for each in interface)
    return any(each.family == socket.AF_INET6 and each.address == "::1" for each in addresses)
