"""A pod under the process runtime: its loopback address, and the ports that its processes hold."""

from __future__ import annotations

import functools
import os
import socket
import sys
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from kubette.api.objects import key_of, key_text, uid_of
from kubette.api.streams import connected
from kubette.node.runtimes import cri
from kubette.node.runtimes.cri import LOOPBACK
from kubette.node.runtimes.launcher.container import HOME, LaunchedContainer
from kubette.node.runtimes.launcher.helper import Helper
from kubette.node.runtimes.launcher.supervised import can_confine
from kubette.node.runtimes.process import ports

ROOT_VARIABLE = "KUBETTE_ROOT"
WILDCARDS = ("0.0.0.0", "::")


class Machine:
    """What the pods of one process runtime share."""

    def __init__(self, context: cri.RuntimeContext, helper: Helper, scratch: Path, writable: Sequence[Path]) -> None:
        self.context, self.helper, self.scratch, self.writable = context, helper, scratch, writable
        self.confines = helper.isolation != "none" or can_confine(helper)
        self.sandboxes: dict[str, ProcessSandbox] = {}  # by pod UID
        self._holders: dict[int, tuple[frozenset[int], str]] = {}  # by port: its sockets, and the UID of their pod

    def holder_of(self, port: int) -> str | None:
        """Who listens on it for the whole machine: a pod's UID, "" for another process, or None."""
        if not (sockets := ports.machine_wide_listeners(port)):
            return None
        if port not in self._holders or self._holders[port][0] != sockets:  # so that not every pod asks all others
            users = (uid for uid, each in self.sandboxes.items() if port in each.declared_ports())
            holders = (uid for uid in users if self.sandboxes[uid].bound_address(port) in (*WILDCARDS, LOOPBACK))
            self._holders[port] = sockets, next(holders, "")
        return self._holders[port][1]


class ProcessSandbox(cri.PodSandbox):
    host_ip = LOOPBACK

    def __init__(self, machine: Machine, config: cri.SandboxConfig, address: str) -> None:
        self._machine, self._config, self.ip, self._uid = machine, config, address, uid_of(config.pod)
        self._containers: dict[str, LaunchedContainer] = {}  # the latest of each name
        self._listeners: dict[int, tuple[str, LaunchedContainer]] = {}  # where each port was last seen bound, by whom

    @property
    def reported_ip(self) -> str:
        """Another cluster's API server refuses a loopback endpoint, which would break all of the pod's Services."""
        return self._config.ip if self._machine.context.standalone or sys.platform != "linux" else self.ip

    async def start(self) -> None:
        self._machine.sandboxes[self._uid] = self

    async def stop(self) -> None:
        self._machine.sandboxes.pop(self._uid, None)

    @abstractmethod
    def _prefix(self, container: str) -> str:
        """What comes before a mount path, for the container to find the volume."""

    @abstractmethod
    async def _launch(self, config: cri.ContainerConfig) -> LaunchedContainer: ...

    def variables(self, container: str, image: cri.Image) -> Mapping[str, str]:
        variables = {"PATH": os.environ.get("PATH", os.defpath), "HOSTNAME": self._config.hostname}
        if (url := urlsplit(self._machine.context.api_url())).hostname:
            port = str(url.port or 443)
            variables["KUBERNETES_SERVICE_HOST"] = url.hostname
            variables["KUBERNETES_SERVICE_PORT"] = variables["KUBERNETES_SERVICE_PORT_HTTPS"] = port
        return variables | {"HOME": self._prefix(container) + HOME, ROOT_VARIABLE: self._prefix(container)}

    async def start_container(self, config: cri.ContainerConfig) -> cri.Container:
        self._warn_of_taken_ports(config.name)
        container = self._containers[config.name] = await self._launch(config)
        return container

    def declared_ports(self, name: str | None = None) -> set[int]:
        """The TCP ports of one container, or of all."""
        spec = self._config.pod["spec"]
        return {
            port["containerPort"]
            for container in (*spec.get("initContainers", ()), *spec["containers"])
            if name in (None, container["name"])
            for port in container.get("ports", ())
            if port.get("protocol", "TCP") == "TCP"
        }

    def _warn_of_taken_ports(self, name: str) -> None:
        for port in sorted(self.declared_ports(name)):
            if (uid := self._machine.holder_of(port)) is None or uid == self._uid:
                continue
            if other := self._machine.sandboxes.get(uid):
                holder, advice = (
                    f"pod {key_text(key_of(other._config.pod))}",
                    "have each listen on its own status.podIP",
                )
            else:
                holder, advice = "a process outside the cluster", "choose another port"
            message = f"{holder} holds port {port} for the whole machine: pods share its network, so {advice}"
            self._config.record("Warning", "PortInUse", message, name)

    def bound_address(self, port: int) -> str | None:
        if port not in self._listeners or self._listeners[port][1].session.ended:
            self._listeners = {
                number: (address, container)
                for container in self._containers.values()
                for number, address in ports.listeners_of(container.processes()).items()
            }
        return self._listeners[port][0] if port in self._listeners else None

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
        sock = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
        try:
            return await connected(sock, address, port)
        except BaseException:
            self._listeners.pop(port, None)
            raise


@functools.cache
def _has_ipv6_loopback() -> bool:
    addresses = (each for interface in psutil.net_if_addrs().values() for each in interface)
    return any(each.family == socket.AF_INET6 and each.address == "::1" for each in addresses)
