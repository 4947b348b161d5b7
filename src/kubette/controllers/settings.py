"""What controllers are told from outside."""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import dataclass

from kubette.api.interfaces import Tokens
from kubette.controllers.providers import LoadBalancers, LoopbackLoadBalancers, VolumeBackend


@dataclass(frozen=True)
class Settings:
    """Keys come as callables, since their libraries are slow to import. Without them, their controllers are skipped."""

    root_ca: Callable[[], str] | None = None  # PEM
    ca_key: Callable[[], str] | None = None  # PEM, the key of `root_ca`
    tokens: Callable[[], Tokens] | None = None
    # UIDs of owners that count as alive although they are absent, as in a partial dump of a cluster.
    assumed_owners: Container[str] = frozenset()
    # Whether a node must send heartbeats even if it has never had a Lease, as in a cluster of real kubelets.
    require_heartbeats: bool = False
    node_grace_seconds: float = 50
    terminated_pod_limit: int = 12_500
    event_seconds: float = 3600
    event_bytes: int = 64 << 20
    load_balancers: Callable[[], LoadBalancers] | None = LoopbackLoadBalancers
    # What stands behind the built-in storage driver. With none, its volumes exist only as objects.
    volumes: VolumeBackend | None = None
    attachment_check_seconds: float | None = 60  # None turns the check off
