"""What the pod lifecycle asks of whatever runs its pods: a sandbox for each pod, and container instances in it.

There are two implementations. `kuberuntime` runs real pods on any runtime that has the interface of `runtimes.cri`. The
simulated runtime computes what would happen from a script and the time.

The lifecycle polls. A runtime that knows when its answer will change says so with `wake_at`, and one that learns it
from outside calls `wake`. So a container that simply runs costs no task and no timer.
"""

from __future__ import annotations

import socket
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Collection, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from kubette.api import types
from kubette.api.errors import quote
from kubette.api.objects import EMPTY, Obj, dig
from kubette.api.pods import Amounts, amounts_of, combine_containers
from kubette.api.streams import LogOptions, Session, StreamOptions
from kubette.api.types import Node, Pod
from kubette.api.usage import Usage
from kubette.node.runtimes.cri import Image

if TYPE_CHECKING:
    from kubette.node.kubelet.sources import Sources

Role = Literal["init", "sidecar", "main", "ephemeral"]
ProbeKind = Literal["startup", "liveness", "readiness"]
KILLED, TERMINATED = 137, 143  # exit codes after SIGKILL and SIGTERM
FIRST_BACKOFF, LAST_BACKOFF = 10, 300


class Exit(NamedTuple):
    code: int
    reason: str = ""  # by default, Completed or Error
    message: str = ""


class PodHost(Protocol):
    """The lifecycle, as the runtime sees it."""

    pod: Pod  # the latest version
    node: Node
    ip: str  # allocated to it
    sources: Sources

    @property
    def host_ip(self) -> str: ...

    def wake(self) -> None: ...

    def wake_at(self, when: float) -> None:
        """Holds until the next poll only."""

    def record(self, event_type: str, reason: str, message: str, container: str = "") -> None: ...

    def evict(self, why: str) -> None: ...


class Instance(ABC):
    """One run of a container."""

    id: str
    started_at: float
    image: Image | None = None  # if it is a real one
    start_error = ""  # why its command could not be run, in which case it has exited already

    @abstractmethod
    def exit(self, now: float) -> Exit | None: ...

    @abstractmethod
    def terminate(self, now: float) -> None: ...

    @abstractmethod
    def kill(self) -> None: ...

    @abstractmethod
    def probe(self, kind: ProbeKind, probe: types.Probe | None, now: float) -> bool | None:
        """The verdict once a threshold is reached, and None before."""

    @abstractmethod
    def hook(self, name: str, handler: Obj) -> str | None:
        """Runs the handler once. None while it runs, then why it failed, or "" if it did not."""

    @abstractmethod
    def resize(self, resources: types.ResourceRequirements) -> None: ...


class Sandbox(ABC):
    stateless: bool  # whether the pod's status says all there is to know, so that at rest it needs no sandbox
    retries_pulls: bool  # whether a pull that failed may go differently next time
    ip: str | None = None  # for the pod's status, if that is not simply the one that it was allocated

    @abstractmethod
    def manages(self, container: types.Container, role: Role, container_id: str) -> bool:
        """False for a container that something else started, which is then left as it was found."""

    @abstractmethod
    def adopt(
        self, container: types.Container, role: Role, attempt: int, container_id: str, started_at: float
    ) -> Instance:
        """The instance that a pod's status says is running."""

    @abstractmethod
    def admit(self) -> None:
        """Reserve what the pod needs of the machine, or raise `ContainerWaiting`."""

    @abstractmethod
    async def set_up(self, now: float) -> None:
        """Prepare the volumes and the network, or bring them up to date, or raise `ContainerWaiting`."""

    @abstractmethod
    async def needs_pull(self, container: types.Container, role: Role) -> bool:
        """Raises `ContainerWaiting`."""

    @abstractmethod
    def pull(self, container: types.Container, role: Role, began: float, now: float) -> Image | None:
        """The outcome of the pull that began then, which the first call starts. Raises `ContainerWaiting`."""

    @abstractmethod
    async def start(self, container: types.Container, role: Role, attempt: int, now: float) -> Instance:
        """Raises `ContainerWaiting`."""

    @abstractmethod
    async def stop(self) -> None:
        """No container runs or will run again. Logs stay."""


class ContainerRuntime(ABC):
    @abstractmethod
    def simulates(self, pod: Pod) -> bool:
        """Whether a sandbox that is made for it now is stateless."""

    @abstractmethod
    def sandbox(self, host: PodHost) -> Sandbox: ...

    @abstractmethod
    def leaves_alone(self, pod: Pod) -> bool:
        """A shortcut for a Ready pod: True if nothing will ever happen to it by itself."""

    @abstractmethod
    def changed(self, pod: Pod, *, deleted: bool) -> None:
        """A new version of the pod was seen. A deleted one has no running container left."""

    @abstractmethod
    async def prune(self, pod_uids: Collection[str]) -> None:
        """Drop what an earlier agent kept for any pod but these."""

    @abstractmethod
    def logs(
        self, pod: Pod, container: str, attempt: int, state: Obj, options: LogOptions
    ) -> AsyncGenerator[bytes, None]:
        """Of the instance with this running or terminated state. `limit_bytes` and `since_seconds` are dealt with."""

    @abstractmethod
    async def exec(self, pod: Pod, container: str, command: Sequence[str], options: StreamOptions) -> Session: ...

    @abstractmethod
    def attach(self, pod: Pod, container: str, options: StreamOptions) -> Session: ...

    @abstractmethod
    async def dial(self, pod: Pod, port: int, *, loopback: bool) -> socket.socket:
        """To the pod's IP, or first to its own loopback."""

    @abstractmethod
    def usage(self, pod: Pod, container: str) -> Usage | None:
        """Of a running container."""

    @abstractmethod
    def resolve(self, namespace: str, name: str, port: int) -> tuple[str, int] | None:
        """As `ServiceResolver`."""


def backoff_seconds(failures: int) -> int:
    """After so many crashes or failed pulls in a row."""
    return min(FIRST_BACKOFF << min(failures - 1, 5), LAST_BACKOFF)


def containers_of(pod: Pod) -> list[tuple[types.Container, Role]]:
    """In the order in which they start."""
    spec = pod["spec"]
    found: list[tuple[types.Container, Role]] = [
        (each, "sidecar" if each.get("restartPolicy") == "Always" else "init")
        for each in spec.get("initContainers", ())
    ]
    found += [(each, "main") for each in spec["containers"]]
    found += [(each, "ephemeral") for each in spec.get("ephemeralContainers", ())]
    return found


def port_of(handler: Obj, container: types.Container) -> int:
    """Of a probe or a hook, or 0 if it has none. Raises LookupError for a name that the container does not declare."""
    port: int | str = next((handler[kind]["port"] for kind in ("httpGet", "tcpSocket", "grpc") if kind in handler), 0)
    if not isinstance(port, str):
        return port
    for declared in container.get("ports", ()):
        if declared.get("name") == port:
            return declared["containerPort"]
    raise LookupError(f"the container has no port named {quote(port)}")


def errored_probe(kind: ProbeKind, why: object) -> str:
    """For a probe that could not be tried. A kubelet counts that as neither a success nor a failure."""
    return f"{kind.capitalize()} probe errored and resulted in unknown state: {why}"


def summed_limits(pod: Pod) -> Amounts:
    """Of the containers that run at one time. One that has no limit adds nothing."""
    return combine_containers(pod["spec"], lambda container: amounts_of(dig(container, "resources", "limits")))


def statuses_of(pod: Pod) -> dict[str, Obj]:
    """Every container's status, by name."""
    status: Obj = pod.get("status") or EMPTY
    lists = ("initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses")
    return {entry["name"]: entry for key in lists for entry in status.get(key, ())}
