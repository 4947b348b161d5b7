"""A real pod: its volumes, its images, the runtime's sandbox, and the configuration of each container."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from kubette.api import quantities, types
from kubette.api.errors import ApiError, InputError, quote
from kubette.api.objects import Obj, dig, namespace_of, uid_of
from kubette.api.resources import SECRETS, SERVICES
from kubette.api.streams import StreamOptions
from kubette.api.types import Pod
from kubette.node.kubelet.cpu_manager import CpuManager
from kubette.node.kubelet.environment import environment_of, expand, service_variables
from kubette.node.kubelet.folders import Folders, absolute, entry
from kubette.node.kubelet.kuberuntime import dns
from kubette.node.kubelet.kuberuntime.eviction import StorageLimit, storage_limits
from kubette.node.kubelet.kuberuntime.instance import EndedInstance, RealInstance, memory_limit_of
from kubette.node.kubelet.log_files import log_files
from kubette.node.kubelet.logs import LogWriter
from kubette.node.kubelet.runtime import Exit, Instance, PodHost, Role, Sandbox, containers_of
from kubette.node.kubelet.security import check_non_root, security_of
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
        self._services = context.informers[SERVICES] if service.pod_network else None
        self._random, self._prefix = self.scope.random("containers"), f"{settings.runtime.name}://"

    def new_id(self) -> str:
        return f"{self._prefix}{self._random.getrandbits(256):064x}"

    def started(self, container_id: str) -> bool:
        """Whether this runtime started the container, perhaps under an earlier agent."""
        return container_id.startswith(self._prefix)

    async def service_variables(self, pod: Pod) -> dict[str, str]:
        if self._services is None:
            return {}
        await self._services.synced()
        api = self._services.get("default", "kubernetes")
        linked = self._services.list(namespace_of(pod)) if pod["spec"].get("enableServiceLinks", True) else []
        return service_variables([api, *linked] if api else linked)


class _Pull(NamedTuple):
    began: float
    image: str
    task: asyncio.Task[cri.Image | Exception]


class RealSandbox(Sandbox):
    stateless = False
    retries_pulls = True
    ip = ""
    running: cri.PodSandbox | None = None

    def __init__(self, node: NodeResources, host: PodHost, on_stop: Callable[[], object]) -> None:
        self._node, self.host, self._uid, self._on_stop = node, host, uid_of(host.pod), on_stop
        self.instances: dict[str, RealInstance] = {}  # the latest of each container
        self._volumes = PodVolumes(host, node.client, node.service, node.folders, node.plugins)
        self._images: dict[str, cri.Image] = {}  # by container
        self._pulls: dict[str, _Pull] = {}
        self._etc_files: dict[str, Path] = {}  # by their path in a container

    def manages(self, container: types.Container, role: Role, container_id: str) -> bool:
        return self._node.started(container_id)

    def adopt(
        self, container: types.Container, role: Role, attempt: int, container_id: str, started_at: float
    ) -> Instance:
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
        try:
            self.running = await self._run_sandbox()
        except OSError as error:
            self.host.wake_at(now + RETRY_SECONDS)
            raise ContainerWaiting("FailedCreatePodSandBox", f"Failed to create pod sandbox: {error}") from None
        self.ip = self.running.reported_ip

    async def _run_sandbox(self) -> cri.PodSandbox:
        pod, folders, service = self.host.pod, self._node.folders, self._node.service
        config = cri.SandboxConfig(
            pod=pod,
            hostname=dns.hostname_of(pod),
            ip=self.host.ip,
            host_ip=self.host.host_ip,
            folder=folders.pod(self._uid),
            record=self.host.record,
        )
        config.folder.mkdir(parents=True, exist_ok=True)
        if service.pod_network:
            await self._write_etc_files(config)
        return await service.run_sandbox(config)

    async def _write_etc_files(self, config: cri.SandboxConfig) -> None:
        service, folder = self._node.service, config.folder / "etc"
        texts = {
            "hosts": dns.hosts_file(self.host.pod, config.ip),
            "hostname": f"{config.hostname}\n",
            "resolv.conf": dns.resolv_conf(self.host.pod, service.cluster_dns, service.node_dns),
        }
        if folder.exists():
            await service.remove_tree(folder)
        folder.mkdir()
        for name, text in texts.items():
            path = self._etc_files[f"/etc/{name}"] = folder / name
            path.write_text(text)
            path.chmod(0o644)
        await service.set_ownership(folder)

    async def needs_pull(self, container: types.Container, role: Role) -> bool:
        name, policy = container.get("image", ""), container.get("imagePullPolicy")
        try:
            image = await self._node.service.images.status(name)
        except (OSError, InputError) as error:
            raise ContainerWaiting("ImageInspectError", f"Failed to inspect image {quote(name)}: {error}") from None
        if image:
            self._images[container["name"]] = image
        elif policy == "Never":
            why = f"Container image {quote(name)} is not present with pull policy of Never"
            raise ContainerWaiting("ErrImageNeverPull", why)
        return image is None or (policy == "Always" and not image.local)

    def pull(self, container: types.Container, role: Role, began: float, now: float) -> cri.Image | None:
        name, image = container["name"], container.get("image", "")
        pull = self._pulls.get(name)
        if pull is None or (pull.began, pull.image) != (began, image):
            if pull:
                pull.task.cancel()
            task = self._node.scope.spawn_outside(self._fetch(image), f"pulling {image}")
            task.add_done_callback(lambda _: self.host.wake())
            pull = self._pulls[name] = _Pull(began, image, task)
        if not pull.task.done():
            return None
        if isinstance(result := pull.task.result(), Exception):
            raise ContainerWaiting("ErrImagePull", str(result))
        self._images[name] = result
        del self._pulls[name]
        return result

    async def _fetch(self, image: str) -> cri.Image | Exception:
        try:
            return await self._node.service.images.pull(image, await self._pull_secrets())
        except (OSError, InputError) as error:
            return error

    async def _pull_secrets(self) -> list[Obj]:
        pod = self.host.pod
        secrets: list[Obj] = []
        missing = []
        for name in (each["name"] for each in pod["spec"].get("imagePullSecrets", ()) if each.get("name")):
            try:
                secrets.append(await self._node.client.get(SECRETS, namespace_of(pod), name))
            except ApiError:
                missing.append(name)
        if missing:
            problem = f"Unable to retrieve some image pull secrets ({', '.join(missing)})"
            message = f"{problem}; attempting to pull the image may not succeed."
            self.host.record("Warning", "FailedToRetrieveImagePullSecret", message)
        return secrets

    async def start(self, container: types.Container, role: Role, attempt: int, now: float) -> Instance:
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
            failed = EndedInstance(config.id, now, Exit(START_ERROR, "StartError", why), start_error=why)
            failed.image = config.image
            return failed
        except LookupError as error:
            raise ContainerWaiting("CreateContainerConfigError", str(error)) from None
        except (OSError, ValueError) as error:
            self.host.wake_at(now + RETRY_SECONDS)
            raise ContainerWaiting("CreateContainerError", str(error)) from None
        finally:
            for stale in log_files(log_path.parent, attempt - 2):
                stale.unlink()
        if node.cpus:
            node.cpus.add_container(config.id, self._uid, name)
        instance = RealInstance(node.scope, self.host, self.running, started, config, container, log, message_file)
        self.instances[name] = instance
        return instance

    async def _config(
        self, sandbox: cri.PodSandbox, container: types.Container, message_file: Path
    ) -> cri.ContainerConfig:
        name = container["name"]
        image = self._images[name]
        if image.needs_command and not container.get("command"):
            raise ContainerWaiting("CreateContainerError", image.needs_command)
        pod = self.host.pod
        check_non_root(pod, container, None if image.local else image.user)
        inherited = {**await self._node.service_variables(pod), **sandbox.variables(name, image)}
        variables = await environment_of(container, self.host, (sandbox.ip, sandbox.host_ip), inherited)
        command, args = ([expand(word, variables) for word in dig(container, key) or ()] for key in ("command", "args"))
        security = security_of(pod, container, image.user)
        working_dir = container.get("workingDir") or image.working_dir
        return cri.ContainerConfig(
            id=self._node.new_id(),
            name=name,
            image=image,
            command=[*command, *args] if command else [*image.entrypoint, *(args or image.cmd)],
            env={**image.env, "HOSTNAME": dns.hostname_of(pod), **variables},
            working_dir=working_dir and absolute(working_dir),
            mounts=self._mounts(container, variables, message_file, read_only_root=security.read_only_root),
            streams=StreamOptions(stdin=container.get("stdin", False), tty=container.get("tty", False)),
            security=security,
            resources=cri.Resources(self._cpus_of(name), memory_limit_of(container.get("resources", {}), pod)),
            target=self._target_of(container),
        )

    def _mounts(
        self, container: types.Container, variables: Mapping[str, str], message_file: Path, *, read_only_root: bool
    ) -> list[cri.Mount]:
        mounts = self._volumes.mounts_of(container, variables)
        taken = {mount.target for mount in mounts}
        for target, source in self._etc_files.items():
            if target not in taken:
                mounts.append(cri.Mount(source, target, read_only_root and target != "/etc/hosts"))
        message_file.parent.mkdir(exist_ok=True)
        message_file.write_bytes(b"")
        message_file.chmod(0o666)
        message_path = absolute(container.get("terminationMessagePath") or "/dev/termination-log")
        return [*mounts, cri.Mount(message_file, message_path)]

    def _target_of(self, container: types.Container) -> cri.Container | None:
        if not (name := dig(container, "targetContainerName")):
            return None
        if (target := self.instances.get(name)) is None or not target.is_running:
            raise ContainerWaiting("CreateContainerConfigError", f"unable to find target container {name}")
        return target.container

    def _cpus_of(self, container: str) -> Sequence[int]:
        return self._node.cpus.cpus_of(self._uid, container) if self._node.cpus else ()

    def storage_limits(self) -> list[StorageLimit]:
        pod, folders = self.host.pod, self._node.folders
        written = {
            name: [entry(folders.logs(pod), name), instance.container.writable_layer]
            for name, instance in self.instances.items()
        }
        return storage_limits(pod, self._volumes.empty_dirs, written)

    def pin_containers(self) -> None:
        for name, instance in self.instances.items():
            instance.pin(self._cpus_of(name))

    async def stop(self) -> None:
        for pull in self._pulls.values():
            pull.task.cancel()
        running, self.running = self.running, None
        if running:
            await running.stop()
        await self._volumes.unmount()
        self._on_stop()
        if self._node.cpus and not self._node.scope.stopped:  # the next agent starts its containers on the same CPUs
            self._node.cpus.release(self._uid)
