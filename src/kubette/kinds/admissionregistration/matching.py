"""Validates what a webhook or a policy applies to: rules, selectors and match conditions."""

from collections.abc import Callable, Sequence

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import Obj
from kubette.registry import checks
from kubette.registry.checks import Errors
from kubette.registry.decoding import Defaults
from kubette.registry.metadata import validate_selector

MAX_CONDITIONS = 64
FAILURE_POLICIES = ("Fail", "Ignore")
_OPERATIONS = ("*", "CONNECT", "CREATE", "DELETE", "UPDATE")
SELECT_ALL = {"matchPolicy": "Equivalent", "namespaceSelector": {}, "objectSelector": {}}
DEFAULTS = Defaults(
    {
        "admissionregistration.v1.NamedRuleWithOperations": {"scope": "*"},
        "admissionregistration.v1.MatchResources": SELECT_ALL,
    }
)


def validate_selection(criteria: Obj, path: str) -> Errors:
    yield from checks.one_of(criteria["matchPolicy"], ("Equivalent", "Exact"), f"{path}.matchPolicy")
    for key in ("namespaceSelector", "objectSelector"):
        yield from validate_selector(criteria[key], f"{path}.{key}")


def validate_match_resources(criteria: Obj, path: str) -> Errors:
    yield from validate_selection(criteria, path)
    for key in ("resourceRules", "excludeResourceRules"):
        for rule, at in checks.items(criteria, key, path):
            seen: set[str] = set()
            for name, name_path in checks.items(rule, "resourceNames", at):
                yield from checks.follows(names.path_segment, name, name_path)
                yield from checks.unique(name, seen, name_path)
            yield from validate_rule(rule, at)


def validate_rule(rule: Obj, path: str) -> Errors:
    yield from checks.required(rule, path, "operations", "apiGroups", "apiVersions", "resources")
    for key, what in (("operations", "operations"), ("apiGroups", "API groups"), ("apiVersions", "API versions")):
        if "*" in (values := rule.get(key, ())) and len(values) > 1:
            yield FieldError.invalid(f"{path}.{key}", values, f"if '*' is present, must not specify other {what}")
    for operation, at in checks.items(rule, "operations", path):
        yield from checks.one_of(operation, _OPERATIONS, at)
    yield from (FieldError.required(at) for version, at in checks.items(rule, "apiVersions", path) if not version)
    yield from _validate_resources(rule.get("resources", ()), f"{path}.resources")
    yield from checks.one_of(rule["scope"], ("*", "Cluster", "Namespaced"), f"{path}.scope")


def _validate_resources(resources: Sequence[str], path: str) -> Errors:
    for index, pattern in enumerate(resources):
        plural, slash, subresource = pattern.partition("/")
        if not pattern:
            yield FieldError.required(f"{path}[{index}]")
        for wildcard in (f"{plural}/*", f"*/{subresource}") if slash else ():
            if wildcard in resources[:index]:
                why = f"if '{wildcard}' is present, must not specify {pattern}"
                yield FieldError.invalid(f"{path}[{index}]", pattern, why)
    if "*/*" in resources and len(resources) > 1:
        yield FieldError.invalid(path, resources, "if '*/*' is present, must not specify other resources")
    whole = [pattern for pattern in resources if pattern and "/" not in pattern]
    if "*" in whole and whole[-1] != "*":
        why = "if '*' is present, must not specify other resources without subresources"
        yield FieldError.invalid(path, resources, why)


def validate_expression(compile_it: Callable[[str], object], source: str, path: str) -> Errors:
    from kubette.cel.program import InvalidExpression

    if not source.strip():
        yield FieldError.required(path, f"{path.rpartition('.')[2]} is not specified")
        return
    try:
        compile_it(source.strip())
    except InvalidExpression as error:
        yield FieldError.invalid(path, source, str(error))


def validate_conditions(owner: Obj, path: str, compile_it: Callable[[str], object]) -> Errors:
    yield from checks.max_items(owner, "matchConditions", MAX_CONDITIONS, path)
    seen: set[str] = set()
    for condition, at in checks.items(owner, "matchConditions", path):
        yield from validate_expression(compile_it, condition["expression"], f"{at}.expression")
        yield from checks.required_name(names.qualified_name, condition["name"], f"{at}.name")
        if condition["name"]:
            yield from checks.unique(condition["name"], seen, f"{at}.name")
