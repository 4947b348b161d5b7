"""Validates a pod spec as a whole, in a Pod or in a template."""

from collections.abc import Callable
from typing import Any

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.memo import by_identity
from kubette.api.objects import EMPTY, Obj, dig
from kubette.kinds import addresses
from kubette.kinds.core.pod import containers, pod_annotations, resources, scheduling, security
from kubette.kinds.core.pod.volumes import volume_errors
from kubette.kinds.core.pod.walking import under
from kubette.registry import checks, metadata
from kubette.registry.checks import Errors

_DNS_POLICIES = ("ClusterFirstWithHostNet", "ClusterFirst", "Default", "None")
_NAMED = {
    "serviceAccountName": names.dns_subdomain,
    "nodeName": names.dns_subdomain,
    "hostname": names.dns_label,
    "subdomain": names.dns_label,
    "priorityClassName": names.dns_subdomain,
    "runtimeClassName": names.dns_subdomain,
}
_SEARCH_LABEL = "_?[a-z0-9]([-_a-z0-9]*[a-z0-9])?"
_search_domain = names.name_rule(
    rf"{_SEARCH_LABEL}(\.{_SEARCH_LABEL})*",
    253,
    "a lowercase RFC 1123 subdomain must consist of lower case alphanumeric characters, '_', '-' or '.', "
    "and must start and end with an alphanumeric character",
    "example.com",
)
# The lists of a pod's spec that are refused even when they are empty.
REFUSED_IF_EMPTY = (
    ("resources", "claims"),
    *(("volumes", "ephemeral", "volumeClaimTemplate", "metadata", key) for key in ("finalizers", "ownerReferences")),
)


def validate_template(template: Obj, path: str) -> list[FieldError]:
    return under(path, _template_errors(template))


@by_identity
def _template_errors(template: Obj) -> list[FieldError]:
    meta, spec = template["metadata"], template["spec"]
    problems = [
        *metadata.validate_labels(meta.get("labels"), ".labels"),
        *metadata.validate_annotations(meta.get("annotations"), ".annotations"),
        *pod_annotations.validate_annotations(meta.get("annotations", EMPTY), spec, ".annotations"),
        *under(".spec", _spec_errors(spec)),
        *_validate_host_network(spec, ".spec", in_pod=False),
        *pod_annotations.validate_agreement(meta.get("annotations", EMPTY), spec, ".spec"),
    ]
    if "ephemeralContainers" in spec:
        why = "ephemeral containers not allowed in pod template"
        problems.append(FieldError.forbidden(".spec.ephemeralContainers", why))
    return problems


@by_identity
def pod_spec_errors(spec: Obj) -> list[FieldError]:
    """For the spec of a Pod, which has a few more checks than a template's."""
    problems = [*under("spec", _spec_errors(spec)), *_validate_host_network(spec, "spec", in_pod=True)]
    for key in ("containers", "initContainers"):
        for container, at in checks.items(spec, key, "spec"):
            problems += containers.validate_image_spacing(container, at)
    for volume, at in () if "serviceAccountName" in spec else checks.items(spec, "volumes", "spec"):
        for source, source_path in checks.items(volume.get("projected", EMPTY), "sources", f"{at}.projected"):
            if "serviceAccountToken" in source:
                why = "must not be specified when serviceAccountName is not set"
                problems.append(FieldError.forbidden(f"{source_path}.serviceAccountToken", why))
    return problems


def validate_claim_names(pod: Obj) -> Errors:
    """An ephemeral volume's claim is named for the pod and the volume."""
    volumes, prefix = pod["spec"].get("volumes", ()), pod["metadata"].get("name")
    claims = {f"{prefix}-{volume['name']}" for volume in volumes if prefix and "ephemeral" in volume}
    for volume, at in checks.items(pod["spec"], "volumes", "spec") if claims else ():
        claim = f"{prefix}-{volume['name']}"
        for problem in names.dns_subdomain(claim) if "ephemeral" in volume and volume["name"] else ():
            yield FieldError.invalid(f"{at}.name", volume["name"], f'PVC name "{claim}": {problem}')
        if (used := dig(volume, "persistentVolumeClaim", "claimName")) in claims:
            why = "must not reference a PVC that gets created for an ephemeral volume"
            yield FieldError.invalid(f"{at}.persistentVolumeClaim.claimName", used, why)


def _spec_errors(spec: Obj) -> Errors:
    """With paths that start at the spec."""
    volumes: dict[str, Obj] = {}
    for volume, at in checks.items(spec, "volumes", ""):
        yield from under(at, problems := volume_errors(volume))
        if volume["name"] in volumes:
            yield FieldError.duplicate(f"{at}.name", volume["name"])
        elif not problems:
            volumes[volume["name"]] = volume
    claims = {claim["name"] for claim in spec.get("resourceClaims", ()) if claim["name"]}
    yield from containers.validate_containers(spec, volumes, claims, "")
    yield from checks.one_of(spec["restartPolicy"], ("Always", "OnFailure", "Never"), ".restartPolicy")
    yield from checks.one_of(spec["dnsPolicy"], _DNS_POLICIES, ".dnsPolicy")
    yield from security.validate_pod_context(spec, "")
    yield from security.validate_isolation(spec, "")
    if spec["dnsPolicy"] == "None" or "dnsConfig" in spec:
        yield from _validate_dns(spec, ".dnsConfig")
    if "resources" in spec:
        yield from resources.validate_pod_resources(spec, claims, "")
    for key, value in spec.items():
        if key in _NAMED:
            yield from checks.follows(_NAMED[key], value, f".{key}")
        elif key in _FIELD_CHECKS:
            yield from _FIELD_CHECKS[key](value, f".{key}")


def _validate_host_network(spec: Obj, path: str, *, in_pod: bool) -> Errors:
    for container, at in checks.items(spec, "containers", path) if "hostNetwork" in spec else ():
        for port, port_path in checks.items(container, "ports", at):
            if (in_pod or "hostPort" in port) and port.get("hostPort", 0) != port["containerPort"]:
                why = "must match `containerPort` when `hostNetwork` is true"
                yield FieldError.invalid(f"{port_path}.hostPort", port.get("hostPort", 0), why)


def _validate_dns(spec: Obj, path: str) -> Errors:
    config = spec.get("dnsConfig")
    if config is None:
        yield FieldError.required(path, "must provide `dnsConfig` when `dnsPolicy` is None")
        return
    servers, searches = config.get("nameservers", ()), config.get("searches", ())
    if spec["dnsPolicy"] == "None" and not servers:
        yield FieldError.required(
            f"{path}.nameservers", "must provide at least one DNS nameserver when `dnsPolicy` is None"
        )
        return
    if len(servers) > 3:
        yield FieldError.invalid(f"{path}.nameservers", servers, "must not have more than 3 nameservers")
    for server, at in checks.items(config, "nameservers", path):
        yield from addresses.validate_ip(server, at)
    if len(searches) > 32:
        yield FieldError.invalid(f"{path}.searches", searches, "must not have more than 32 search paths")
    if len(" ".join(searches)) > 2048:
        why = "must not have more than 2048 characters (including spaces) in the search list"
        yield FieldError.invalid(f"{path}.searches", searches, why)
    for search, at in checks.items(config, "searches", path):
        yield from checks.follows(_search_domain, None if search == "." else search.removesuffix("."), at)
    for option, at in checks.items(config, "options", path):
        if "name" not in option:
            yield FieldError.required(at, "must not be empty")


def _validate_resource_claims(claims: list[Obj], path: str) -> Errors:
    seen: set[str] = set()
    for index, claim in enumerate(claims):
        at, name = f"{path}[{index}]", claim["name"]
        if name in seen:
            yield FieldError.duplicate(f"{at}.name", name)
        else:
            yield from checks.required_name(names.dns_label, name, f"{at}.name")
        if name:
            seen.add(name)
        given = [key for key in ("resourceClaimName", "resourceClaimTemplateName") if key in claim]
        if len(given) != 1:
            how = "at most one of `resourceClaimName` or `resourceClaimTemplateName` may be specified"
            why = how if given else "must specify one of: `resourceClaimName`, `resourceClaimTemplateName`"
            yield FieldError.invalid(at, claim, why)
        for key in given:
            yield from checks.follows(names.dns_subdomain, claim[key], f"{at}.{key}")


def _validate_readiness_gates(gates: list[Obj], path: str) -> Errors:
    for index, gate in enumerate(gates):
        yield from checks.follows(names.qualified_name, gate["conditionType"], f"{path}[{index}].conditionType")


def _validate_scheduling_gates(gates: list[Obj], path: str) -> Errors:
    seen: set[str] = set()
    for index, gate in enumerate(gates):
        yield from checks.follows(names.qualified_name, gate["name"], f"{path}[{index}]")
        yield from checks.unique(gate["name"], seen, f"{path}[{index}]")


def _validate_host_aliases(aliases: list[Obj], path: str) -> Errors:
    for index, alias in enumerate(aliases):
        yield from addresses.validate_ip(alias["ip"], f"{path}[{index}].ip")
        for hostname, at in checks.items(alias, "hostnames", f"{path}[{index}]"):
            yield from checks.follows(names.dns_subdomain, hostname, at)


_FIELD_CHECKS: dict[str, Callable[[Any, str], Errors]] = {
    "nodeSelector": metadata.validate_labels,
    "affinity": scheduling.validate_affinity,
    "tolerations": scheduling.validate_tolerations,
    "topologySpreadConstraints": scheduling.validate_spread,
    "resourceClaims": _validate_resource_claims,
    "readinessGates": _validate_readiness_gates,
    "schedulingGates": _validate_scheduling_gates,
    "hostAliases": _validate_host_aliases,
    "activeDeadlineSeconds": lambda seconds, path: checks.in_range(seconds, 1, checks.MAX_INT32, path),
    "preemptionPolicy": lambda policy, path: checks.required_one_of(policy, ("PreemptLowerPriority", "Never"), path),
    "overhead": lambda overhead, path: resources.validate_requirements({"limits": overhead}, path),
}
