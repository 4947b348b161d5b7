"""Service. The modules beside this one allocate its addresses and ports, and validate it."""

from collections.abc import Iterator
from typing import Any

from kubette.api import names
from kubette.api.objects import Obj, key_of, name_of, revision_of, with_value
from kubette.api.resource import Resource
from kubette.kinds.core.service import validation
from kubette.kinds.core.service.allocator import Allocator, allocations_of
from kubette.kinds.core.service.spec import DEFAULTS, drop_unneeded, is_load_balancer
from kubette.kinds.core.service.transaction import Transaction
from kubette.kinds.printing import age_of, balancer_addresses, text_at
from kubette.registry.checks import Errors
from kubette.registry.reader import Reader
from kubette.registry.strategy import Cells, Context, Draft, Finish, Strategy


class ServiceStrategy(Strategy):
    name_rule = staticmethod(names.dns_1035_label)
    create_on_update = True
    defaults = DEFAULTS
    returns_deleted_object = True
    selectable_fields = {f"spec.{key}": text_at("spec", key) for key in ("clusterIP", "type")}

    def __init__(self, resource: Resource[Any], allocator: Allocator, reader: Reader) -> None:
        super().__init__(resource)
        self._allocator, self._reader = allocator, reader

    async def allocate(self, context: Context, obj: Draft, old: Obj | None) -> Finish:
        transaction = Transaction(self._allocator, self._reader, context, obj, old)
        await transaction.begin()
        return transaction.finish

    async def after_delete(self, obj: Obj) -> None:
        for allocation in allocations_of(obj):
            await self._allocator.release(allocation, key_of(obj), revision_of(obj))

    def prepare_create(self, context: Context, obj: Draft) -> None:
        spec = obj["spec"]
        if spec["type"] == "ExternalName" and spec.get("internalTrafficPolicy") in ("Cluster", "Local"):
            obj["spec"] = with_value(spec, ("internalTrafficPolicy",), None)

    def prepare_update(self, context: Context, obj: Draft, old: Obj) -> None:
        obj["spec"] = dict(obj["spec"])
        drop_unneeded(obj["spec"], old["spec"])
        self.prepare_create(context, obj)
        if not is_load_balancer(obj["spec"]):
            obj["status"] = {**obj["status"], "loadBalancer": {}}

    def prepare_status(self, context: Context, obj: Draft, old: Obj) -> None:
        obj["spec"] = old["spec"]
        for warning in validation.ingress_point_warnings(obj):
            context.warn(warning)

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        return validation.validate_service(obj, old)

    def validate_status(self, obj: Obj, old: Obj) -> Errors:
        return validation.validate_balancer_status(obj)

    def warnings(self, obj: Obj, old: Obj | None) -> Iterator[str]:
        return validation.service_warnings(obj)

    def cells(self, obj: Obj, now: float) -> Cells:
        spec = obj["spec"]
        ports = (
            ":".join(str(port[key]) for key in ("port", "nodePort") if port.get(key, 0) > 0) + f"/{port['protocol']}"
            for port in spec.get("ports", ())
        )
        return [
            name_of(obj),
            spec["type"],
            spec.get("clusterIP", "<none>"),
            _external_addresses(obj),
            ",".join(ports) or "<none>",
            age_of(obj, now),
            ",".join(f"{key}={value}" for key, value in sorted(spec.get("selector", {}).items())) or "<none>",
        ]


def _external_addresses(service: Obj) -> str:
    spec = service["spec"]
    if spec["type"] == "ExternalName":
        return str(spec["externalName"])
    found = [*balancer_addresses(service), *spec.get("externalIPs", ())]
    return ",".join(found) or ("<pending>" if is_load_balancer(spec) else "<none>")
