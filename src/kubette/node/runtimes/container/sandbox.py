"""A pod under the container runtime: its namespaces, and the file system and privileges of each container."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import socket
from pathlib import Path

from kubette.api.errors import InputError
from kubette.api.objects import Obj, dig, uid_of
from kubette.formats.urls import is_loopback
from kubette.node.kubelet.folders import absolute
from kubette.node.network.hub import dial
from kubette.node.network.pod_network import PodNetwork
from kubette.node.runtimes import cri
from kubette.node.runtimes.container.images import ContainerImages
from kubette.node.runtimes.helper import linux, specs
from kubette.node.runtimes.launcher.container import DEFAULT_CAPABILITIES, HOME, LaunchedContainer, pids_of, volumes_of
from kubette.node.runtimes.launcher.helper import Helper
from kubette.node.runtimes.launcher.networks import NetworkNamespace

_NSSWITCH = "/etc/nsswitch.conf"
_NAMESPACED_SYSCTLS = {"hostNetwork": r"net/", "hostIPC": r"kernel/(shm|msg|sem)|fs/mqueue/"}


class ContainerSandbox(cri.PodSandbox):
    def __init__(
        self,
        helper: Helper,
        images: ContainerImages,
        config: cri.SandboxConfig,
        scratch: Path,
        network: PodNetwork,
        namespace: NetworkNamespace,
    ) -> None:
        """`scratch` is for what lasts no longer than the helper. The sandbox closes the namespace when it stops."""
        self._helper, self._images, self._config, self._namespace = helper, images, config, namespace
        self._name, self.ip, self.host_ip = uid_of(config.pod), config.ip, config.host_ip
        self._scratch, self._folder = scratch, scratch / config.folder.name
        self._network, self._started = network, 0

    async def start(self) -> None:
        spec = self._config.pod["spec"]
        if not spec.get("hostNetwork"):
            await self._network.attach(self._config.pod, self.ip, self._namespace)
        for container in (*spec.get("initContainers", ()), *spec["containers"]):
            if any(each.get("mountPropagation") == "Bidirectional" for each in container.get("volumeMounts", ())):
                message = "What this container mounts stays its own: mountPropagation has no effect"
                self._config.record("Warning", "MountPropagationIgnored", message, container["name"])
        await self._helper.call(
            "run_sandbox",
            [self._namespace.fd],
            name=self._name,
            hostname=self._config.hostname,
            namespaces=["uts"] if spec.get("hostIPC") else ["uts", "ipc"],
            sysctls=_sysctls(spec),
            pids=pids_of(self._config.pod),
            shm=str((self._scratch if spec.get("hostIPC") else self._folder) / "shm"),
        )

    async def start_container(self, config: cri.ContainerConfig) -> cri.Container:
        security, image = config.security, config.image
        if security.seccomp == "Localhost":
            raise OSError("this node has no Localhost seccomp profiles: use RuntimeDefault or Unconfined")
        if not config.command:
            raise OSError("no command specified")
        try:
            layers = [] if image.local else await self._images.layers(image)
        except InputError as error:
            raise OSError(str(error)) from None
        self._started += 1
        folder = self._folder / str(self._started)
        kept_writable = [HOME, "/tmp"] if image.local else [absolute(each) for each in self._images.volumes(image)]
        root = specs.Root(
            folder=str(folder),
            layers=[str(layer) for layer in layers],
            volumes=volumes_of(config.name, [*(self._name_service() if image.local else ()), *config.mounts]),
            kept_writable=[each for each in kept_writable if each != "/"],
            read_only=security.read_only_root,
            privileged=security.privileged and not image.local,
        )
        container = LaunchedContainer(self._helper, config, folder, config.working_dir or "/")
        await container.start(self._name, root, _privileges(security), config.resources.memory_limit)
        if not self._helper.ids.several and not image.local:
            container.on_end = functools.partial(self._explain_failure, config.name)
        return container

    def _name_service(self) -> list[cri.Mount]:
        """The machine's own nsswitch.conf may send names to systemd-resolved or mDNS, past the cluster's DNS."""
        if not os.path.isfile(_NSSWITCH):
            return []
        if not (own := self._config.folder / "nsswitch.conf").exists():
            own.write_bytes(re.sub(rb"(?m)^hosts:.*", b"hosts: files dns", Path(_NSSWITCH).read_bytes()))
            own.chmod(0o644)
        return [cri.Mount(own, _NSSWITCH, read_only=True)]

    def _explain_failure(self, container: str, exit_code: int) -> None:
        if 0 < exit_code < 128:  # and not by a signal
            message = (
                "Containers have only one user id on this machine, so chown and setuid fail with 'Invalid argument'. "
                "If that is why this one failed, install the uidmap package: `kubette doctor` prints the steps"
            )
            self._config.record("Warning", "SingleUserID", message, container)

    async def dial(self, port: int, host: str = "") -> socket.socket:
        if self._config.pod["spec"].get("hostNetwork") and is_loopback(host):
            return await self.dial_loopback(port)
        return await self._network.dial(host or self.ip, port)

    async def dial_loopback(self, port: int) -> socket.socket:
        """As with containerd, a server that listens only on ::1 is reached too."""
        try:
            return await dial(self._namespace, cri.LOOPBACK, port)
        except ConnectionRefusedError:
            with contextlib.suppress(OSError):
                return await dial(self._namespace, "::1", port)
            raise

    async def stop(self) -> None:
        self._network.detach(self._name)
        self._namespace.close()
        with contextlib.suppress(OSError):  # the next start sweeps what is left
            await self._helper.call("stop_sandbox", name=self._name)
            await self._helper.remove_tree(self._folder)


def _sysctls(spec: Obj) -> dict[str, str]:
    """By their paths under /proc/sys. Raises OSError for one that the pod's own namespaces do not hold."""
    sysctls = {}
    for each in dig(spec, "securityContext", "sysctls") or ():
        name = each["name"]
        dotted = re.match(r"[^./]*\.", name)  # then a slash stands for a dot in an interface's name
        path = name.translate(str.maketrans("./", "/.")) if dotted else name
        own = any(not spec.get(shared) and re.match(pattern, path) for shared, pattern in _NAMESPACED_SYSCTLS.items())
        if not own or ".." in path:
            raise OSError(f'sysctl "{name}" is not in a namespace of the pod\'s own')
        sysctls[path] = each["value"]
    return sysctls


def _privileges(security: cri.Security) -> specs.Privileges:
    added, dropped = (
        {name.upper().removeprefix("CAP_") for name in names}
        for names in (security.add_capabilities, security.drop_capabilities)
    )
    base = () if "ALL" in dropped else linux.CAPABILITIES if "ALL" in added else DEFAULT_CAPABILITIES
    held = [name for name in linux.CAPABILITIES if (name in base or name in added) and name not in dropped]
    return specs.Privileges(
        user=security.user,
        group=security.group,
        groups=list(security.supplemental_groups),
        image_groups=security.image_groups,
        capabilities=list(linux.CAPABILITIES) if security.privileged else held,
        no_new_privileges=security.no_new_privileges,
        seccomp=security.seccomp == "RuntimeDefault" and not security.privileged,
    )
