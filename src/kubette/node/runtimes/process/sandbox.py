"""A pod under the process runtime: its folder, its loopback address and its containers."""

from __future__ import annotations

import asyncio
import functools
import os
import socket
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import psutil

from kubette.api import quantities
from kubette.api.errors import quote
from kubette.api.objects import Obj, annotations_of, dig, key_of, key_text, name_of, uid_of
from kubette.node.kubelet.environment import LOOPBACK, environment_of, expand
from kubette.node.kubelet.folders import absolute, entry, remove_tree
from kubette.node.kubelet.log_files import log_files
from kubette.node.kubelet.logs import LogWriter
from kubette.node.kubelet.volumes.manager import Mount, PodVolumes
from kubette.node.runtimes.cri import ContainerWaiting, Instance, PodHost, Role, Sandbox, containers_of, image_matches
from kubette.node.runtimes.process.instance import LostInstance, ProcessInstance, Setting
from kubette.node.runtimes.process.views import LinkedView, MountedView, View
from kubette.node.runtimes.simulated.script import ANNOTATION

if TYPE_CHECKING:
    from kubette.node.runtimes.process.runtime import ProcessRuntime

ID_PREFIX = "process://"
ROOT_VARIABLE = "KUBETTE_ROOT"
HOME = ".home"
WILDCARDS = ("0.0.0.0", "::")


class ProcessSandbox(Sandbox):
    def __init__(self, runtime: ProcessRuntime, host: PodHost) -> None:
        self.runtime, self.host, self._uid = runtime, host, uid_of(host.pod)
        self.instances: dict[str, ProcessInstance] = {}  # the latest of each container
        self.volumes = PodVolumes(runtime, host)
        self._address = LOOPBACK if host.pod["spec"].get("hostNetwork") else runtime.new_address()

    def manages(self, container: Obj, role: Role, container_id: str) -> bool:
        return container_id.startswith(ID_PREFIX)

    def adopt(self, container: Obj, role: Role, attempt: int, container_id: str, started_at: float) -> Instance:
        return LostInstance(container_id, started_at)

    def admit(self) -> None:
        pod = self.host.pod
        if self.runtime.cpus and dig(pod, "status", "qosClass") == "Guaranteed":
            requests = {
                container["name"]: quantities.millis(dig(container, "resources", "requests", "cpu") or "0")
                for container, role in containers_of(pod)
                if role in ("main", "sidecar")
            }
            whole = {name: millis // 1000 for name, millis in requests.items() if millis and millis % 1000 == 0}
            self.runtime.cpus.allocate(self._uid, whole)
        if ANNOTATION in annotations_of(pod):
            self.host.record("Warning", "ScriptIgnored", f"{ANNOTATION} has no effect under the process runtime")

    def cpus_of(self, container: str) -> list[int]:
        return self.runtime.cpus.cpus_of(self._uid, container) if self.runtime.cpus else []

    async def mount(self, now: float) -> None:
        await self.volumes.refresh(self._address, now)

    def pull_seconds(self, container: Obj, role: Role) -> float | None:
        self._command_of(container)
        return None

    def _command_of(self, container: Obj) -> list[str]:
        if command := container.get("command"):
            return list(command)
        image = container.get("image", "")
        for pattern, mapped in reversed(list(self.runtime.settings.images.items())):
            if image_matches(pattern, image):
                return [word.replace("$", "$$") for word in mapped]
        raise ContainerWaiting(
            "CreateContainerError",
            f"the process runtime pulls no images, and no command is mapped to {quote(image)}: "
            f"set the container's command, or start kubette with --image '{image}=COMMAND'",
        )

    async def start(self, container: Obj, role: Role, attempt: int, now: float) -> Instance:
        command, name = [*self._command_of(container), *container.get("args", ())], container["name"]
        path = self.runtime.folders.log_file(self.host.pod, name, attempt)
        try:
            setting = await self._prepare(container)
            log = LogWriter(path, self.runtime.settings, self.runtime.now)
        except LookupError as error:
            raise ContainerWaiting("CreateContainerConfigError", str(error)) from None
        except (OSError, ValueError) as error:
            raise ContainerWaiting("CreateContainerError", str(error)) from None
        for stale in log_files(path.parent, attempt - 2):
            stale.unlink()
        self._warn_of_taken_ports(container)
        instance = self.instances[name] = ProcessInstance(self, container, setting, log, self.runtime.new_id(), now)
        if self.runtime.cpus:
            self.runtime.cpus.add_container(instance.id, self._uid, name)
        instance.start([expand(word, setting.variables) for word in command])
        return instance

    async def _prepare(self, container: Obj) -> Setting:
        """Each run begins with a fresh folder, as a container begins with a fresh file system."""
        own = entry(self.runtime.folders.pod(self._uid) / "containers", container["name"])
        root, message_file = own / "root", own / "termination-log"
        remove_tree(own)
        (root / HOME).mkdir(parents=True)
        message_file.touch()
        bubblewrap = self.runtime.bubblewrap()
        prefix = "" if bubblewrap else str(root)
        base = {**self._base_variables(), "HOME": f"{prefix}/{HOME}", ROOT_VARIABLE: prefix}
        variables = await environment_of(container, self.host, self._address, base)
        mounts = self.volumes.mounts_of(container, variables)
        if mounts and not bubblewrap:
            message = f"bubblewrap is not available, so volumes are not at their mount paths but under {root}"
            self.host.record("Warning", "VolumesNotMounted", f"{message} (${ROOT_VARIABLE})", container["name"])
        mounts.append(Mount(message_file, absolute(container.get("terminationMessagePath") or "/dev/termination-log")))
        view: View = MountedView(root, mounts, bubblewrap) if bubblewrap else LinkedView(root, mounts)
        folder = absolute(container["workingDir"]) if container.get("workingDir") else view.default_folder
        view.make_folder(folder)
        return Setting(view, variables, folder, message_file)

    def _base_variables(self) -> dict[str, str]:
        pod, api_url = self.host.pod, self.runtime.settings.api_url
        variables = {
            "PATH": os.environ.get("PATH", os.defpath),
            "HOSTNAME": pod["spec"].get("hostname") or name_of(pod),
        }
        if api_url and (url := urlsplit(api_url())).hostname:
            port = str(url.port or 443)
            variables["KUBERNETES_SERVICE_HOST"] = url.hostname
            variables["KUBERNETES_SERVICE_PORT"] = variables["KUBERNETES_SERVICE_PORT_HTTPS"] = port
        return variables

    def _warn_of_taken_ports(self, container: Obj) -> None:
        wanted = [port["containerPort"] for port in container.get("ports", ())]
        for other in self.runtime.sandboxes.values() if wanted else ():
            for instance in other.running():
                for port in (each["containerPort"] for each in instance.container.get("ports", ())):
                    if port in wanted and other is not self and other.bound_address(port) in (*WILDCARDS, LOOPBACK):
                        holder = f"pod {key_text(key_of(other.host.pod))} holds port {port} for the whole machine"
                        advice = "pods share its network, so have each listen on its own status.podIP"
                        self.host.record("Warning", "PortInUse", f"{holder}: {advice}", container["name"])

    def running(self) -> list[ProcessInstance]:
        return [instance for instance in self.instances.values() if instance.is_running]

    def bound_address(self, port: int) -> str | None:
        running = self.running()
        if not any(port in instance.listeners for instance in running):
            for instance in running:
                instance.find_listeners()
        return next((instance.listeners[port] for instance in running if port in instance.listeners), None)

    def listener(self, port: int) -> str:
        """Where to dial the port. Raises OSError unless one of the pod's own processes listens on it."""
        if (address := self.bound_address(port)) is None:
            raise ConnectionRefusedError(f"connection refused: no process of the pod listens on port {port}")
        if address == "::" and _has_ipv6_loopback():
            return "::1"
        return LOOPBACK if address in WILDCARDS else address

    async def connect(self, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        try:
            return await asyncio.open_connection(self.listener(port), port)
        except OSError:
            for instance in self.instances.values():
                instance.listeners.pop(port, None)
            raise

    async def stop(self) -> None:
        await self.volumes.unmount()
        if self.runtime.cpus:
            self.runtime.cpus.release(self._uid)
        self.runtime.sandboxes.pop(self._uid, None)


@functools.cache
def _has_ipv6_loopback() -> bool:
    addresses = (each for interface in psutil.net_if_addrs().values() for each in interface)
    return any(each.family == socket.AF_INET6 and each.address == "::1" for each in addresses)
