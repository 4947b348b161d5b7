"""Everything that can be chosen about a cluster, whether by flag, argument or marker."""

from __future__ import annotations

import difflib
import ipaddress
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from kubette.api.errors import InputError
from kubette.api.objects import Obj
from kubette.cluster.wiring.observing import Observing
from kubette.controllers.names import CONTROLLERS
from kubette.controllers.settings import Settings
from kubette.formats.files import Document, FilePath
from kubette.node.settings import NodeSettings
from kubette.store.etcd.settings import EtcdSettings

if TYPE_CHECKING:
    from kubette.cluster.faults.spec import FaultSpec
    from kubette.cluster.snapshot import Snapshot
    from kubette.registry.registry import Registry
    from kubette.scheduler.config.loading import SchedulerConfig

COMPONENTS = ("scheduler", "controllers", "node")
DEFAULT_NODES, MAX_NODES = 3, 100_000


@dataclass(frozen=True)
class Options:
    nodes: int | None = None  # None: the default for a new cluster, and no more for one that is restored
    manifests: Sequence[Document] = ()
    disable: Sequence[str] = ()
    disable_admission: Sequence[str] = ()
    like: str | None = None
    seed: int | None = None
    frozen_at: float | None = None
    snapshot: Snapshot | None = None
    data_dir: Path | None = None
    etcd: EtcdSettings | None = None
    serve: bool = True  # without it there are no sockets
    host: str = "127.0.0.1"
    port: int = 0
    advertise_address: str | None = None  # where pods and other machines reach this server
    names: Sequence[str] = ()  # further names in the server's certificate
    services: Mapping[str, str] = field(default_factory=dict)
    faults: Sequence[FaultSpec] = ()
    scheduler_config: FilePath | Obj | SchedulerConfig | None = None
    controllers: Settings = field(default_factory=Settings)
    node: NodeSettings = field(default_factory=NodeSettings)
    events: bool = True  # whether the scheduler and controllers record Events
    # Their writes skip validation and managedFields, for objects that another version of Kubernetes accepted.
    unvalidated_users: Collection[str] = ()
    observing: Observing = field(default_factory=Observing)
    intercept: Callable[[Registry], object] | None = None  # adds interceptors, before any component starts

    def __post_init__(self) -> None:
        _check_names(self.disable, [*COMPONENTS, "metrics", *CONTROLLERS])
        if self.disable_admission:
            from kubette.admission.plugins import PLUGIN_NAMES

            _check_names(self.disable_admission, PLUGIN_NAMES)
        if self.like not in (None, "kind"):
            raise InputError(f"a cluster can be like 'kind', but not like {self.like!r}")
        if self.nodes is not None and not 0 <= self.nodes <= MAX_NODES:
            raise InputError(f"the number of nodes must be from 0 to {MAX_NODES}, not {self.nodes}")
        if not 0 <= self.port <= 65535:
            raise InputError(f"the port must be from 0 to 65535, not {self.port}")
        if self.advertise_address is not None and not is_routable(self.advertise_address):
            why = "it must be an IP address that other machines can reach"
            raise InputError(f"cannot advertise {self.advertise_address!r}: {why}")
        if self.etcd:
            self._check_shared()

    @property
    def serves_metrics_api(self) -> bool:
        return self.like != "kind" and "metrics" not in self.disable and "node" not in self.disable

    def runs_controller(self, name: str) -> bool:
        return "controllers" not in self.disable and name not in self.disable

    def _check_shared(self) -> None:
        if self.data_dir:
            raise InputError("a cluster is stored in etcd or in a data directory, not both")
        if self.seed is not None:
            raise InputError("a seed cannot be used with etcd: servers that share one would hand out the same UIDs")
        if self.node.runtime.service:
            raise InputError("on etcd the agent moves between servers, and processes cannot: use `kubette node`")


def _check_names(disabled: Sequence[str], known: Sequence[str]) -> None:
    for name in disabled:
        if name not in known:
            hint = "".join(f" (did you mean {close}?)" for close in difflib.get_close_matches(name, known, 1))
            raise InputError(f"cannot disable {name!r}{hint}: the names are {', '.join(known)}")


def split_names(names: str | Sequence[str]) -> list[str]:
    """From text with commas, or from several such."""
    parts = ",".join([names] if isinstance(names, str) else names).split(",")
    return [part.strip() for part in parts if part.strip()]


def is_routable(address: str) -> bool:
    """Whether it is an IP address that Endpoints may hold."""
    try:
        ip = ipaddress.ip_address(address)
    except ValueError:
        return False
    return not (ip.is_loopback or ip.is_unspecified or ip.is_link_local or ip.is_multicast)
