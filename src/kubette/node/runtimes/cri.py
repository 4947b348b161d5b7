"""The container runtime interface: what the kubelet asks of a runtime that runs real processes.

The kubelet reads the pod's spec and the API. It prepares volumes, works out each container's command, environment and
user, runs probes and hooks, and writes logs. A runtime is handed the results, and only starts, signals, execs, dials
and measures. The simulated runtime starts nothing, so it implements `kubelet.runtime` instead.
"""

from __future__ import annotations

import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple, Protocol

from kubette.api.client import Client
from kubette.api.objects import Obj
from kubette.api.streams import Session, StreamOptions
from kubette.client.informer import Informers
from kubette.tasks import Scope

LOOPBACK = "127.0.0.1"


class ContainerWaiting(Exception):
    """The pod or container cannot go on, for this reason of upstream's."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason, self.message = reason, message


class StartError(Exception):
    """The container was created, but its command could not be run."""


@dataclass(frozen=True, kw_only=True)
class Image:
    id: str = ""  # for the imageID in a container's status
    name: str = ""  # in full, such as docker.io/library/nginx:latest
    size: int = 0
    entrypoint: Sequence[str] = ()
    cmd: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    user: str = ""  # USER or USER:GROUP, as names or numbers
    working_dir: str = ""
    stop_signal: str = ""
    local: bool = False  # stands for this machine's own programs, and is never pulled
    needs_command: str = ""  # why a container must have a command of its own to run it


class ImageService(Protocol):
    async def status(self, image: str) -> Image | None:
        """None if it has to be pulled. Raises `ContainerWaiting` if it may not run at all."""

    async def pull(self, image: str, secrets: Sequence[Obj]) -> Image:
        """With the pod's pull Secrets, in order. Raises OSError or `InputError`, and may be cancelled."""


class Recorder(Protocol):
    def __call__(self, event_type: str, reason: str, message: str, container: str = "") -> None:
        """Records an event for the pod."""


@dataclass(frozen=True, kw_only=True)
class SandboxConfig:
    pod: Obj  # for its identity, ports, sysctls, shareProcessNamespace, hostNetwork, hostPID and hostIPC
    hostname: str
    ip: str  # free in the node's pod CIDR, or the node's own with hostNetwork
    host_ip: str
    folder: Path  # the pod's, removed with it; the kubelet uses volumes/, etc/ and termination-logs/ in it
    record: Recorder


class Mount(NamedTuple):
    source: Path
    target: str  # absolute, in the container
    read_only: bool = False
    sub_path: str = ""  # made as a folder if it is missing; neither it nor a link in it may lead out of `source`
    name: str = ""  # of the pod's volume
    projected: bool = False  # the kubelet's own files, among which a mount point may be made though they are read-only


@dataclass(frozen=True, kw_only=True)
class Security:
    user: str = ""  # runAsUser, or else the image's user: a number, or a name to look up in the image
    group: str = ""  # likewise; if empty, the user's own group in the image
    supplemental_groups: Sequence[int] = ()  # with fsGroup
    image_groups: bool = True  # whether the user also has the groups that the image's /etc/group gives it
    add_capabilities: Sequence[str] = ()  # as the spec has them: no CAP_ prefix, and perhaps ALL
    drop_capabilities: Sequence[str] = ()
    privileged: bool = False
    read_only_root: bool = False
    no_new_privileges: bool = False
    seccomp: str = "Unconfined"  # or RuntimeDefault, or Localhost


class Resources(NamedTuple):
    cpus: Sequence[int] = ()  # to pin it to; all if empty
    memory_limit: int = 0  # bytes; none if 0


@dataclass(frozen=True, kw_only=True)
class ContainerConfig:
    id: str
    name: str
    image: Image
    command: Sequence[str]  # whole and expanded
    env: Mapping[str, str]  # whole, but for HOME and TERM, which the runtime adds where they are missing
    working_dir: str  # made if it is missing; empty for the runtime's default
    mounts: Sequence[Mount]
    streams: StreamOptions
    security: Security
    resources: Resources
    target: Container | None = None  # the container whose processes an ephemeral one sees


class Stats(NamedTuple):
    cpu_seconds: float  # since the container started
    memory: int  # bytes


class Container(ABC):
    """One run of a container."""

    session: Session  # the main process's streams and exit code, which is 128 + N after signal N
    writable_layer: Path  # holds what it has written outside its volumes; it need not exist
    oom_killed = False  # known once `session.wait()` has returned

    @abstractmethod
    def signal(self, number: int) -> None:
        """For the main process. After SIGKILL, no process of the container is left."""

    @abstractmethod
    async def exec(self, command: Sequence[str], options: StreamOptions) -> Session:
        """It ends with the container at the latest. Raises OSError or `StartError`."""

    @abstractmethod
    def stats(self) -> Stats:
        """Raises OSError."""

    @abstractmethod
    def update(self, resources: Resources) -> None: ...

    @abstractmethod
    async def remove(self) -> None:
        """Called once, when the main process has ended or the agent stops. Kills what is left and closes `session`."""


class PodSandbox(ABC):
    ip: str  # as the pod's containers are told
    host_ip: str

    @property
    def reported_ip(self) -> str:
        """For the pod's status."""
        return self.ip

    def variables(self, container: str, image: Image) -> Mapping[str, str]:
        """The runtime's own variables. Unlike an image's, they can be used as `$(NAME)` in the spec."""
        return {}

    @abstractmethod
    async def start_container(self, config: ContainerConfig) -> Container:
        """On a fresh file system. Raises `StartError`, `ContainerWaiting`, or OSError for a CreateContainerError."""

    @abstractmethod
    async def dial(self, port: int, host: str = "") -> socket.socket:
        """A connected, non-blocking TCP socket, to the pod's IP unless a host is given. Raises OSError.

        The host comes from a probe or a hook, and means what it would to the pod's node.
        """

    async def dial_loopback(self, port: int) -> socket.socket:
        """The same, to the pod's own loopback, for port-forward."""
        return await self.dial(port)

    @abstractmethod
    async def stop(self) -> None:
        """No container runs in it or will again."""


class RuntimeContext(NamedTuple):
    client: Client
    scope: Scope
    informers: Informers
    root: Path  # the node's folder; the kubelet uses pods/, nodes/ and volumes/ in it
    api_url: Callable[[], str]  # empty for a cluster with no sockets
    temporary: bool = False  # the folder is a "kubette-node-*" in the temporary folder, and lasts only for this agent
    standalone: bool = False  # the agent has joined a cluster that is not its own


class RuntimeService(ABC):
    """Its constructor takes a `RuntimeContext` and the runtime's own settings, and raises `InputError`."""

    images: ImageService
    # With a pod network, containers get /etc/hosts, /etc/hostname, /etc/resolv.conf and the variables of Services.
    pod_network = False
    cluster_dns = ""
    node_dns = ""  # for pods that do not use the cluster's names

    @abstractmethod
    async def run_sandbox(self, config: SandboxConfig) -> PodSandbox:
        """Raises OSError, and is then tried again."""

    @abstractmethod
    async def set_ownership(self, path: Path, fs_group: int | None = None, *, read_only: bool = False) -> None:
        """Gives what kubette's user made, at or under the path, to the containers' root. Raises OSError.

        With `fs_group`, all of it also gets that group, which may read it, and write it unless it is `read_only`.
        Folders then get the setgid bit.
        """

    @abstractmethod
    async def mount_tmpfs(self, folder: Path, size: int) -> None:
        """With mode 1777, for containers to see, until the folder is removed. 0 is no size limit. Raises OSError."""

    @abstractmethod
    async def disk_usage(self, folders: Sequence[Path]) -> list[int]:
        """The bytes under each, whoever owns them. 0 for one that is missing. Raises OSError."""

    @abstractmethod
    async def remove_tree(self, folder: Path) -> None:
        """Whoever owns what is in it, and without blocking the event loop. It need not exist."""

    @abstractmethod
    def resolve(self, namespace: str, name: str, port: int) -> tuple[str, int] | None:
        """As `ServiceResolver`."""

    @abstractmethod
    def close(self) -> None:
        """The last call. No process is left when it returns, and no temporary folder."""


def image_matches(pattern: str, image: str) -> bool:
    """A pattern with no tag matches any, and an image with no tag has the tag "latest"."""
    named = image.partition("@")[0]
    repository = named.rpartition(":")[0] if ":" in named.rpartition("/")[2] else named
    tagged = f"{named}:latest" if named == repository else named
    return any(fnmatchcase(spelling, pattern) for spelling in (image, tagged, repository))


def mapped_command(commands: Mapping[str, Sequence[str]], image: str) -> Sequence[str]:
    """That of the last pattern that matches the image. Empty if none does."""
    return next((commands[pattern] for pattern in reversed(list(commands)) if image_matches(pattern, image)), ())
