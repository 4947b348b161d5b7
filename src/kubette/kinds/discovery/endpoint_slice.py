"""EndpointSlice: a subset of a Service's backends."""

from collections.abc import Callable, Iterator, Sequence

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import EMPTY, Obj, labels_of, name_of, with_value
from kubette.kinds import addresses
from kubette.kinds.printing import age_of, first_few
from kubette.registry import checks
from kubette.registry.checks import Errors
from kubette.registry.decoding import Defaults
from kubette.registry.strategy import Cells, Context, Draft, Strategy

_MAX_ENDPOINTS, _MAX_PORTS, _MAX_ADDRESSES, _MAX_HINTS = 1000, 20000, 100, 8
_CONTROLLERS = ("endpointslice-controller.k8s.io", "endpointslicemirroring-controller.k8s.io")


class EndpointSliceStrategy(Strategy):
    tracks_generation = True
    defaults = Defaults({"discovery.v1.EndpointPort": {"name": "", "protocol": "TCP"}})

    def prepare_create(self, context: Context, obj: Draft) -> None:
        if any("deprecatedTopology" in endpoint for endpoint in obj["endpoints"] or ()):
            obj["endpoints"] = [with_value(endpoint, ("deprecatedTopology",), None) for endpoint in obj["endpoints"]]

    def prepare_update(self, context: Context, obj: Draft, old: Obj) -> None:
        if obj["endpoints"] != old.get("endpoints"):
            self.prepare_create(context, obj)

    def changes_generation(self, obj: Obj, old: Obj) -> bool:
        changed = any(obj[key] != old.get(key) for key in ("addressType", "endpoints", "ports"))
        return changed or labels_of(obj) != labels_of(old)

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        address_type, endpoints = obj["addressType"], obj["endpoints"] or ()
        yield from checks.required_one_of(address_type, ("FQDN", "IPv4", "IPv6"), "addressType")
        yield from _validate_ports(obj["ports"] or ())
        if old:
            yield from checks.immutable(address_type, old["addressType"], "addressType")
        if len(endpoints) > _MAX_ENDPOINTS:
            yield FieldError.too_many("endpoints", len(endpoints), _MAX_ENDPOINTS)
            return
        before = (old or EMPTY).get("endpoints") or ()
        if endpoints != before:
            unchanged = set(map(id, before)) if old and old["addressType"] == address_type else set()
            for index, endpoint in enumerate(endpoints):
                if id(endpoint) not in unchanged:
                    yield from _validate_endpoint(endpoint, address_type, f"endpoints[{index}]")

    def warnings(self, obj: Obj, old: Obj | None) -> Iterator[str]:
        if obj["addressType"] == "FQDN" and old is None:
            yield "spec.addressType: FQDN endpoints are deprecated"
        if labels_of(obj).get("endpointslice.kubernetes.io/managed-by") not in _CONTROLLERS:
            for index, endpoint in enumerate(obj["endpoints"] or ()):
                for ip, path in checks.items(endpoint, "addresses", f"endpoints[{index}]"):
                    yield from addresses.ip_warnings(ip, path)

    def cells(self, obj: Obj, now: float) -> Cells:
        ports = [str(port.get("port", port["name"])) for port in obj["ports"] or ()]
        targets = [address for endpoint in obj["endpoints"] or () for address in endpoint["addresses"]]
        listed = (first_few(each, empty="<unset>") for each in (ports, targets))
        return [name_of(obj), obj["addressType"], *listed, age_of(obj, now)]


def _validate_ports(ports: Sequence[Obj]) -> Errors:
    if len(ports) > _MAX_PORTS:
        yield FieldError.too_many("ports", len(ports), _MAX_PORTS)
        return
    seen: set[str] = set()
    for index, port in enumerate(ports):
        at = f"ports[{index}]"
        yield from checks.follows(names.dns_label, port["name"] or None, f"{at}.name")
        yield from checks.unique(port["name"], seen, f"{at}.name")
        yield from checks.one_of(port["protocol"], checks.PROTOCOLS, f"{at}.protocol")
        yield from checks.follows(names.qualified_name, port.get("appProtocol"), f"{at}.appProtocol")


def _validate_endpoint(endpoint: Obj, address_type: str, path: str) -> Errors:
    if not (count := len(endpoint["addresses"] or ())):
        yield FieldError.required(f"{path}.addresses", "must contain at least 1 address")
    elif count > _MAX_ADDRESSES:
        yield FieldError.too_many(f"{path}.addresses", count, _MAX_ADDRESSES)
    for text, at in checks.items(endpoint, "addresses", path):
        if address_type == "IPv4" and addresses.is_ordinary_ipv4(text):
            continue
        if address_type == "FQDN":
            yield from _validate_domain(text, at)
        elif address_type in ("IPv4", "IPv6"):
            if (address := addresses.parse_ip(text)) and addresses.family_of(address) != address_type:
                yield FieldError.invalid(f"{path}.addresses", text, f"must be an {address_type} address")
            elif address and address_type == "IPv6":
                yield from addresses.validate_ip(text, at, strict=True)
            yield from addresses.validate_endpoint_ip(text, endpoint, at)
    yield from checks.follows(names.dns_subdomain, endpoint.get("nodeName"), f"{path}.nodeName")
    yield from checks.follows(names.dns_label, endpoint.get("hostname"), f"{path}.hostname")
    if hints := endpoint.get("hints"):
        yield from _validate_hints(hints, "forZones", names.label_value, f"{path}.hints")
        yield from _validate_hints(hints, "forNodes", names.dns_subdomain, f"{path}.hints")


def _validate_hints(hints: Obj, key: str, rule: Callable[[str], Sequence[str]], path: str) -> Errors:
    if (count := len(hints.get(key, ()))) > _MAX_HINTS:
        yield FieldError.too_many(f"{path}.{key}", count, _MAX_HINTS)
        return
    seen: set[str] = set()
    for hint, at in checks.items(hints, key, path):
        yield from checks.unique(hint["name"], seen, f"{at}.name")
        yield from checks.follows(rule, hint["name"], f"{at}.name")


def _validate_domain(text: str, path: str) -> Errors:
    name = text.removesuffix(".")
    labels = name.split(".")
    if not text:
        yield FieldError.required(path)
    elif problems := names.dns_subdomain(name):
        yield FieldError.invalid(path, name, ",".join(problems))
    elif len(labels) < 2:
        yield FieldError.invalid(path, name, "should be a domain with at least two segments separated by dots")
    else:
        yield from checks.follows(names.dns_label, max(labels, key=len), path)
