"""What a pod asks of a node. Pods that ask for the same share one `Demand`, which can then key a cache."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from kubette.api.objects import EMPTY, Obj, with_value
from kubette.api.pods import Amounts, pod_requests
from kubette.api.types import Pod, PodSpec, PodStatus

SCORING_DEFAULTS: Amounts = {"cpu": 100, "memory": 200 << 20}
MAX_AMOUNT = 2**63 - 1
REMEMBERED = 4096


@dataclass(frozen=True, slots=True, eq=False)
class Demand:
    requests: Amounts  # only those above zero
    scored: Amounts  # with stand-ins for missing CPU and memory requests, as the pod's own scoring has them
    held: Amounts  # the same, as it counts once the pod is on a node


_known: dict[Hashable, Demand] = {}


def bounded(amounts: Amounts) -> Amounts:
    return {name: min(amount, MAX_AMOUNT) for name, amount in amounts.items() if amount > 0}


def demand_of(pod: Pod) -> Demand:
    spec = pod["spec"]
    if "status" in pod and _is_resizing(spec, pod["status"]):
        return _compute(pod)
    key: tuple[Hashable, ...] = tuple([_requests(container) for container in spec["containers"]])
    if "initContainers" in spec or "overhead" in spec or "resources" in spec:
        starters = tuple([(_requests(each), each.get("restartPolicy")) for each in spec.get("initContainers", ())])
        key = (key, starters, tuple(spec.get("overhead", EMPTY).items()), _requests(spec), None)
    if (demand := _known.get(key)) is None:
        if len(_known) >= REMEMBERED:
            _known.clear()
        demand = _known[key] = _compute(pod)
    return demand


def _requests(holder: Obj) -> tuple[tuple[str, str], ...]:
    return tuple(holder.get("resources", EMPTY).get("requests", EMPTY).items())


def _is_resizing(spec: PodSpec, status: PodStatus) -> bool:
    """Whether some container's status reports other requests than its spec."""
    for statuses in (status.get("containerStatuses", ()), status.get("initContainerStatuses", ())):
        for entry in statuses:
            if "resources" in entry:
                containers = (*spec["containers"], *spec.get("initContainers", ()))
                named = next((each for each in containers if each["name"] == entry["name"]), EMPTY)
                wanted = named.get("resources", EMPTY).get("requests", EMPTY)
                if not entry["resources"].get("requests", EMPTY) == entry.get("allocatedResources", wanted) == wanted:
                    return True
    return False


def _compute(pod: Pod) -> Demand:
    spec, requests = pod["spec"], pod_requests(pod)
    scored = held = pod_requests(pod, SCORING_DEFAULTS)
    if _requests(spec):
        # Upstream's resource score overlooks the pod-level requests of the pod that it is placing.
        scored = pod_requests(with_value(pod, ("spec", "resources"), None), SCORING_DEFAULTS)
        # Beside pod-level requests, only a resource that nothing asks for gets a stand-in.
        held = pod_requests(pod, {name: amount for name, amount in SCORING_DEFAULTS.items() if name not in requests})
    return Demand(bounded(requests), bounded(scored), bounded(held))
