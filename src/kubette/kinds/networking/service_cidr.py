"""ServiceCIDR: a range that cluster IPs are taken from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kubette.api.errors import FieldError
from kubette.api.objects import Obj, name_of
from kubette.api.resource import Resource
from kubette.kinds import addresses
from kubette.kinds.printing import age_of
from kubette.registry.checks import Errors
from kubette.registry.strategy import Cells, Context, Draft, Strategy, SubresourceStrategy, keep_metadata


class ServiceCIDRStrategy(Strategy):
    keeps_status_on_create = True

    def __init__(self, resource: Resource[Any]) -> None:
        super().__init__(resource)
        # Upstream lets a write of the whole object set the status too.
        self.subresources[""] = SubresourceStrategy(self.prepare_update, self.validate)
        self.subresources["status"] = SubresourceStrategy(self.prepare_status, self.validate_status)

    def prepare_status(self, context: Context, obj: Draft, old: Obj) -> None:
        keep_metadata(obj, old)
        obj["spec"] = old["spec"]

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        cidrs, path = obj["spec"].get("cidrs", []), "spec.cidrs"
        before = old["spec"].get("cidrs", []) if old else []
        # The one change allowed is a second range, of the other family.
        if old and len(cidrs) != len(before) and (len(before), len(cidrs)) != (1, 2):
            yield FieldError.immutable(path, cidrs)
        elif changed := [index for index, cidr in enumerate(before) if cidr != cidrs[index]]:
            yield from (FieldError.immutable(f"{path}[{index}]", cidrs[index]) for index in changed)
        else:
            yield from _validate_cidrs(cidrs, path)

    def cells(self, obj: Obj, now: float) -> Cells:
        return [name_of(obj), ",".join(obj["spec"].get("cidrs", ())), age_of(obj, now)]


def _validate_cidrs(cidrs: Sequence[str], path: str) -> Errors:
    if not cidrs:
        yield FieldError.required(path, "at least one CIDR required")
    elif len(cidrs) > 2:
        yield FieldError.invalid(path, cidrs, "may only hold up to 2 values")
    else:
        for index, cidr in enumerate(cidrs):
            yield from addresses.validate_cidr(cidr, f"{path}[{index}]", strict=True)
        if len(cidrs) == 2 and all(map(addresses.parse_cidr, cidrs)) and not addresses.is_dual_stack(cidrs):
            why = "may specify no more than one IP for each IP family, i.e 192.168.0.0/24 and 2001:db8::/64"
            yield FieldError.invalid(path, cidrs, why)
