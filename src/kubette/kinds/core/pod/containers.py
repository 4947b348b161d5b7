"""Validates a pod's regular, init and ephemeral containers."""

from collections.abc import Collection, Iterable, Mapping

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.memo import by_identity
from kubette.api.objects import Obj
from kubette.api.pods import PROBES, is_sidecar
from kubette.kinds.core.pod import probes, resources, security
from kubette.kinds.core.pod.environment import validate_environment
from kubette.kinds.core.pod.volumes import validate_mounts
from kubette.kinds.core.pod.walking import under
from kubette.registry import checks
from kubette.registry.checks import Errors

_NOT_EPHEMERAL = ("ports", "resources", "resizePolicy", *PROBES, "lifecycle")
_EPHEMERAL_REFUSAL = "cannot be set for an Ephemeral Container"
_RESIZE_POLICIES = ("NotRequired", "RestartContainer")


@by_identity
def _own_errors(container: Obj) -> list[FieldError]:
    """The errors that depend on nothing else in the pod, with paths that start at the container."""
    problems = [
        *checks.required_name(names.dns_label, container["name"], ".name"),
        *checks.required(container, "", "image"),
        *checks.one_of(
            container["terminationMessagePolicy"], ("File", "FallbackToLogsOnError"), ".terminationMessagePolicy"
        ),
        *checks.one_of(container["imagePullPolicy"], ("Always", "IfNotPresent", "Never"), ".imagePullPolicy"),
        *validate_environment(container, ""),
        *_validate_ports(container, ""),
        *resources.validate_requirements(container["resources"], ".resources"),
    ]
    if "securityContext" in container:
        problems += security.validate_container_context(container["securityContext"], ".securityContext")
    return problems


@by_identity
def _probe_errors(container: Obj) -> list[FieldError]:
    return list(probes.validate_probes(container, ""))


def _validate_ports(container: Obj, path: str) -> Errors:
    seen: set[str] = set()
    for port, at in checks.items(container, "ports", path):
        if name := port.get("name"):
            yield from list(checks.follows(checks.port_name, name, f"{at}.name")) or checks.unique(
                name, seen, f"{at}.name"
            )
        yield from checks.required(port, at, "containerPort")
        for key in ("containerPort", "hostPort"):
            yield from checks.port_number(port.get(key) or None, f"{at}.{key}")
        yield from checks.one_of(port["protocol"], checks.PROTOCOLS, f"{at}.protocol")


def validate_containers(spec: Obj, volumes: Mapping[str, Obj], claims: Collection[str], path: str) -> Errors:
    if not spec["containers"]:
        yield FieldError.required(f"{path}.containers")
    named: set[str] = set()
    for key in ("containers", "initContainers", "ephemeralContainers"):
        targets = set(named)
        for container, at in checks.items(spec, key, path):
            yield from under(at, _own_errors(container))
            if "volumeMounts" in container or "volumeDevices" in container:
                yield from validate_mounts(container, volumes, at)
            if "claims" in container["resources"]:
                yield from resources.validate_claim_uses(container["resources"], claims, f"{at}.resources")
            if "resizePolicy" in container:
                yield from _validate_resize_policy(container, spec, f"{at}.resizePolicy")
            if container["name"] or key != "initContainers" or "" in named:
                yield from checks.unique(container["name"], named, f"{at}.name")
            if key == "containers":
                yield from _validate_long_running(container, spec, at)

            elif key == "initContainers":
                yield from _validate_init(container, spec, at)
                # Init containers run one at a time, so each has the host's ports to itself.
                yield from _validate_host_ports([(container, f"{path}.{key}[0]")])
            else:
                yield from _validate_ephemeral(container, targets, at)
    yield from _validate_host_ports(checks.items(spec, "containers", path))


def _validate_long_running(container: Obj, spec: Obj, path: str) -> Errors:
    yield from under(path, _probe_errors(container))
    if "lifecycle" in container:
        yield from probes.validate_hooks(
            container["lifecycle"], spec["terminationGracePeriodSeconds"], f"{path}.lifecycle"
        )


def _validate_init(container: Obj, spec: Obj, path: str) -> Errors:
    if is_sidecar(container):
        yield from _validate_long_running(container, spec, path)
        return
    for key in ("lifecycle", *PROBES):
        if key in container:
            yield FieldError.forbidden(
                f"{path}.{key}", "may not be set for init containers without restartPolicy=Always"
            )


def _validate_ephemeral(container: Obj, targets: Collection[str], path: str) -> Errors:
    yield from validate_image_spacing(container, path)
    if "targetContainerName" in container and container["targetContainerName"] not in targets:
        yield FieldError.not_found(f"{path}.targetContainerName", container["targetContainerName"])
    for key in _NOT_EPHEMERAL:
        if key in container and (key != "resources" or container[key]):
            yield FieldError.forbidden(f"{path}.{key}", _EPHEMERAL_REFUSAL)
    for mount, at in checks.items(container, "volumeMounts", path):
        for key in ("subPath", "subPathExpr"):
            if key in mount:
                yield FieldError.forbidden(f"{at}.{key}", _EPHEMERAL_REFUSAL)


def validate_image_spacing(container: Obj, path: str) -> Errors:
    if (image := container.get("image", "")) != image.strip():
        yield FieldError.invalid(f"{path}.image", image, "must not have leading or trailing whitespace")


def _validate_resize_policy(container: Obj, spec: Obj, path: str) -> Errors:
    seen: set[str] = set()
    for index, policy in enumerate(container["resizePolicy"]):
        yield from checks.unique(policy["resourceName"], seen, f"{path}[{index}]")
        yield from checks.required_one_of(policy["resourceName"], resources.RESIZABLE, path)
        yield from checks.required_one_of(policy["restartPolicy"], _RESIZE_POLICIES, path)
        if spec["restartPolicy"] == "Never" and policy["restartPolicy"] != "NotRequired":
            yield FieldError.invalid(
                path, policy["restartPolicy"], "must be 'NotRequired' when `restartPolicy` is 'Never'"
            )


def _validate_host_ports(containers: Iterable[tuple[Obj, str]]) -> Errors:
    taken: set[str] = set()
    for container, path in containers:
        for index, port in enumerate(container.get("ports", ())):
            if "hostPort" in port:
                binding = f"{port['protocol']}/{port.get('hostIP', '')}/{port['hostPort']}"
                yield from checks.unique(binding, taken, f"{path}.ports[{index}].hostPort")
