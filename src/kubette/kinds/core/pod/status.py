"""Prepares and validates an update of a pod's status. It is the busiest write, so unchanged parts are skipped."""

import re
from collections.abc import Collection, Sequence

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import EMPTY, Obj, dig
from kubette.api.pods import is_sidecar
from kubette.kinds import addresses
from kubette.kinds.core.pod.walking import without
from kubette.registry import checks
from kubette.registry.checks import Errors

_STATUS_LISTS = ("containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses")
_OCTET = "(?:25[0-5]|2[0-4][0-9]|1?[0-9]{1,2})"
_PLAIN_IPV4 = re.compile(rf"{_OCTET}(?:\.{_OCTET}){{3}}")  # much quicker than parsing
_DISABLED = "allocatedResourcesStatus"


def prepared_status(status: Obj, old: Obj) -> Obj:
    """Restores what older clients leave out, and drops the fields of disabled features."""
    changes = {key: old[key] for key in ("qosClass", "observedGeneration") if key in old and key not in status}
    if status.get("conditions") is not old.get("conditions") and "conditions" in status:
        observed = {
            each["type"]: each["observedGeneration"]
            for each in old.get("conditions", ())
            if "observedGeneration" in each
        }
        if observed:
            changes["conditions"] = [
                each
                if "observedGeneration" in each or each["type"] not in observed
                else {**each, "observedGeneration": observed[each["type"]]}
                for each in status["conditions"]
            ]
    for key in _STATUS_LISTS:
        if key in status and any(_DISABLED in entry for entry in status[key]):
            changes[key] = [without(entry, _DISABLED) for entry in status[key]]
    if "extendedResourceClaimStatus" in status:
        status = without(status, "extendedResourceClaimStatus")
    return {**status, **changes} if changes else status


def validate_status(status: Obj, old: Obj, spec: Obj) -> Errors:
    for key, value in status.items():
        if value is old.get(key):
            continue
        if key == "conditions":
            for index, condition in enumerate(value):
                if names.qualified_name(condition["type"]) or condition.get("observedGeneration", 0) < 0:
                    yield from checks.follows(
                        names.qualified_name, condition["type"], f"status.conditions[{index}].Type"
                    )
                    yield from _validate_generation(condition, f"status.conditions[{index}]")
        elif key in _STATUS_LISTS:
            yield from _validate_containers(key, value, old.get(key, ()), spec)
        elif key in ("podIPs", "hostIPs"):
            yield from _validate_addresses(value, f"status.{key}")
        elif key == "nominatedNodeName":
            yield from checks.follows(names.dns_subdomain, value, "status.nominatedNodeName")
        elif key == "observedGeneration":
            yield from _validate_generation(status, "status")
        elif key == "qosClass":
            yield from checks.immutable(value, old.get(key), "status.qosClass")
        elif key == "resourceClaimStatuses":
            yield from _validate_claims(status, {claim["name"] for claim in spec.get("resourceClaims", ())})
    if "hostIPs" in status and (first := status["hostIPs"][0]["ip"]) != status.get("hostIP", ""):
        yield FieldError.invalid("status.hostIPs[0].ip", first, "must be equal to `hostIP`")


def _validate_generation(holder: Obj, path: str) -> Errors:
    if (generation := holder.get("observedGeneration", 0)) < 0:
        yield FieldError.invalid(f"{path}.observedGeneration", generation, "must be a non-negative integer")


def _validate_containers(key: str, entries: Sequence[Obj], old: Sequence[Obj], spec: Obj) -> Errors:
    policy = "Never" if key == "ephemeralContainerStatuses" else spec["restartPolicy"]
    if policy != "Always":
        inits = spec.get("initContainers", ()) if key == "initContainerStatuses" else ()
        alive = {entry["name"] for entry in entries if "terminated" not in entry["state"]}
        alive -= {container["name"] for container in inits if is_sidecar(container)}
        for index, before in enumerate(old):
            ended = before["state"].get("terminated")
            if ended and before["name"] in alive and not (ended["exitCode"] and policy == "OnFailure"):
                why = "may not be transitioned to non-terminated state"
                yield FieldError.forbidden(f"status.{key}[{index}].state", why)
    for index, entry in enumerate(entries):
        if (user := entry.get("user", EMPTY).get("linux")) is None:
            continue
        path = f"status.{key}[{index}].user.linux"
        if dig(spec, "os", "name") == "windows":
            yield FieldError.forbidden(path, "cannot be set for a windows pod")
            continue
        for number, at in (
            (user["uid"], f"{path}.uid"),
            (user["gid"], f"{path}.gid"),
            *checks.items(user, "supplementalGroups", path),
        ):
            yield from checks.in_range(number, 0, checks.MAX_INT32, at)


def _validate_addresses(entries: Sequence[Obj], path: str) -> Errors:
    for index, entry in enumerate(entries):
        if not _PLAIN_IPV4.fullmatch(entry["ip"]):
            yield from addresses.validate_ip(entry["ip"], f"{path}[{index}]")
    if len(entries) > 1:
        parsed = [addresses.parse_ip(entry["ip"]) for entry in entries]
        if None in parsed:
            index = parsed.index(None)
            why = f"failed to check for dual stack with error:invalid IP[{index}]: {entries[index]['ip']}"
            yield FieldError("InternalError", path, f"Internal error: {why}")
        if None in parsed or len({address.version for address in parsed if address}) < len(parsed):
            yield FieldError.invalid(path, entries, "may specify no more than one IP for each IP family")


def _validate_claims(status: Obj, claims: Collection[str]) -> Errors:
    seen: set[str] = set()
    for entry, at in checks.items(status, "resourceClaimStatuses", "status"):
        if entry["name"] not in claims:
            yield FieldError.invalid(
                f"{at}.name", entry["name"], "must match the name of an entry in `spec.resourceClaims`"
            )
        yield from checks.unique(entry["name"], seen, f"{at}.name")
        yield from checks.follows(names.dns_subdomain, entry.get("resourceClaimName"), f"{at}.name")
