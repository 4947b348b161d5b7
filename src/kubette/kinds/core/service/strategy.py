"""Service. Allocation and validation are in `registry.services`."""

from collections.abc import Iterator, Sequence
from typing import Any

from kubette.api import names
from kubette.api.objects import Obj, key_of, name_of, revision_of, with_value
from kubette.kinds.core.service import reservations, validation
from kubette.kinds.core.service.allocation import Allocation
from kubette.kinds.core.service.spec import is_load_balancer, shed_unneeded
from kubette.kinds.printing import age_of, balancer_addresses, text_at
from kubette.registry.call import Call
from kubette.registry.checks import Errors
from kubette.registry.strategy import Draft, Settlement, Strategy


class ServiceStrategy(Strategy):
    name_rule = staticmethod(names.dns_1035_label)
    create_on_update = True
    returns_deleted_object = True
    selectable_fields = {f"spec.{key}": text_at("spec", key) for key in ("clusterIP", "type")}

    async def allocate(self, call: Call, obj: Draft, old: Obj | None) -> Settlement:
        allocation = Allocation(call, obj, old)
        await allocation.make()
        return allocation.settle

    async def after_delete(self, obj: Obj) -> None:
        for claim in reservations.claims_of(obj):
            await reservations.release(self.registry, claim, key_of(obj), revision_of(obj))

    def prepare_create(self, call: Call, obj: Draft) -> None:
        spec = obj["spec"]
        if spec["type"] == "ExternalName" and spec.get("internalTrafficPolicy") in ("Cluster", "Local"):
            obj["spec"] = with_value(spec, ("internalTrafficPolicy",), None)

    def prepare_update(self, call: Call, obj: Draft, old: Obj) -> None:
        obj["spec"] = dict(obj["spec"])
        shed_unneeded(obj["spec"], old["spec"])
        self.prepare_create(call, obj)
        if not is_load_balancer(obj["spec"]):
            obj["status"] = {**obj["status"], "loadBalancer": {}}

    def prepare_status(self, call: Call, obj: Draft, old: Obj) -> None:
        obj["spec"] = old["spec"]
        for warning in validation.ingress_point_warnings(obj):
            call.warn(warning)

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        return validation.validate_service(obj, old)

    def validate_status(self, obj: Obj, old: Obj) -> Errors:
        return validation.validate_balancer_status(obj)

    def warnings(self, obj: Obj, old: Obj | None) -> Iterator[str]:
        return validation.service_warnings(obj)

    def cells(self, obj: Obj, now: float) -> Sequence[Any]:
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
