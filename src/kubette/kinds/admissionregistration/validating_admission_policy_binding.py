"""ValidatingAdmissionPolicyBinding."""

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import Obj, name_of
from kubette.api.selectors import Selector
from kubette.kinds.admissionregistration.matching import DEFAULTS, validate_match_resources
from kubette.kinds.printing import age_of
from kubette.registry import checks
from kubette.registry.checks import Errors
from kubette.registry.metadata import validate_selector
from kubette.registry.strategy import Cells, Strategy


class ValidatingAdmissionPolicyBindingStrategy(Strategy):
    tracks_generation = True
    unconditional_update = False
    standard_finalizers = False
    defaults = DEFAULTS

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        spec = obj["spec"]
        yield from checks.required_name(names.dns_subdomain, spec.get("policyName"), "spec.policyName")
        if "paramRef" in spec:
            yield from _validate_reference(spec["paramRef"], "spec.paramRef")
        if "matchResources" in spec:
            yield from validate_match_resources(spec["matchResources"], "spec.matchResources")
        actions: set[str] = set()
        for action, at in checks.items(spec, "validationActions", "spec"):
            yield from checks.one_of(action, ("Audit", "Deny", "Warn"), at)
            yield from checks.unique(action, actions, at)
        if not actions:
            yield FieldError.required("spec.validationActions", "at least one validation action is required")
        elif {"Deny", "Warn"} <= actions:
            why = "must not contain both Deny and Warn"
            yield FieldError.invalid("spec.validationActions", spec["validationActions"], why)

    def cells(self, obj: Obj, now: float) -> Cells:
        shown = "<unset>"
        if (reference := obj["spec"].get("paramRef")) and "name" in reference:
            shown = f"{reference.get('namespace', '*')}/{reference['name']}"
        elif reference:
            shown = str(Selector.from_spec(reference.get("selector"))) or "<none>"
        return [name_of(obj), obj["spec"].get("policyName", ""), shown, age_of(obj, now)]


def _validate_reference(reference: Obj, path: str) -> Errors:
    yield from checks.follows(names.path_segment, reference.get("name"), f"{path}.name")
    yield from validate_selector(reference.get("selector"), f"{path}.selector")
    if "name" in reference and "selector" in reference:
        for key in ("name", "selector"):
            yield FieldError.forbidden(f"{path}.{key}", "name and selector are mutually exclusive")
    elif "name" not in reference and "selector" not in reference:
        yield FieldError.required(path, "one of name or selector must be specified")
    action = reference.get("parameterNotFoundAction")
    yield from checks.required_one_of(action, ("Deny", "Allow"), f"{path}.parameterNotFoundAction")
