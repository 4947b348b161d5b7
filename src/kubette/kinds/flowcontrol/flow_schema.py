"""FlowSchema: which requests belong to a priority level."""

from typing import Any

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import Obj, dig, name_of
from kubette.api.resource import Resource
from kubette.api.resources import PRIORITY_LEVEL_CONFIGURATIONS
from kubette.kinds.flowcontrol import FlowControlStrategy, validate_mandatory
from kubette.kinds.printing import age_of
from kubette.registry import checks
from kubette.registry.checks import Errors
from kubette.registry.decoding import Defaults
from kubette.registry.reader import Reader
from kubette.registry.strategy import Cells

_SUBJECTS = {"Group": "group", "ServiceAccount": "serviceAccount", "User": "user"}
_VERBS = ("create", "delete", "deletecollection", "get", "list", "patch", "proxy", "update", "watch")
_NOUNS = {"apiGroups": "api groups", "nonResourceURLs": "non-resource URLs"}
_MAX_PRECEDENCE = 10000
DEFAULTS = Defaults()


@DEFAULTS.of("flowcontrol.v1.FlowSchemaSpec")
def _default_flow_schema_spec(spec: dict[str, Any]) -> None:
    spec["matchingPrecedence"] = spec["matchingPrecedence"] or 1000


class FlowSchemaStrategy(FlowControlStrategy):
    defaults = DEFAULTS

    def __init__(self, resource: Resource[Any], reader: Reader) -> None:
        super().__init__(resource)
        self._reader = reader

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        spec, precedence = obj["spec"], obj["spec"]["matchingPrecedence"]
        faults = {
            "must be a positive value": precedence <= 0,
            f"must not be greater than {_MAX_PRECEDENCE}": precedence > _MAX_PRECEDENCE,
            "only the schema named 'exempt' may have matchingPrecedence 1": precedence == 1
            and name_of(obj) != "exempt",
        }
        yield from (FieldError.invalid("spec.matchingPrecedence", precedence, why) for why in faults if faults[why])
        method = dig(spec, "distinguisherMethod", "type")
        if method not in (None, *(methods := ("ByNamespace", "ByUser"))):
            yield FieldError.not_supported("spec.distinguisherMethod.type", spec["distinguisherMethod"], methods)
        level, path = spec["priorityLevelConfiguration"]["name"], "spec.priorityLevelConfiguration.name"
        if not level:
            yield FieldError.required(path, "must reference a priority level")
        yield from checks.follows(names.dns_subdomain, level or None, path)
        for rule, at in checks.items(spec, "rules", "spec"):
            yield from _validate_rule(rule, at)
        yield from validate_mandatory(obj, old)

    def cells(self, obj: Obj, now: float) -> Cells:
        spec, level = obj["spec"], obj["spec"]["priorityLevelConfiguration"]["name"]
        dangling = self._reader.get(PRIORITY_LEVEL_CONFIGURATIONS.qualified_name, "", level) is None
        return [
            name_of(obj),
            level,
            spec["matchingPrecedence"],
            dig(spec, "distinguisherMethod", "type") or "<none>",
            age_of(obj, now),
            str(dangling),
        ]


def _validate_rule(rule: Obj, path: str) -> Errors:
    if not rule["subjects"]:
        yield FieldError.required(f"{path}.subjects", "subjects must contain at least one value")
    for subject, at in checks.items(rule, "subjects", path):
        yield from _validate_subject(subject, at)
    if "resourceRules" not in rule and "nonResourceRules" not in rule:
        yield FieldError.required(path, "at least one of resourceRules and nonResourceRules has to be non-empty")
    for entry, at in checks.items(rule, "resourceRules", path):
        yield from _validate_lists(entry, at, "verbs", "apiGroups", "resources")
        yield from _validate_namespaces(entry, at)
    for entry, at in checks.items(rule, "nonResourceRules", path):
        yield from _validate_lists(entry, at, "verbs", "nonResourceURLs")
        for url, url_path in (
            () if "*" in (entry["nonResourceURLs"] or ()) else checks.items(entry, "nonResourceURLs", at)
        ):
            if problem := _url_problem(url):
                yield FieldError.invalid(url_path, url, problem)


def _validate_subject(subject: Obj, path: str) -> Errors:
    kind = subject["kind"]
    if (own := _SUBJECTS.get(kind)) is None:
        yield FieldError.not_supported(f"{path}.kind", kind, _SUBJECTS)
        return
    for other, key in _SUBJECTS.items():
        if key != own and key in subject:
            yield FieldError.forbidden(f"{path}.{key}", f"{key} is forbidden when subject kind is not '{other}'")
    if own not in subject:
        yield FieldError.required(f"{path}.{own}", f"{own} is required when subject kind is '{kind}'")
        return
    named, at = subject[own], f"{path}.{own}"
    yield from checks.required(named, at, "name")
    if kind == "ServiceAccount":
        if named["name"] not in ("", "*"):
            yield from checks.follows(names.dns_subdomain, named["name"], f"{at}.name")
        yield from checks.required_name(names.dns_label, named["namespace"], f"{at}.namespace")


def _validate_lists(entry: Obj, path: str, *keys: str) -> Errors:
    for key in keys:
        values, at = entry[key], f"{path}.{key}"
        if not values:
            yield FieldError.required(at, f"{key} must contain at least one value")
        elif "*" in values:
            if len(values) > 1:
                yield FieldError.invalid(
                    at, values, f"if '*' is present, must not specify other {_NOUNS.get(key, key)}"
                )
        elif key == "verbs" and not set(values) <= set(_VERBS):
            yield FieldError.not_supported(at, values, _VERBS)


def _validate_namespaces(entry: Obj, path: str) -> Errors:
    namespaces = entry["namespaces"] or ()
    if not namespaces and not entry.get("clusterScope"):
        why = "resource rules that are not cluster scoped must supply at least one namespace"
        yield FieldError.required(f"{path}.namespaces", why)
    elif "*" in namespaces:
        yield from _validate_lists(entry, path, "namespaces")
    else:
        for namespace, at in checks.items(entry, "namespaces", path):
            for problem in names.dns_label(namespace):
                yield FieldError.invalid(
                    at, namespace, f"each member of this list must be '*' or a DNS-1123 label; {problem}"
                )


def _url_problem(url: str) -> str | None:
    faults = {
        "must not be empty": not url,
        "must start with slash": not url.startswith("/"),
        "must not contain white-space": " " in url,
        "must not contain double slash": "//" in url,
        "wildcard can only do suffix matching": "*" in url.removesuffix("/*"),
    }
    return next((why for why, found in faults.items() if found), None)
