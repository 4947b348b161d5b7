"""LimitRanges: default requests and limits for containers, and bounds for containers, pods and PVCs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from kubette.api import errors, quantities
from kubette.api.objects import EMPTY, Obj, dig, is_terminating, with_value
from kubette.api.pods import combine_containers
from kubette.registry.admission import Attributes, Plugin

ANNOTATION = "kubernetes.io/limit-ranger"
_CONTAINER_LISTS = {"containers": "container", "initContainers": "init container"}
Quantities = Mapping[str, str]


class LimitRanger(Plugin):
    needs = "limitranges"
    targets = ("pods", "pods/resize", "persistentvolumeclaims")
    operations = ("CREATE", "UPDATE")

    async def mutate(self, attributes: Attributes) -> None:
        for limit_range in self._ranges(attributes):
            if attributes.resource.plural == "pods":
                attributes.object = _with_defaults(attributes.object, limit_range)

    async def validate(self, attributes: Attributes) -> None:
        for limit_range in self._ranges(attributes):
            check = _pod_violations if attributes.resource.plural == "pods" else _claim_violations
            limits = limit_range["spec"]["limits"] or ()
            if violations := [text for limit in limits for text in check(attributes.object["spec"], limit)]:
                raise attributes.forbidden(errors.summary(violations))

    def _ranges(self, attributes: Attributes) -> list[Obj]:
        if not (ranges := self.reader.in_namespace("limitranges", attributes.namespace)):
            return []
        if attributes.old and (is_terminating(attributes.old) or _resources_are_fixed(attributes)):
            return []
        return [ranges[name] for name in sorted(ranges)]


def _resources_are_fixed(attributes: Attributes) -> bool:
    return attributes.resource.plural == "pods" and not attributes.request.subresource


def _with_defaults(pod: Obj, limit_range: Obj) -> Obj:
    defaults: dict[str, dict[str, str]] = {"requests": {}, "limits": {}}
    for limit in limit_range["spec"]["limits"] or ():
        if limit["type"] == "Container":
            defaults["requests"] |= limit.get("defaultRequest", EMPTY)
            defaults["limits"] |= limit.get("default", EMPTY)
    notes = []
    for field, noun in _CONTAINER_LISTS.items():
        containers = []
        for container in pod["spec"].get(field) or ():
            for side, values in defaults.items():
                given = container["resources"].get(side, EMPTY)
                if added := sorted(values.keys() - given.keys()):
                    container = with_value(container, ("resources", side), {**values, **given})
                    notes.append(f"{', '.join(added)} {side[:-1]} for {noun} {container['name']}")
            containers.append(container)
        if containers and notes:
            pod = with_value(pod, ("spec", field), containers)
    note = f"LimitRanger plugin set: {'; '.join(notes)}"
    return with_value(pod, ("metadata", "annotations", ANNOTATION), note) if notes else pod


def _pod_violations(spec: Obj, limit: Obj) -> Iterator[str]:
    if limit["type"] == "Container":
        for container in (*(spec["containers"] or ()), *spec.get("initContainers", ())):
            resources = container["resources"]
            yield from _violations(limit, resources.get("requests", EMPTY), resources.get("limits", EMPTY))
    elif limit["type"] == "Pod":
        yield from _violations(limit, _pod_total(spec, "requests"), _pod_total(spec, "limits"))


def _pod_total(spec: Obj, side: str) -> Quantities:
    formats: dict[str, quantities.Format] = {}

    def nanos(container: Obj) -> dict[str, int]:
        parsed = {name: quantities.parse(text) for name, text in container["resources"].get(side, EMPTY).items()}
        for name, quantity in parsed.items():
            formats.setdefault(name, quantity.format)
        return {name: quantity.nanos for name, quantity in parsed.items()}

    total = {name: quantities.render(amount, formats[name]) for name, amount in combine_containers(spec, nanos).items()}
    pod_level = dig(spec, "resources", side) or EMPTY
    return total | {name: pod_level[name] for name in ("cpu", "memory") if name in pod_level}


def _claim_violations(spec: Obj, limit: Obj) -> Iterator[str]:
    if limit["type"] == "PersistentVolumeClaim":
        requests = spec["resources"].get("requests", EMPTY)
        yield from _bound_violations(limit, "min", {"request": requests})
        yield from _bound_violations(limit, "max", {"request": requests})


def _violations(limit: Obj, requests: Quantities, limits: Quantities) -> Iterator[str]:
    yield from _bound_violations(limit, "min", {"request": requests, "limit": limits})
    yield from _bound_violations(limit, "max", {"limit": limits, "request": requests})
    for name, most in limit.get("maxLimitRequestRatio", EMPTY).items():
        rule = f"{name} max limit to request ratio per {limit['type']} is {most}"
        request, ceiling = (quantities.parse(side.get(name, "0")).nanos for side in (requests, limits))
        if not request or not ceiling:
            missing = "limit" if request else "request"
            yield f"{rule}, but no {missing} is specified or {missing} is 0"
        elif ceiling * quantities.NANO > quantities.parse(most).nanos * request:
            yield f"{rule}, but provided ratio is {ceiling / request:f}"


def _bound_violations(limit: Obj, bound: str, sides: Mapping[str, Quantities]) -> Iterator[str]:
    """The first of the sides is required, and each that is given must be within the bound."""
    required, sign = next(iter(sides)), 1 if bound == "max" else -1
    for name, edge in limit.get(bound, EMPTY).items():
        rule = f"{bound}imum {name} usage per {limit['type']} is {edge}"
        if name not in sides[required]:
            yield f"{rule}.  No {required} is specified"
            continue
        for side, values in sides.items():
            if name in values and sign * (quantities.parse(values[name]).nanos - quantities.parse(edge).nanos) > 0:
                yield f"{rule}, but {side} is {values[name]}"
                break
