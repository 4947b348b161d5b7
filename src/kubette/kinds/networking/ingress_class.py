"""IngressClass: which controller serves an Ingress."""

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import Obj, name_of
from kubette.kinds.networking.ingress import validate_typed_reference
from kubette.kinds.printing import age_of
from kubette.registry import checks
from kubette.registry.checks import Errors
from kubette.registry.decoding import Defaults
from kubette.registry.strategy import Cells, Strategy

_MAX_CONTROLLER_LENGTH = 250


class IngressClassStrategy(Strategy):
    tracks_generation = True
    defaults = Defaults({"networking.v1.IngressClassParametersReference": {"scope": "Cluster"}})

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        controller = obj["spec"].get("controller", "")
        yield from checks.max_bytes(controller, _MAX_CONTROLLER_LENGTH, "spec.controller")
        yield from checks.domain_prefixed_path(controller, "spec.controller")
        if "parameters" in obj["spec"]:
            yield from _validate_parameters(obj["spec"]["parameters"], "spec.parameters")
        if old:
            yield from checks.immutable(controller, old["spec"].get("controller"), "spec.controller")

    def cells(self, obj: Obj, now: float) -> Cells:
        shown = "<none>"
        if parameters := obj["spec"].get("parameters"):
            shown = ".".join(parameters[key] for key in ("kind", "apiGroup") if key in parameters)
            shown += f"/{parameters['name']}"
        return [name_of(obj), obj["spec"].get("controller", ""), shown, age_of(obj, now)]


def _validate_parameters(parameters: Obj, path: str) -> Errors:
    yield from validate_typed_reference(parameters, path)
    scope, namespace, at = parameters["scope"], parameters.get("namespace"), f"{path}.namespace"
    yield from checks.one_of(scope, ("Cluster", "Namespace"), f"{path}.scope")
    if scope == "Namespace":
        if namespace is None:
            yield FieldError.required(at, "`parameters.scope` is set to 'Namespace'")
        yield from checks.follows(names.dns_label, namespace, at)
    elif scope == "Cluster" and namespace is not None:
        yield FieldError.forbidden(at, "`parameters.scope` is set to 'Cluster'")
