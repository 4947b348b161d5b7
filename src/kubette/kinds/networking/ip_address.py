"""IPAddress: the record that one address is taken, named for that address."""

from collections.abc import Sequence
from typing import Any

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import Obj, name_of
from kubette.kinds import addresses
from kubette.kinds.core.service import reservations
from kubette.kinds.printing import age_of
from kubette.registry import checks
from kubette.registry.checks import Errors
from kubette.registry.strategy import Strategy


class IPAddressStrategy(Strategy):
    name_rule = staticmethod(addresses.canonical_ip)

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        parent, path = obj["spec"].get("parentRef"), "spec.parentRef"
        if old:
            yield from checks.immutable(parent, old["spec"].get("parentRef"), path)
        if parent is None:
            yield FieldError.required(path)
            return
        yield from checks.follows(names.dns_subdomain, parent.get("group"), f"{path}.group")
        for key in ("resource", "name"):
            yield from checks.required_name(names.path_segment, parent.get(key), f"{path}.{key}")
        yield from checks.follows(names.path_segment, parent.get("namespace"), f"{path}.namespace")

    async def after_delete(self, obj: Obj) -> None:
        """An address that a Service still uses is claimed again, or it would be handed to a second one."""
        claim, holder = reservations.Claim(reservations.IPS, name_of(obj)), reservations.holder_of(obj)
        if holder and await reservations.is_in_use(self.registry, claim, holder):
            await reservations.take(self.registry, claim, holder)

    def cells(self, obj: Obj, now: float) -> Sequence[Any]:
        parent = obj["spec"]["parentRef"]
        resource = ".".join(parent[key] for key in ("resource", "group") if key in parent).lower()
        shown = "/".join(filter(None, (resource, parent.get("namespace"), parent["name"])))
        return [name_of(obj), shown, age_of(obj, now)]  # as upstream, with a cell that no column shows
