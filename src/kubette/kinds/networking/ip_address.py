"""IPAddress: the record that one address is taken, named for that address."""

from typing import Any

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import Obj, name_of
from kubette.api.resource import Resource
from kubette.kinds import addresses
from kubette.kinds.core.service.allocator import IPS, Allocation, Allocator, holder_of
from kubette.kinds.printing import age_of
from kubette.registry import checks
from kubette.registry.checks import Errors
from kubette.registry.strategy import Cells, Strategy


class IPAddressStrategy(Strategy):
    name_rule = staticmethod(addresses.canonical_ip)

    def __init__(self, resource: Resource[Any], allocator: Allocator) -> None:
        super().__init__(resource)
        self._allocator = allocator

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
        """An address that a Service still uses is allocated again, or it would be handed to a second one."""
        allocation, holder = Allocation(IPS, name_of(obj)), holder_of(obj)
        if holder and await self._allocator.is_in_use(allocation, holder):
            await self._allocator.take(allocation, holder)

    def cells(self, obj: Obj, now: float) -> Cells:
        parent = obj["spec"]["parentRef"]
        resource = ".".join(parent[key] for key in ("resource", "group") if key in parent).lower()
        shown = "/".join(filter(None, (resource, parent.get("namespace"), parent["name"])))
        return [name_of(obj), shown, age_of(obj, now)]  # upstream too sends a cell that has no column
