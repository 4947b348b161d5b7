"""Endpoints: the older list of a Service's backends."""

from collections.abc import Iterator

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import Obj, labels_of, name_of
from kubette.kinds import addresses
from kubette.kinds.printing import age_of, first_few
from kubette.registry import checks
from kubette.registry.checks import Errors
from kubette.registry.decoding import Defaults
from kubette.registry.strategy import Cells, Strategy

_LISTS = ("addresses", "notReadyAddresses")


class EndpointsStrategy(Strategy):
    create_on_update = True
    deprecation = "v1 Endpoints is deprecated in v1.33+; use discovery.k8s.io/v1 EndpointSlice"
    defaults = Defaults({"core.v1.EndpointPort": {"protocol": "TCP"}})

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        if old and obj.get("subsets") == old.get("subsets"):
            return
        for index, subset in enumerate(obj.get("subsets", ())):
            yield from _validate_subset(subset, f"subsets[{index}]")

    def warnings(self, obj: Obj, old: Obj | None) -> Iterator[str]:
        if labels_of(obj).get("endpoints.kubernetes.io/managed-by") == "endpoint-controller":
            return
        for index, subset in enumerate(obj.get("subsets", ())):
            for key in _LISTS:
                for address, at in checks.items(subset, key, f"subsets[{index}]"):
                    yield from addresses.ip_warnings(address["ip"], f"{at}.ip")

    def cells(self, obj: Obj, now: float) -> Cells:
        targets = [
            _joined(address["ip"], port)
            for subset in obj.get("subsets", ())
            for port in subset.get("ports", [None])
            for address in subset.get("addresses", ())
        ]
        return [name_of(obj), first_few(targets, empty="" if "subsets" in obj else "<none>"), age_of(obj, now)]


def _joined(ip: str, port: Obj | None) -> str:
    if port is None:
        return ip
    return f"[{ip}]:{port['port']}" if ":" in ip else f"{ip}:{port['port']}"


def _validate_subset(subset: Obj, path: str) -> Errors:
    if not any(key in subset for key in _LISTS):
        yield FieldError.required(path, "must specify `addresses` or `notReadyAddresses`")
    for key in _LISTS:
        for address, at in checks.items(subset, key, path):
            yield from addresses.validate_endpoint_ip(address["ip"], address, f"{at}.ip")
            yield from checks.follows(names.dns_label, address.get("hostname"), f"{at}.hostname")
            yield from checks.follows(names.dns_subdomain, address.get("nodeName"), f"{at}.nodeName")
    for port, at in checks.items(subset, "ports", path):
        if "name" in port or len(subset["ports"]) > 1:
            yield from checks.required_name(names.dns_label, port.get("name"), f"{at}.name")
        yield from checks.port_number(port["port"], f"{at}.port")
        yield from checks.one_of(port["protocol"], checks.PROTOCOLS, f"{at}.protocol")
        yield from checks.follows(names.qualified_name, port.get("appProtocol"), f"{at}.appProtocol")
