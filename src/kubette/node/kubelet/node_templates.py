"""Node objects, complete as a kubelet would register them."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import Any, cast

from kubette.api import quantities
from kubette.api.errors import InputError
from kubette.api.objects import EMPTY, Obj
from kubette.api.pods import HOSTNAME_LABEL, ZONE_LABEL
from kubette.api.schema_data import KUBERNETES_VERSION
from kubette.api.times import timestamp
from kubette.api.types import Node

HEALTHY_CONDITIONS = (
    ("MemoryPressure", "False", "KubeletHasSufficientMemory", "kubelet has sufficient memory available"),
    ("DiskPressure", "False", "KubeletHasNoDiskPressure", "kubelet has no disk pressure"),
    ("PIDPressure", "False", "KubeletHasSufficientPID", "kubelet has sufficient PID available"),
    ("Ready", "True", "KubeletReady", "kubelet is posting ready status"),
)
DEFAULT_CAPACITY = {"cpu": "32", "ephemeral-storage": "1Ti", "memory": "128Gi", "pods": "110"}
_TAINT = re.compile(r"([^=:]+)(?:=([^=:]*))?:(NoSchedule|PreferNoSchedule|NoExecute)")


def simulated_node(
    name: str,
    *,
    now: float,
    cpu: str | float = DEFAULT_CAPACITY["cpu"],
    memory: str | int = DEFAULT_CAPACITY["memory"],
    pods: int = 110,
    zone: str | None = None,
    labels: Mapping[str, str] | None = None,
    taints: Sequence[str | Obj] | None = None,
    resources: Mapping[str, str | int] | None = None,
) -> Node:
    """A Ready node. A taint is an object, or text such as "gpu=true:NoSchedule". Raises `InputError`."""
    amounts = {**DEFAULT_CAPACITY, "cpu": cpu, "memory": memory, "pods": pods, **(resources or EMPTY)}
    capacity = {resource: _quantity(resource, amount) for resource, amount in sorted(amounts.items())}
    node: dict[str, Any] = {
        "kind": "Node",
        "apiVersion": "v1",
        "metadata": {
            "name": name,
            "labels": {
                "beta.kubernetes.io/arch": "amd64",
                "beta.kubernetes.io/os": "linux",
                "kubernetes.io/arch": "amd64",
                HOSTNAME_LABEL: name[:63].rstrip("-."),
                "kubernetes.io/os": "linux",
                **({ZONE_LABEL: zone} if zone else EMPTY),
                **(labels or EMPTY),
            },
            "annotations": {"volumes.kubernetes.io/controller-managed-attach-detach": "true"},
        },
        "spec": {"taints": [_taint(taint) for taint in taints]} if taints else {},
        "status": {
            "capacity": capacity,
            "allocatable": capacity,
            "conditions": healthy_conditions(now),
            "addresses": addresses_of(name),
            "daemonEndpoints": {"kubeletEndpoint": {"Port": 0}},
            "nodeInfo": system_info(name),
        },
    }
    return cast(Node, node)


def healthy_conditions(now: float) -> list[Obj]:
    times = {"lastHeartbeatTime": timestamp(now), "lastTransitionTime": timestamp(now)}
    return [
        {"type": kind, "status": status, **times, "reason": reason, "message": message}
        for kind, status, reason, message in HEALTHY_CONDITIONS
    ]


def addresses_of(name: str) -> list[Obj]:
    """An address in 172.16.0.0/12, fixed by the name, that nothing ever dials. Numbered nodes count upwards."""
    stem = name.rstrip("0123456789")
    index = (int(_digest(stem)[:2], 16) << 12) + int(name[len(stem) :][-6:] or 0)
    network, host = divmod(index, 250)
    address = f"172.{16 + network // 256 % 16}.{network % 256}.{host + 2}"
    return [{"type": "InternalIP", "address": address}, {"type": "Hostname", "address": name}]


def system_info(name: str, runtime: str = "simulated") -> dict[str, str]:
    digest = _digest(name)
    return {
        "machineID": digest[:32],
        "systemUUID": _as_uuid(digest[:32]),
        "bootID": _as_uuid(digest[32:]),
        "kernelVersion": "simulated",
        "osImage": "kubette",
        "containerRuntimeVersion": f"{runtime}://1",
        "kubeletVersion": KUBERNETES_VERSION,
        "kubeProxyVersion": "",
        "operatingSystem": "linux",
        "architecture": "amd64",
    }


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _as_uuid(digits: str) -> str:
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


def _quantity(resource: str, amount: object) -> str:
    try:
        quantity = quantities.parse(str(amount))
    except ValueError:
        raise InputError(f"a node's {resource} must be a quantity such as 4, 500m or 16Gi, not {amount!r}") from None
    if quantity.nanos < 0:
        raise InputError(f"a node's {resource} cannot be negative: {amount!r}")
    return quantity.text


def _taint(taint: str | Obj) -> Obj:
    if not isinstance(taint, str):
        return dict(taint)
    if not (match := _TAINT.fullmatch(taint)):
        raise InputError(f"cannot read the taint {taint!r}: expected KEY[=VALUE]:NoSchedule|PreferNoSchedule|NoExecute")
    return {"key": match[1], **({"value": match[2]} if match[2] else EMPTY), "effect": match[3]}
