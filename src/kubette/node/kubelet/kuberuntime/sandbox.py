"""A real pod: its volumes, its images, the runtime's sandbox, and the configuration of each container."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from pathlib import Path

from kubette.api import quantities
from kubette.api.errors import InputError
from kubette.api.objects import Obj, dig, name_of, uid_of
from kubette.api.pods import node_name_of
from kubette.api.streams import StreamOptions
from kubette.node.kubelet.cpu_manager import CpuManager
from kubette.node.kubelet.environment import environment_of, expand
from kubette.node.kubelet.folders import Folders, absolute, entry
from kubette.node.kubelet.kuberuntime.instance import EndedInstance, RealInstance
from kubette.node.kubelet.log_files import log_files
from kubette.node.kubelet.logs import LogWriter
from kubette.node.kubelet.runtime import Exit, Instance, PodHost, Role, Sandbox, containers_of
from kubette.node.kubelet.volumes.flex import PluginDirectory
from kubette.node.kubelet.volumes.manager import RETRY_SECONDS, PodVolumes
from kubette.node.runtimes import cri
from kubette.node.runtimes.cri import ContainerWaiting
from kubette.node.settings import NodeSettings

START_ERROR = 128


class NodeResources:
    """What the real pods of an agent share."""

    def __init__(
        self,
        service: cri.RuntimeService,
        context: cri.RuntimeContext,
        settings: NodeSettings,
        folders: Folders,
        plugins: PluginDirectory,
        cpus: CpuManager | None,
    ) -> None:
        self.service, self.client, self.scope, self.settings = service, context.client, context.scope, settings
        self.folders, self.plugins, self.cpus = folders, plugins, cpus
        self._random, self._prefix = self.scope.random("containers"), f"{settings.runtime.name}://"

    def new_id(self) -> str:
        return f"{self._prefix}{self._random.getrandbits(256):064x}"

    def started(self, container_id: str) -> bool:
        """Whether this runtime started the container, perhaps under an earlier agent."""
        return container_id.startswith(self._prefix)


class RealSandbox(Sandbox):
    stateless = False
    ip = ""
    running: cri.PodSandbox | None = None

    def __init__(self, node: NodeResources, host: PodHost, on_stop: Callable[[], object]) -> None:
        self._node, self.host, self._uid, self._on_stop = node, host, uid_of(host.pod), on_stop
        self.instances: dict[str, RealInstance] = {}  # the latest of each container
        self._volumes = PodVolumes(host, node.client, node.service, node.folders, node.plugins)
        self._images: dict[str, cri.Image] = {}  # by container
        self._pulls: dict[str, asyncio.Task[cri.Image | Exception]] = {}

    def manages(self, container: Obj, role: Role, container_id: str) -> bool:
        return self._node.started(container_id)

    def adopt(self, container: Obj, role: Role, attempt: int, container_id: str, started_at: float) -> Instance:
        return EndedInstance(container_id, started_at, Exit(255, "Unknown"))  # it ended with the earlier agent

    def admit(self) -> None:
        pod = self.host.pod
        if self._node.cpus and dig(pod, "status", "qosClass") == "Guaranteed":
            requests = {
                container["name"]: quantities.millis(dig(container, "resources", "requests", "cpu") or "0")
                for container, role in containers_of(pod)
                if role in ("main", "sidecar")
            }
            whole = {name: millis // 1000 for name, millis in requests.items() if millis and millis % 1000 == 0}
            self._node.cpus.allocate(self._uid, whole)

    async def set_up(self, now: float) -> None:
        await self._volumes.refresh(now)
        if self.running:
            return
        pod, folders = self.host.pod, self._node.folders
        config = cri.SandboxConfig(
            pod=pod,
            hostname=self._hostname(),
            ip=self.host.ip,
            host_ip=self.host.host_ip,
            folder=folders.pod(self._uid),
            node_root=folders.node(node_name_of(pod)),
            record=self.host.record,
        )
        try:
            config.folder.mkdir(parents=True, exist_ok=True)
            self.running = await self._node.service.run_sandbox(config)
        except OSError as error:
            self.host.wake_at(now + RETRY_SECONDS)
            raise ContainerWaiting("FailedCreatePodSandBox", f"Failed to create pod sandbox: {error}") from None
        self.ip = self.running.reported_ip

    def _hostname(self) -> str:
        return self.host.pod["spec"].get("hostname") or name_of(self.host.pod)

    async def needs_pull(self, container: Obj, role: Role) -> bool:
        if image := await self._node.service.images.status(container.get("image", "")):
            self._images[container["name"]] = image
        return image is None or (container.get("imagePullPolicy") == "Always" and not image.local)

    def pull(self, container: Obj, role: Role, began: float, now: float) -> bool:
        async def fetch() -> cri.Image | Exception:
            try:
                return await self._node.service.images.pull(container.get("image", ""), ())
            except (OSError, InputError) as error:
                return error
            finally:
                self.host.wake()

        name = container["name"]
        if name not in self._pulls:
            self._pulls[name] = self._node.scope.spawn_outside(fetch(), f"pulling {container.get('image')}")
        if not self._pulls[name].done():
            return False
        if isinstance(result := self._pulls[name].result(), Exception):
            raise ContainerWaiting("ErrImagePull", str(result))
        self._images[name] = result
        del self._pulls[name]
        return True

    async def start(self, container: Obj, role: Role, attempt: int, now: float) -> Instance:
        assert self.running
        name, node = container["name"], self._node
        log_path = node.folders.log_file(self.host.pod, name, attempt)
        message_file = entry(node.folders.pod(self._uid) / "termination-logs", name)
        try:
            config = await self._config(self.running, container, message_file)
            log = LogWriter(log_path, node.settings, node.scope.now)
            try:
                started = await self.running.start_container(config)
            except BaseException:
                log.close()
                raise
        except cri.StartError as error:
            why = f"unable to start container process: {error}"
            return EndedInstance(config.id, now, Exit(START_ERROR, "StartError", why), start_error=why)
        except LookupError as error:
            raise ContainerWaiting("CreateContainerConfigError", str(error)) from None
        except (OSError, ValueError) as error:
            raise ContainerWaiting("CreateContainerError", str(error)) from None
        finally:
            for stale in log_files(log_path.parent, attempt - 2):
                stale.unlink()
        if node.cpus:
            node.cpus.add_container(config.id, self._uid, name)
        instance = RealInstance(node.scope, self.host, self.running, started, config, container, log, message_file)
        self.instances[name] = instance
        return instance

    async def _config(self, sandbox: cri.PodSandbox, container: Obj, message_file: Path) -> cri.ContainerConfig:
        name = container["name"]
        image = self._images[name]
        if image.needs_command and not container.get("command"):
            raise ContainerWaiting("CreateContainerError", image.needs_command)
        addresses = sandbox.ip, sandbox.host_ip
        variables = await environment_of(container, self.host, addresses, sandbox.variables(name, image))
        command, args = ([expand(word, variables) for word in container.get(key, ())] for key in ("command", "args"))
        message_file.parent.mkdir(exist_ok=True)
        message_file.write_bytes(b"")
        message_file.chmod(0o666)
        message_path = absolute(container.get("terminationMessagePath") or "/dev/termination-log")
        working_dir = container.get("workingDir") or image.working_dir
        return cri.ContainerConfig(
            id=self._node.new_id(),
            name=name,
            image=image,
            command=[*command, *args] if command else [*image.entrypoint, *(args or image.cmd)],
            env={**image.env, "HOSTNAME": self._hostname(), **variables},
            working_dir=working_dir and absolute(working_dir),
            mounts=[*self._volumes.mounts_of(container, variables), cri.Mount(message_file, message_path)],
            streams=StreamOptions(stdin=container.get("stdin", False), tty=container.get("tty", False)),
            security=cri.Security(),
            resources=self._resources(container),
        )

    def _resources(self, container: Obj) -> cri.Resources:
        cpus = self._node.cpus.cpus_of(self._uid, container["name"]) if self._node.cpus else ()
        return cri.Resources(cpus, quantities.value(dig(container, "resources", "limits", "memory") or "0"))

    def update_resources(self) -> None:
        for instance in self.instances.values():
            if instance.is_running:
                instance.container.update(self._resources(instance.spec))

    async def stop(self) -> None:
        for pull in self._pulls.values():
            pull.cancel()
        running, self.running = self.running, None
        if running:
            await running.stop()
        await self._volumes.unmount()
        self._on_stop()
        if self._node.cpus and not self._node.scope.stopped:  # the next agent starts its containers on the same CPUs
            self._node.cpus.release(self._uid)
