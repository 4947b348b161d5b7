"""A container's environment, `$(VAR)` references, and the downward API."""

from __future__ import annotations

import re
from collections.abc import Mapping

from kubette.api import quantities
from kubette.api.errors import quote
from kubette.api.objects import EMPTY, Obj, dig
from kubette.node.kubelet.runtime import PodHost, containers_of
from kubette.node.kubelet.sources import referenced

Addresses = tuple[str, str]  # the pod's IP and the node's
_REFERENCE = re.compile(r"\$(?:\$|\(([^)]*)\))")
_SUBSCRIPT = re.compile(r"metadata\.(labels|annotations)\['(.*)'\]")


def expand(text: str, variables: Mapping[str, str]) -> str:
    """`$$` is a dollar sign, and a reference to an unknown variable stays as it is."""
    return _REFERENCE.sub(lambda match: "$" if match[1] is None else variables.get(match[1], match[0]), text)


async def environment_of(
    container: Obj, host: PodHost, addresses: Addresses, base: Mapping[str, str]
) -> dict[str, str]:
    """`base`, and over it the container's own variables. Raises LookupError."""
    variables = dict(base)
    for entry in container.get("envFrom", ()):
        if found := referenced(entry, "configMapRef", "secretRef"):
            resource, source = found
            data = await host.sources.data(resource, source.get("name", ""), optional=source.get("optional", False))
            variables |= {entry.get("prefix", "") + key: _text(value) for key, value in data.items()}
    for entry in container.get("env", ()):
        source = entry.get("valueFrom")
        if not source:
            variables[entry["name"]] = expand(entry.get("value", ""), variables)
        elif not referenced(source, "configMapKeyRef", "secretKeyRef"):
            variables[entry["name"]] = downward_value(source, host, addresses, container["name"])
        elif (value := await host.sources.value(source)) is not None:
            variables[entry["name"]] = _text(value)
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
    amount = container.get("resources", EMPTY).get(part, EMPTY).get(resource)
    if amount is None and part == "limits":
        amount = dig(host.pod, "spec", "resources", "limits", resource) or dig(
            host.node, "status", "allocatable", resource
        )
    divisor = quantities.parse(selector.get("divisor", "1")).nanos or quantities.NANO
    return str(-(-quantities.parse(amount or "0").nanos // divisor))
