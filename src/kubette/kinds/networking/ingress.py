"""Ingress: HTTP routes to Services."""

from collections.abc import Iterator

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import Obj, annotations_of, name_of
from kubette.kinds import addresses
from kubette.kinds.core.service.validation import ingress_point_warnings, validate_ingress_point
from kubette.kinds.printing import age_of, balancer_addresses, first_few
from kubette.registry import checks
from kubette.registry.checks import Errors
from kubette.registry.strategy import Cells, Context, Draft, Strategy

_CLASS_ANNOTATION = "kubernetes.io/ingress.class"
_wildcard_host = names.name_rule(
    r"\*\.[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*",
    253,
    "a wildcard DNS-1123 subdomain must start with '*.', followed by a valid DNS subdomain, which must consist of "
    "lower case alphanumeric characters, '-' or '.' and end with an alphanumeric character",
    "*.example.com",
)


class IngressStrategy(Strategy):
    tracks_generation = True

    def prepare_status(self, context: Context, obj: Draft, old: Obj) -> None:
        obj["spec"] = old["spec"]
        for warning in ingress_point_warnings(obj):
            context.warn(warning)

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        spec = obj["spec"]
        if "defaultBackend" in spec:
            yield from _validate_backend(spec["defaultBackend"], "spec.defaultBackend")
        elif "rules" not in spec:
            yield FieldError.invalid("spec", None, "either `defaultBackend` or `rules` must be specified")
        for rule, at in checks.items(spec, "rules", "spec"):
            yield from _validate_rule(rule, at)
        for tls, at in checks.items(spec, "tls", "spec"):
            for host, host_path in checks.items(tls, "hosts", at):
                yield from _validate_host(host, host_path)
            yield from checks.follows(names.dns_subdomain, tls.get("secretName"), f"{at}.secretName")
        class_name, annotated = spec.get("ingressClassName"), annotations_of(obj).get(_CLASS_ANNOTATION)
        yield from checks.follows(names.dns_subdomain, class_name, "spec.ingressClassName")
        if old is None and class_name is not None and annotated not in (None, class_name):
            why = "must match `ingressClassName` when both are specified"
            yield FieldError.invalid(f"annotations.{_CLASS_ANNOTATION}", annotated, why)

    def validate_status(self, obj: Obj, old: Obj) -> Errors:
        for point, at in checks.items(obj["status"]["loadBalancer"], "ingress", "status.loadBalancer"):
            yield from validate_ingress_point(point, at)

    def warnings(self, obj: Obj, old: Obj | None) -> Iterator[str]:
        if old is None and _CLASS_ANNOTATION in annotations_of(obj) and "ingressClassName" not in obj["spec"]:
            yield f"annotation \"{_CLASS_ANNOTATION}\" is deprecated, please use 'spec.ingressClassName' instead"

    def cells(self, obj: Obj, now: float) -> Cells:
        spec, rules = obj["spec"], obj["spec"].get("rules", ())
        hosts = [rule["host"] for rule in rules if "host" in rule]
        has_more = len(hosts) > 3 or (len(hosts) == 3 and "host" not in rules[-1])
        return [
            name_of(obj),
            spec.get("ingressClassName", "<none>"),
            first_few(hosts, empty="*", total=len(rules) if has_more else 0),
            ",".join(balancer_addresses(obj)),
            "80, 443" if "tls" in spec else "80",
            age_of(obj, now),
        ]


def _validate_host(host: str, path: str) -> Errors:
    return checks.follows(_wildcard_host if "*" in host else names.dns_subdomain, host, path)


def _validate_rule(rule: Obj, path: str) -> Errors:
    if host := rule.get("host"):
        if addresses.parse_ip(host):
            yield FieldError.invalid(f"{path}.host", host, "must be a DNS name, not an IP address")
        yield from _validate_host(host, f"{path}.host")
    if "http" in rule:
        yield from checks.required(rule["http"], f"{path}.http", "paths")
        for route, at in checks.items(rule["http"], "paths", f"{path}.http"):
            yield from _validate_route(route, at)


def _validate_route(route: Obj, path: str) -> Errors:
    if (match := route["pathType"]) is None:
        yield FieldError.required(f"{path}.pathType", "pathType must be specified")
        return
    yield from checks.one_of(match, ("Exact", "ImplementationSpecific", "Prefix"), f"{path}.pathType")
    url, faults = route.get("path", ""), []
    if not url.startswith("/") and (match in ("Exact", "Prefix") or (url and match == "ImplementationSpecific")):
        faults.append("must be an absolute path")
    if match in ("Exact", "Prefix"):
        faults += [f"must not contain '{part}'" for part in ("//", "/./", "/../", "%2f", "%2F") if part in url]
        faults += [f"cannot end with '{part}'" for part in ("/..", "/.") if url.endswith(part)]
    yield from (FieldError.invalid(f"{path}.path", url, fault) for fault in faults)
    yield from _validate_backend(route["backend"], f"{path}.backend")


def _validate_backend(backend: Obj, path: str) -> Errors:
    if len(backend) != 1:
        why = "cannot set both resource and service backends" if backend else "resource or service backend is required"
        yield FieldError.invalid(path, "", why)
    elif "resource" in backend:
        yield from validate_typed_reference(backend["resource"], f"{path}.resource")
    else:
        yield from checks.required_name(names.dns_1035_label, backend["service"]["name"], f"{path}.service.name")
        if not (port := backend["service"]["port"]):
            yield FieldError.required(path, "port name or number is required")
        elif len(port) > 1:
            yield FieldError.invalid(path, "", "cannot set both port name & port number")
        else:
            ((key, value),) = port.items()
            yield from checks.port_number_or_name(value, f"{path}.service.port.{key}")


def validate_typed_reference(reference: Obj, path: str) -> Errors:
    yield from checks.follows(names.dns_subdomain, reference.get("apiGroup"), f"{path}.apiGroup")
    for key in ("kind", "name"):
        yield from checks.required_name(names.path_segment, reference[key], f"{path}.{key}")
