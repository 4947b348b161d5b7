"""APIService: who serves one group and version, this server or a Service behind it."""

import base64

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import Obj, condition_of, name_of
from kubette.kinds.printing import age_of
from kubette.registry import checks
from kubette.registry.checks import Errors
from kubette.registry.decoding import Defaults
from kubette.registry.strategy import Cells, Context, Draft, Strategy

_LOCAL = {"type": "Available", "status": "True", "reason": "Local", "message": "Local APIServices are always available"}
_MAX_PRIORITIES = {"groupPriorityMinimum": 20000, "versionPriority": 1000}


class APIServiceStrategy(Strategy):
    name_rule = staticmethod(names.path_segment)
    unconditional_update = False
    standard_finalizers = False
    status_untracked = (("metadata",), ("spec",))
    defaults = Defaults({"io.k8s.kube-aggregator.pkg.apis.apiregistration.v1.ServiceReference": {"port": 443}})

    def prepare_create(self, context: Context, obj: Draft) -> None:
        if "service" not in obj["spec"]:
            obj["status"] = {"conditions": [{**_LOCAL, "lastTransitionTime": context.now()}]}

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        spec, group, version = obj["spec"], obj["spec"].get("group"), obj["spec"].get("version", "")
        expected = f"{version}.{group or ''}"
        for key in ("generateName", "name") if old is None else ():
            if (name := obj["metadata"].get(key, expected)) != expected:
                yield FieldError.invalid(
                    f"metadata.{key}", name, f'must be `spec.version+"."+spec.group`: "{expected}"'
                )
        if not group and version != "v1":
            yield FieldError.required("spec.group", "only v1 may have an empty group and it better be legacy kube")
        yield from checks.follows(names.dns_subdomain, group, "spec.group")
        yield from checks.follows(names.dns_1035_label, version, "spec.version")
        for key, limit in _MAX_PRIORITIES.items():
            if not 0 < spec[key] <= limit:
                yield FieldError.invalid(f"spec.{key}", spec[key], f"must be positive and less than {limit}")
        yield from _validate_backend(spec)

    def validate_status(self, obj: Obj, old: Obj) -> Errors:
        for condition, at in checks.items(obj["status"], "conditions", "status"):
            yield from checks.one_of(condition["status"], ("True", "False", "Unknown"), f"{at}.status")

    def cells(self, obj: Obj, now: float) -> Cells:
        service, available = obj["spec"].get("service"), condition_of(obj, "Available") or {"status": "Unknown"}
        why = f" ({available['reason']})" if available["status"] != "True" and "reason" in available else ""
        backend = f"{service['namespace']}/{service['name']}" if service else "Local"
        return [name_of(obj), backend, available["status"] + why, age_of(obj, now)]


def _validate_backend(spec: Obj) -> Errors:
    bundle, insecure = spec.get("caBundle"), spec.get("insecureSkipTLSVerify")
    if (service := spec.get("service")) is None:
        if bundle:
            yield FieldError.invalid(
                "spec.caBundle", f"{len(base64.b64decode(bundle))} bytes", "local APIServices may not have a caBundle"
            )
        if insecure:
            yield FieldError.invalid(
                "spec.insecureSkipTLSVerify", True, "local APIServices may not have insecureSkipTLSVerify"
            )
        return
    yield from checks.required(service, "spec.service", "namespace", "name")
    if not 1 <= service["port"] <= 65535:
        why = "port is not valid: must be between 1 and 65535, inclusive"
        yield FieldError.invalid("spec.service.port", service["port"], why)
    if bundle and insecure:
        yield FieldError.invalid("spec.insecureSkipTLSVerify", True, "may not be true if caBundle is present")
