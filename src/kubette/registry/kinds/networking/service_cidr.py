"""ServiceCIDR: a range that cluster IPs are taken from."""

from collections.abc import Sequence
from typing import Any

from kubette.api.errors import FieldError
from kubette.api.objects import Obj, name_of
from kubette.registry import addresses
from kubette.registry.checks import Errors
from kubette.registry.printing import age_of
from kubette.registry.rules import Rules


class ServiceCIDRRules(Rules):
    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        cidrs, path = obj["spec"].get("cidrs", []), "spec.cidrs"
        before = old["spec"].get("cidrs", []) if old else cidrs
        # The one change allowed is a second range, of the other family.
        if len(cidrs) != len(before) and (len(before), len(cidrs)) != (1, 2):
            yield FieldError.immutable(path, cidrs)
        elif changed := [index for index, cidr in enumerate(before) if cidr != cidrs[index]]:
            yield from (FieldError.immutable(f"{path}[{index}]", cidrs[index]) for index in changed)
        yield from _validate_cidrs(cidrs, path)

    def cells(self, obj: Obj, now: float) -> Sequence[Any]:
        return [name_of(obj), ",".join(obj["spec"].get("cidrs", ())), age_of(obj, now)]


def _validate_cidrs(cidrs: Sequence[str], path: str) -> Errors:
    if not cidrs:
        yield FieldError.required(path, "at least one CIDR required")
    elif len(cidrs) > 2:
        yield FieldError.invalid(path, cidrs, "may only hold up to 2 values")
    else:
        for index, cidr in enumerate(cidrs):
            yield from addresses.validate_cidr(cidr, f"{path}[{index}]", strict=True)
        if len(cidrs) == 2 and not addresses.is_dual_stack(cidrs):
            why = "may specify no more than one IP for each IP family, i.e 192.168.0.0/24 and 2001:db8::/64"
            yield FieldError.invalid(path, cidrs, why)
