"""A pod's requests and limits: their validation, their totals and the quality of service that they earn."""

from collections.abc import Callable, Collection

from kubette.api import names, quantities
from kubette.api.errors import FieldError
from kubette.api.objects import EMPTY, Obj
from kubette.api.pods import combine_containers
from kubette.api.quantities import nanos
from kubette.registry import checks
from kubette.registry.checks import Errors

RESIZABLE = ("cpu", "memory")
SIDES = ("limits", "requests")


def is_pod_level_resource(name: str) -> bool:
    return name in RESIZABLE or name.startswith("hugepages-")


def combine_quantities(spec: Obj, side: str) -> dict[str, str]:
    """The most that the containers need at once, in "requests" or in "limits"."""
    formats: dict[str, quantities.Format] = {}

    def amounts(container: Obj) -> dict[str, int]:
        parsed = {name: quantities.parse(text) for name, text in container["resources"].get(side, EMPTY).items()}
        for name, quantity in parsed.items():
            if quantity.nanos:
                formats.setdefault(name, quantity.format)
        return {name: quantity.nanos for name, quantity in parsed.items()}

    totals = combine_containers({**spec, "containers": spec["containers"] or ()}, amounts)
    return {name: quantities.render(total, formats.get(name, "decimal")) for name, total in totals.items()}


def qos_class(spec: Obj) -> str:
    holders = [spec] if "resources" in spec else [*(spec["containers"] or ()), *spec.get("initContainers", ())]
    totals = {side: dict.fromkeys(RESIZABLE, 0) for side in SIDES}
    all_limited = True
    for holder in holders:
        for side, total in totals.items():
            for name in RESIZABLE:
                amount = max(nanos(holder["resources"].get(side, EMPTY).get(name, "0")), 0)
                total[name] += amount
                all_limited &= amount > 0 or side == "requests"
    if not any(amount for total in totals.values() for amount in total.values()):
        return "BestEffort"
    return "Guaranteed" if all_limited and totals["requests"] == totals["limits"] else "Burstable"


def validate_requirements(
    resources: Obj,
    path: str,
    check_name: Callable[[str, str], Errors] = checks.container_resource_name,
) -> Errors:
    limits, requests = resources.get("limits", EMPTY), resources.get("requests", EMPTY)
    for side in SIDES:
        for name, text in resources.get(side, EMPTY).items():
            at = f"{path}.{side}[{name}]"
            yield from check_name(name, at)
            yield from checks.resource_quantity(name, text, at)
            if name.startswith("hugepages-") and not _is_whole_pages(name, text):
                yield FieldError.invalid(at, text, f"{text} is not positive integer multiple of {name}")
    for name, text in requests.items():
        exact = not checks.is_native_resource(name) or name.startswith("hugepages-")
        if name not in limits:
            if exact:
                yield FieldError.required(f"{path}.limits", "Limit must be set for non overcommitable resources")
        elif nanos(text) > nanos(limits[name]) or (exact and nanos(text) != nanos(limits[name])):
            relation = "equal" if exact else "less than or equal"
            yield FieldError.invalid(f"{path}.requests", text, f"must be {relation} to {name} limit of {limits[name]}")
    named = [*limits, *requests]
    if any(name.startswith("hugepages-") for name in named) and not any(name in named for name in RESIZABLE):
        yield FieldError.forbidden(path, "HugePages require cpu or memory")


def _is_whole_pages(name: str, text: str) -> bool:
    try:
        size = quantities.parse(name.removeprefix("hugepages-")).nanos
    except ValueError:
        return False
    return size > 0 and size % quantities.NANO == 0 and quantities.value(text) % (size // quantities.NANO) == 0


def validate_claim_uses(resources: Obj, claims: Collection[str], path: str) -> Errors:
    """`claims` are the names of the pod's resource claims."""
    used: dict[str, set[str]] = {}  # the requests of each claim, with "" for all of them
    for claim, at in checks.items(resources, "claims", path):
        name, request = claim["name"], claim.get("request", "")
        if not name:
            yield FieldError.required(at)
            continue
        earlier = used.setdefault(name, set())
        if "" in earlier or (earlier and not request):
            yield FieldError.duplicate(at, name)
        elif request:
            yield from checks.follows(names.dns_label, request, f"{at}.request")
            if request in earlier:
                yield FieldError.duplicate(at, f"{name}/{request}")
        earlier.add(request)
        if name not in claims:
            known = f": {', '.join(sorted(claims))}" if claims else " which is empty"
            missing = FieldError.not_found(at, name)
            yield missing._replace(
                message=f"{missing.message}: must be one of the names in pod.spec.resourceClaims{known}"
            )


def validate_pod_resources(spec: Obj, claims: Collection[str], path: str) -> Errors:
    """The requests and limits of the pod as a whole, which must cover those of its containers."""
    resources, at = spec["resources"], f"{path}.resources"
    if spec.get("os", EMPTY).get("name") == "windows":
        yield FieldError.forbidden(at, "may not be set for a windows pod")
        return
    if "claims" in resources:
        yield FieldError.forbidden(f"{at}.claims", "claims may not be set for Resources at pod-level")
    yield from validate_requirements(resources, at, _pod_resource_name)
    yield from validate_claim_uses(resources, claims, at)
    for side in ("requests", "limits"):
        for name, total in combine_quantities(spec, side).items():
            given = resources.get(side, EMPTY).get(name)
            if given and nanos(total) > nanos(given) and (side == "requests" or name.startswith("hugepages-")):
                why = f"must be greater than or equal to aggregate container {side} of {total}"
                yield FieldError.invalid(f"{at}.{side}[{name}]", given, why)
    for index, container in enumerate(spec["containers"] or ()):
        for name, text in container["resources"].get("limits", EMPTY).items():
            if (limit := resources.get("limits", EMPTY).get(name)) and nanos(text) > nanos(limit):
                why = f"must be less than or equal to pod limits of {limit}"
                yield FieldError.invalid(f"{at}.containers[{index}][{name}].limits", text, why)


def _pod_resource_name(name: str, path: str) -> Errors:
    if problems := list(checks.resource_name(name, path)):
        yield from problems
    elif not is_pod_level_resource(name):
        yield FieldError.not_supported(path, name, ("cpu", "hugepages-", "memory"))
