"""How clusterIPs, ipFamilies and ipFamilyPolicy must agree, and what is inferred from which."""

from collections.abc import Iterator, Sequence

from kubette.api.errors import FieldError
from kubette.api.objects import EMPTY, Obj
from kubette.kinds import addresses
from kubette.kinds.core.service.spec import Spec, is_headless, needs_cluster_ip

FAMILIES = ("IPv4", "IPv6")
_POLICIES = ("PreferDualStack", "RequireDualStack", "SingleStack")


def default_families(spec: Spec, old: Obj | None, configured: Sequence[str]) -> list[FieldError]:
    """Fill in the policy and the families. `configured` are the cluster's, its default first."""
    if not needs_cluster_ip(spec):
        return []
    manual = spec.get("clusterIP") == "None" and "selector" not in spec  # its endpoints may be of any family
    inherited = (old or EMPTY).get("ipFamilyPolicy")
    policy = spec.setdefault("ipFamilyPolicy", inherited or ("RequireDualStack" if manual else "SingleStack"))
    if problems := list(validate_families(spec)) or [*_fit_policy(spec, old), *_infer(spec, configured)]:
        return problems
    available = FAMILIES if manual else configured
    if policy == "RequireDualStack" and len(available) < 2:
        why = "this cluster is not configured for dual-stack services"
        problems.append(FieldError.invalid("spec.ipFamilyPolicy", policy, why))
    families = spec.get("ipFamilies") or [configured[0]]
    for index, family in enumerate(families):
        if family not in available:
            problems.append(FieldError.invalid(f"spec.ipFamilies[{index}]", family, "not configured on this cluster"))
    others = [] if policy == "SingleStack" else [family for family in available if family not in families]
    spec["ipFamilies"] = [*families, *others]
    return problems


def _fit_policy(spec: Spec, old: Obj | None) -> Iterator[FieldError]:
    policy = spec["ipFamilyPolicy"]
    for key, noun, nouns in (("clusterIPs", "cluster IP", "cluster IPs"), ("ipFamilies", "IP family", "IP families")):
        values, before = spec.get(key, ()), (old or EMPTY).get(key, ())
        if policy != "SingleStack":
            if 0 < len(values) < len(before):
                why = f"must be 'SingleStack' to release the secondary {noun}"
                yield FieldError.invalid("spec.ipFamilyPolicy", policy, why)
        elif len(values) == 2 and values == before:
            spec[key] = values[:1]
        elif len(values) == 2:
            why = f"must be 'RequireDualStack' or 'PreferDualStack' when multiple {nouns} are specified"
            yield FieldError.invalid("spec.ipFamilyPolicy", policy, why)


def _infer(spec: Spec, configured: Sequence[str]) -> Iterator[FieldError]:
    for index, text in enumerate(spec.get("clusterIPs", ())):
        if index >= len(families := spec.get("ipFamilies", ())) and (address := addresses.parse_ip(text)):
            spec["ipFamilies"] = [*families, family := addresses.family_of(address)]
            if family not in configured:
                why = f"{family} is not configured on this cluster"
                yield FieldError.invalid(f"spec.clusterIPs[{index}]", spec["clusterIPs"], why)


def validate_families(spec: Obj) -> Iterator[FieldError]:
    if not needs_cluster_ip(spec):
        return
    first, ips, families = spec.get("clusterIP"), spec.get("clusterIPs", []), spec.get("ipFamilies", ())
    if first and not ips:
        yield FieldError.required("spec.clusterIPs")
    elif ips and ips[0] != (first or None):
        why = "element [0] must match clusterIP" if first else "must be empty when `clusterIP` is not specified"
        yield FieldError.invalid("spec.clusterIPs", ips, why)
    for index, family in enumerate(families):
        if family not in FAMILIES:
            yield FieldError.not_supported(f"spec.ipFamilies[{index}]", family, FAMILIES)
        if families.index(family) < index:
            yield FieldError.duplicate(f"spec.ipFamilies[{index}]", family)
    if spec.get("ipFamilyPolicy", "SingleStack") not in _POLICIES:
        yield FieldError.not_supported("spec.ipFamilyPolicy", spec["ipFamilyPolicy"], _POLICIES)
    if not is_headless(spec):
        yield from _validate_cluster_ips(ips, families)


def _validate_cluster_ips(ips: Sequence[str], families: Sequence[str]) -> Iterator[FieldError]:
    for index, text in enumerate(ips):
        if (index, text) == (0, "None"):
            yield FieldError.invalid("spec.clusterIPs", ips, "'None' must be the first and only value")
        else:
            yield from addresses.validate_ip(text, f"spec.clusterIPs[{index}]")
    if len(ips) > 2:
        yield FieldError.invalid("spec.clusterIPs", ips, "may only hold up to 2 values")
    actual = [addresses.family_of(address) for address in map(addresses.parse_ip, ips) if address]
    if len(actual) < len(ips):
        return
    if len(ips) > 1 and len(set(actual)) < 2:
        yield FieldError.invalid("spec.clusterIPs", ips, "may specify no more than one IP for each IP family")
    for index, (family, wanted) in enumerate(zip(actual, families, strict=False)):
        if wanted in FAMILIES and wanted != family:
            why = f"expected an {wanted} value as indicated by `ipFamilies[{index}]`"
            yield FieldError.invalid(f"spec.clusterIPs[{index}]", ips[index], why)


def validate_family_changes(spec: Obj, old: Obj) -> Iterator[FieldError]:
    """A secondary address or family can come and go; the primary one stays."""
    if not (needs_cluster_ip(spec) and needs_cluster_ip(old)):
        return
    headless = is_headless(spec), is_headless(old)
    if not all(headless):
        yield from _validate_pair(spec, old, "clusterIPs", "clusterIP")
    if not any(headless):
        yield from _validate_pair(spec, old, "ipFamilies", "ipFamily")


def _validate_pair(spec: Obj, old: Obj, key: str, noun: str) -> Iterator[FieldError]:
    values, before = spec.get(key, []), old.get(key, [])
    if before and not values:
        yield FieldError.invalid(f"spec.{key}[0]", values, f"primary {noun} can not be unset")
    for index, (value, old_value) in enumerate(zip(values, before, strict=False)):
        if value != old_value:
            yield FieldError.invalid(f"spec.{key}[{index}]", values, "may not change once set")
    if len(values) == 1 < len(before) and spec.get("ipFamilyPolicy") != "SingleStack":
        why = f"must be set to 'SingleStack' when releasing the secondary {noun}"
        yield FieldError.invalid("spec.ipFamilyPolicy", spec.get("ipFamilyPolicy"), why)
