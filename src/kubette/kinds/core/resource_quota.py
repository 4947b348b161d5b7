"""ResourceQuota: hard limits, and the scopes that narrow what they count."""

from collections.abc import Collection

from kubette.api.errors import FieldError
from kubette.api.objects import EMPTY, Obj, name_of
from kubette.kinds.printing import age_of
from kubette.registry import checks
from kubette.registry.checks import Errors
from kubette.registry.strategy import Cells, Strategy

_OF_PODS = ("pods", *(side + name for side in ("", "requests.", "limits.") for name in ("cpu", "memory")))
# The standard resources that each scope can be applied to.
_SCOPES = {
    **dict.fromkeys(("Terminating", "NotTerminating", "NotBestEffort", "CrossNamespacePodAffinity"), _OF_PODS),
    "BestEffort": ("pods",),
    "PriorityClass": _OF_PODS,
    "VolumeAttributesClass": ("persistentvolumeclaims", "requests.storage"),
}
_VALUED_SCOPES = ("PriorityClass", "VolumeAttributesClass")


class ResourceQuotaStrategy(Strategy):
    returns_deleted_object = True

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        spec = obj["spec"]
        hard, scopes = spec.get("hard", EMPTY), spec.get("scopes", [])
        yield from _validate_amounts(hard, "spec.hard")
        for scope in scopes:
            yield from _validate_scope(scope, hard, "spec.scopes", scopes)
        yield from _validate_no_conflict(scopes, "spec.scopes")
        path, expressions = (
            "spec.scopeSelector.matchExpressions",
            spec.get("scopeSelector", EMPTY).get("matchExpressions", ()),
        )
        for expression in expressions:
            yield from _validate_scope(expression["scopeName"], hard, path, expressions, ".scopeName")
            yield from _validate_operator(expression, path)
        yield from _validate_no_conflict([expression["scopeName"] for expression in expressions], path)
        if old and set(scopes) != set(old["spec"].get("scopes", ())):
            yield FieldError.immutable("spec.scopes", scopes)

    def validate_status(self, obj: Obj, old: Obj) -> Errors:
        for key in ("hard", "used"):
            yield from _validate_amounts(obj["status"].get(key, EMPTY), f"status.{key}")

    def cells(self, obj: Obj, now: float) -> Cells:
        hard, used = (obj["status"].get(key, EMPTY) for key in ("hard", "used"))
        shown = [f"{name}: {used.get(name, '0')}/{hard[name]}" for name in sorted(hard)]
        columns = (", ".join(each for each in shown if each.startswith("limits.") == side) for side in (False, True))
        return [name_of(obj), *columns, age_of(obj, now)]


def _is_standard(name: str) -> bool:
    paged = name.startswith(("hugepages-", "requests.hugepages-"))
    return paged or (name in checks.STANDARD_RESOURCES and name != "storage")


def _validate_amounts(amounts: Obj, path: str) -> Errors:
    for name, text in amounts.items():
        at = f"{path}[{name}]"
        yield from checks.resource_name(name, at)
        if "/" not in name and not _is_standard(name):
            yield FieldError.invalid(at, name, "must be a standard resource for quota")
        yield from checks.resource_quantity(name, text, at)


def _validate_scope(scope: str, hard: Obj, path: str, shown: object, name_field: str = "") -> Errors:
    if scope not in _SCOPES:
        yield FieldError.invalid(path + name_field, shown, "unsupported scope")
    elif any(_is_standard(name) and name not in _SCOPES[scope] for name in hard):
        yield FieldError.invalid(path, shown, "unsupported scope applied to resource")


def _validate_no_conflict(scopes: Collection[str], path: str) -> Errors:
    for scope in ("BestEffort", "Terminating"):
        if scope in scopes and f"Not{scope}" in scopes:
            yield FieldError.invalid(path, scopes, "conflicting scopes")


def _validate_operator(expression: Obj, path: str) -> Errors:
    scope, operator = expression["scopeName"], expression["operator"]
    if scope in _SCOPES and scope not in _VALUED_SCOPES and operator != "Exists":
        yield FieldError.invalid(f"{path}.operator", operator, f"must be 'Exists' when scope is {scope}")
    if operator in ("In", "NotIn"):
        if "values" not in expression:
            why = "must be at least one value when `operator` is 'In' or 'NotIn' for scope selector"
            yield FieldError.required(f"{path}.values", why)
    elif operator not in ("Exists", "DoesNotExist"):
        yield FieldError.invalid(f"{path}.operator", operator, "not a valid selector operator")
    elif "values" in expression:
        why = "must be no value when `operator` is 'Exist' or 'DoesNotExist' for scope selector"
        yield FieldError.invalid(f"{path}.values", expression["values"], why)
