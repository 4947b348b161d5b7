"""A container's environment, `$(VAR)` references, and the downward API."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from kubette.api import quantities, types
from kubette.api.errors import quote
from kubette.api.objects import Obj, dig, name_of
from kubette.node.kubelet.runtime import PodHost, containers_of
from kubette.node.kubelet.sources import referenced
from kubette.node.runtimes.cri import ContainerWaiting

Addresses = tuple[str, str]  # the pod's IP and the node's
_REFERENCE = re.compile(r"\$(?:\$|\(([^)]*)\))")
_SUBSCRIPT = re.compile(r"metadata\.(labels|annotations)\['(.*)'\]")


def expand(text: str, variables: Mapping[str, str]) -> str:
    """`$$` is a dollar sign, and a reference to an unknown variable stays as it is."""
    return _REFERENCE.sub(lambda match: "$" if match[1] is None else variables.get(match[1], match[0]), text)


def probe_command(command: Iterable[str], container: types.Container) -> list[str]:
    """A probe knows only the values that stand in the spec, so a variable with `valueFrom` is empty to it."""
    variables = {entry["name"]: entry.get("value", "") for entry in container.get("env", ())}
    return [expand(word, variables) for word in command]


async def environment_of(
    container: types.Container, host: PodHost, addresses: Addresses, base: Mapping[str, str]
) -> dict[str, str]:
    """`base`, and over it the container's own variables. Raises LookupError."""
    variables = dict(base)
    for imported in container.get("envFrom", ()):
        if found := referenced(imported, "configMapRef", "secretRef"):
            resource, reference = found
            data = await host.sources.data(
                resource, reference.get("name", ""), optional=reference.get("optional", False)
            )
            variables |= {imported.get("prefix", "") + key: _text(value) for key, value in data.items()}
    for entry in container.get("env", ()):
        source = entry.get("valueFrom")
        if not source:
            variables[entry["name"]] = expand(entry.get("value", ""), variables)
        elif not referenced(source, "configMapKeyRef", "secretKeyRef"):
            variables[entry["name"]] = downward_value(source, host, addresses, container["name"])
        elif (value := await host.sources.value(source)) is not None:
            variables[entry["name"]] = _text(value)
    return variables


async def check_environment(container: types.Container, host: PodHost) -> None:
    """Raises `ContainerWaiting` while a variable's ConfigMap, Secret or key is missing, or a subPathExpr is bad."""
    expanded = [mount for mount in container.get("volumeMounts", ()) if mount.get("subPathExpr")]
    if not (expanded or "envFrom" in container or any("valueFrom" in each for each in container.get("env", ()))):
        return
    try:
        variables = await environment_of(container, host, (host.ip, host.host_ip), {})
        for mount in expanded:
            sub_path_of(mount, variables)
    except LookupError as error:
        raise ContainerWaiting("CreateContainerConfigError", str(error)) from None


def sub_path_of(mount: types.VolumeMount, variables: Mapping[str, str]) -> str:
    """Raises LookupError."""
    if not (expression := mount.get("subPathExpr")):
        return mount.get("subPath", "")
    used = {match[1] for match in _REFERENCE.finditer(expression) if match[1] is not None}
    if missing := sorted(name for name in used if not variables.get(name)):
        raise LookupError(f"missing value for {', '.join(missing)}")
    path = expand(expression, variables)
    if path.startswith("/"):
        raise LookupError(f"error SubPath `{path}` must not be an absolute path")
    if ".." in path.split("/"):
        raise LookupError(f"unable to provision SubPath `{path}`: must not contain '..'")
    return path


def service_variables(services: Iterable[types.Service]) -> dict[str, str]:
    """NAME_SERVICE_HOST and its kin, and the variables of Docker's links."""
    variables: dict[str, str] = {}
    for service in services:
        ip, ports = service["spec"].get("clusterIP"), service["spec"].get("ports")
        if not ip or ip == "None" or not ports:
            continue
        own = {"SERVICE_HOST": ip, "SERVICE_PORT": str(ports[0]["port"])}
        for port in ports:
            number, protocol = str(port["port"]), port.get("protocol", "TCP").lower()
            url, link = f"{protocol}://{ip}:{number}", f"PORT_{number}_{protocol}"
            if port.get("name"):
                own[f"SERVICE_PORT_{port['name']}"] = number
            own.setdefault("PORT", url)
            own |= {link: url, f"{link}_PROTO": protocol, f"{link}_PORT": number, f"{link}_ADDR": ip}
        variables |= {f"{name_of(service)}_{key}".upper().replace("-", "_"): value for key, value in own.items()}
    return variables


def _text(value: bytes) -> str:
    return value.decode(errors="surrogateescape")  # so that any bytes reach the process unchanged


def downward_value(source: Obj, host: PodHost, addresses: Addresses = ("", ""), container: str = "") -> str:
    """Of a `fieldRef` or a `resourceFieldRef`."""
    if selector := source.get("resourceFieldRef"):
        return _resource_value(selector, host, selector.get("containerName") or container)
    path = dig(source, "fieldRef", "fieldPath") or ""
    if match := _SUBSCRIPT.fullmatch(path):
        return str(dig(host.pod, "metadata", match[1], match[2]) or "")
    if path.startswith(("status.podIP", "status.hostIP")):
        return addresses[0] if path.startswith("status.podIP") else addresses[1]
    value = dig(host.pod, *path.split("."))
    if isinstance(value, Mapping):
        return "\n".join(f"{key}={quote(text)}" for key, text in sorted(value.items()))
    return str(value or "")


def _resource_value(selector: Obj, host: PodHost, name: str) -> str:
    container = next((each for each, _ in containers_of(host.pod) if each["name"] == name), None)
    if container is None:
        raise LookupError(f"container {name} not found")
    part, _, resource = selector["resource"].partition(".")
    amount = dig(container, "resources", part, resource)
    if amount is None and part == "limits":
        amount = dig(host.pod, "spec", "resources", "limits", resource) or dig(
            host.node, "status", "allocatable", resource
        )
    divisor = quantities.parse(selector.get("divisor", "1")).nanos or quantities.NANO
    return str(-(-quantities.parse(amount or "0").nanos // divisor))
