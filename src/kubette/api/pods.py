"""What several components need to know about a pod: its state, its requests, and where it may run."""

from collections.abc import Callable, Iterable, Mapping
from ipaddress import IPv4Network

from kubette.api import quantities
from kubette.api.objects import EMPTY, Obj, dig, has_condition, labels_of, name_of
from kubette.api.selectors import matches_node_selector

MIRROR_ANNOTATION = "kubernetes.io/config.mirror"
HOSTNAME_LABEL = "kubernetes.io/hostname"
ZONE_LABEL = "topology.kubernetes.io/zone"
NOT_READY_TAINT = "node.kubernetes.io/not-ready"
UNREACHABLE_TAINT = "node.kubernetes.io/unreachable"
APP_ARMOR_PREFIX = "container.apparmor.security.beta.kubernetes.io/"
SECCOMP_PREFIX = "container.seccomp.security.alpha.kubernetes.io/"
POD_SECCOMP = "seccomp.security.alpha.kubernetes.io/pod"
ENFORCE_MOUNTABLE_SECRETS = "kubernetes.io/enforce-mountable-secrets"  # an annotation of the pod's ServiceAccount
PROCESS_POD_RANGE = IPv4Network("127.128.0.0/9")  # pods of the process runtime have loopback addresses
CONTAINER_LISTS = ("initContainers", "containers", "ephemeralContainers")
PROBES = ("livenessProbe", "readinessProbe", "startupProbe")
HOOKS = ("postStart", "preStop")
Amounts = dict[str, int]  # CPU in thousandths, everything else in whole units


def node_name_of(pod: Obj) -> str:
    name: str = pod["spec"].get("nodeName", "")
    return name


def is_finished(pod: Obj) -> bool:
    return pod.get("status", EMPTY).get("phase") in ("Succeeded", "Failed")


def is_active(pod: Obj) -> bool:
    """Neither finished nor being deleted."""
    return "deletionTimestamp" not in pod["metadata"] and not is_finished(pod)


def is_ready(pod: Obj) -> bool:
    return has_condition(pod, "Ready")


def containers_of(spec: Obj) -> list[Obj]:
    return [container for key in CONTAINER_LISTS for container in spec.get(key) or ()]


def is_sidecar(init_container: Obj) -> bool:
    return bool(init_container.get("restartPolicy") == "Always")


def is_extended_resource(name: str) -> bool:
    return "/" in name and "kubernetes.io/" not in name and not name.startswith("requests.")


def amounts_of(resource_list: Mapping[str, str] | None) -> Amounts:
    return {
        name: quantities.millis(text) if name == "cpu" else quantities.value(text)
        for name, text in (resource_list or EMPTY).items()
    }


def combine_containers(spec: Obj, amounts: Callable[[Obj], Amounts]) -> Amounts:
    """The most that a pod's containers need at once, given what each needs."""
    total: Amounts = {}
    for container in spec["containers"]:
        _add(total, amounts(container))
    if init_containers := spec.get("initContainers"):
        sidecars: Amounts = {}
        peak: Amounts = {}
        for container in init_containers:
            needed = amounts(container)
            if is_sidecar(container):
                _add(sidecars, needed)
            else:
                _raise_to(peak, _add(dict(sidecars), needed))
        _raise_to(_add(total, sidecars), peak)
    return total


def pod_requests(pod: Obj, defaults: Amounts | None = None) -> Amounts:
    """What the pod holds on a node. `defaults` stand in for requests that a container leaves out."""
    spec, status = pod["spec"], pod.get("status", EMPTY)
    statuses = (*status.get("containerStatuses", ()), *status.get("initContainerStatuses", ()))
    actual = {entry["name"]: entry for entry in statuses if "resources" in entry}
    infeasible = any(
        condition["type"] == "PodResizePending" and condition.get("reason") == "Infeasible"
        for condition in (status.get("conditions", ()) if actual else ())
    )

    def requested(container: Obj) -> Amounts:
        amounts = amounts_of(container.get("resources", EMPTY).get("requests"))
        # During a resize the node holds the larger of the old and the new size.
        if entry := actual.get(container["name"]):
            amounts = {} if infeasible else amounts
            _raise_to(amounts, amounts_of(entry["resources"].get("requests")))
            _raise_to(amounts, amounts_of(entry.get("allocatedResources")))
        return defaults | amounts if defaults else amounts

    total = combine_containers(spec, requested)
    if "resources" in spec:
        pod_level = amounts_of(spec["resources"].get("requests")).items()
        total |= {name: amount for name, amount in pod_level if name in ("cpu", "memory") or "hugepages-" in name}
    return _add(total, amounts_of(spec["overhead"])) if "overhead" in spec else total


def _add(total: Amounts, amounts: Amounts) -> Amounts:
    for name, amount in amounts.items():
        total[name] = total.get(name, 0) + amount
    return total


def _raise_to(total: Amounts, amounts: Amounts) -> None:
    for name, amount in amounts.items():
        total[name] = max(total.get(name, 0), amount)


def tolerates(toleration: Obj, taint: Obj) -> bool:
    if toleration.get("effect") and toleration["effect"] != taint["effect"]:
        return False
    if toleration.get("key") and toleration["key"] != taint["key"]:
        return False
    return bool(toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", ""))


def untolerated_taints(
    spec: Obj, taints: Iterable[Obj], effects: tuple[str, ...] = ("NoSchedule", "NoExecute")
) -> list[Obj]:
    tolerations = spec.get("tolerations", ())
    return [
        taint
        for taint in taints
        if taint["effect"] in effects and not any(tolerates(toleration, taint) for toleration in tolerations)
    ]


def selects_node(spec: Obj, node: Obj) -> bool:
    """Whether the node satisfies the pod's nodeSelector and required node affinity."""
    labels = labels_of(node)
    required = dig(spec, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
    return spec.get("nodeSelector", EMPTY).items() <= labels.items() and (
        required is None or matches_node_selector(required, name_of(node), labels)
    )
