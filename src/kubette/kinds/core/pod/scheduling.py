"""Checks what decides where a pod may run: affinity, tolerations, topology spread and deprecated node labels."""

from collections.abc import Iterator, Sequence

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import EMPTY, Obj
from kubette.registry import checks, metadata
from kubette.registry.checks import Errors

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_ORDERED = "must be specified single value when `operator` is 'Lt' or 'Gt'"
_NO_SELECTOR = "must not be specified when labelSelector is not set"


def validate_node_selector(selector: Obj, path: str) -> Errors:
    if not selector.get("nodeSelectorTerms"):
        yield FieldError.required(f"{path}.nodeSelectorTerms", "must have at least one node selector term")
    for term, at in checks.items(selector, "nodeSelectorTerms", path):
        yield from validate_node_term(term, at)


def validate_node_term(term: Obj, path: str, *, any_values: bool = False) -> Errors:
    for expression, at in checks.items(term, "matchExpressions", path):
        operator, values = expression["operator"], expression.get("values", ())
        if operator in ("In", "NotIn"):
            if not values:
                yield FieldError.required(f"{at}.values", "must be specified when `operator` is 'In' or 'NotIn'")
        elif operator in ("Exists", "DoesNotExist"):
            if values:
                why = "may not be specified when `operator` is 'Exists' or 'DoesNotExist'"
                yield FieldError.forbidden(f"{at}.values", why)
        elif operator not in ("Gt", "Lt"):
            yield FieldError.invalid(f"{at}.operator", operator, "not a valid selector operator")
        elif len(values) != 1:
            yield FieldError.required(f"{at}.values", _ORDERED)
        yield from checks.follows(names.qualified_name, expression["key"], f"{at}.key")
        for value, value_path in () if any_values else checks.items(expression, "values", at):
            yield from checks.follows(names.label_value, value, value_path)
    for expression, at in checks.items(term, "matchFields", path):
        if expression["operator"] not in ("In", "NotIn"):
            yield FieldError.invalid(f"{at}.operator", expression["operator"], "not a valid selector operator")
        elif len(expression.get("values", ())) != 1:
            why = "must be only one value when `operator` is 'In' or 'NotIn' for node field selector"
            yield FieldError.required(f"{at}.values", why)
        if expression["key"] != "metadata.name":
            yield FieldError.invalid(f"{at}.key", expression["key"], "not a valid field selector key")
            continue
        for value, value_path in checks.items(expression, "values", at):
            yield from checks.follows(names.dns_subdomain, value, value_path)


def validate_affinity(affinity: Obj, path: str) -> Errors:
    on_nodes = affinity.get("nodeAffinity", EMPTY)
    if REQUIRED in on_nodes:
        yield from validate_node_selector(on_nodes[REQUIRED], f"{path}.nodeAffinity.{REQUIRED}")
    for term, at in checks.items(on_nodes, PREFERRED, f"{path}.nodeAffinity"):
        yield from _validate_weight(term, at)
        yield from validate_node_term(term["preference"], f"{at}.preference", any_values=True)
    for key in ("podAffinity", "podAntiAffinity"):
        for term, at in checks.items(affinity.get(key, EMPTY), REQUIRED, f"{path}.{key}"):
            yield from _validate_pod_term(term, at)
        for term, at in checks.items(affinity.get(key, EMPTY), PREFERRED, f"{path}.{key}"):
            yield from _validate_weight(term, at)
            yield from _validate_pod_term(term["podAffinityTerm"], f"{at}.podAffinityTerm")


def _validate_weight(term: Obj, path: str) -> Errors:
    if not 1 <= term["weight"] <= 100:
        yield FieldError.invalid(f"{path}.weight", term["weight"], "must be in the range 1-100")


def _validate_pod_term(term: Obj, path: str) -> Errors:
    for key in ("labelSelector", "namespaceSelector"):
        yield from metadata.validate_selector(term.get(key), f"{path}.{key}")
    for namespace in term.get("namespaces", ()):
        yield from checks.follows(names.dns_label, namespace, f"{path}.namespace")
    yield from _validate_label_keys(term, path)
    if not term["topologyKey"]:
        yield FieldError.required(f"{path}.topologyKey", "can not be empty")
    yield from checks.follows(names.qualified_name, term["topologyKey"], f"{path}.topologyKey")


def _validate_label_keys(term: Obj, path: str) -> Errors:
    selector, matched = term.get("labelSelector"), term.get("matchLabelKeys", ())
    for field in ("matchLabelKeys", "mismatchLabelKeys"):
        if field in term and selector is None:
            yield FieldError.forbidden(f"{path}.{field}", _NO_SELECTOR)
            continue
        for key, at in checks.items(term, field, path):
            yield from checks.follows(names.qualified_name, key, at)
    # A pod's own keys are already merged into its selector, so only a second occurrence is a conflict.
    positions = {key: index for index, key in enumerate(matched)}
    mentioned = set((selector or EMPTY).get("matchLabels", ()))
    for expression in (selector or EMPTY).get("matchExpressions", ()):
        if (key := expression["key"]) in positions and key in mentioned:
            yield FieldError.invalid(
                f"{path}[{positions[key]}]", key, "exists in both matchLabelKeys and labelSelector"
            )
        mentioned.add(key)
    mismatched = set(term.get("mismatchLabelKeys", ()))
    for key, at in checks.items(term, "matchLabelKeys", path):
        if key in mismatched:
            yield FieldError.invalid(at, key, "exists in both matchLabelKeys and mismatchLabelKeys")


def validate_tolerations(tolerations: Sequence[Obj] | None, path: str) -> Errors:
    for index, toleration in enumerate(tolerations or ()):
        at, operator, effect = f"{path}[{index}]", toleration.get("operator", ""), toleration.get("effect")
        if "key" in toleration:
            yield from checks.follows(names.qualified_name, toleration["key"], f"{at}.key")
        elif operator != "Exists":
            why = 'operator must be Exists when `key` is empty, which means "match all values and all keys"'
            yield FieldError.invalid(f"{at}.operator", operator, why)
        if "tolerationSeconds" in toleration and effect != "NoExecute":
            why = "effect must be 'NoExecute' when `tolerationSeconds` is set"
            yield FieldError.invalid(f"{at}.effect", effect or "", why)
        value = toleration.get("value", "")
        if operator in ("Equal", ""):
            if problems := names.label_value(value):
                yield FieldError.invalid(f"{at}.operator", value, ";".join(problems))
        elif operator != "Exists":
            yield FieldError.not_supported(f"{at}.operator", operator, ("Equal", "Exists"))
        elif value:
            yield FieldError.invalid(f"{at}.operator", value, "value must be empty when `operator` is 'Exists'")
        yield from checks.one_of(effect, checks.TAINT_EFFECTS, f"{at}.effect")


def validate_spread(constraints: Sequence[Obj], path: str) -> Errors:
    last = {(each["topologyKey"], each["whenUnsatisfiable"]): index for index, each in enumerate(constraints)}
    for index, constraint in enumerate(constraints):
        at, key, action = f"{path}[{index}]", constraint["topologyKey"], constraint["whenUnsatisfiable"]
        for field in ("maxSkew", "minDomains"):
            if constraint.get(field, 1) <= 0:
                yield FieldError.invalid(f"{at}.{field}", constraint[field], "must be greater than zero")
        if not key:
            yield FieldError.required(f"{at}.topologyKey", "can not be empty")
        yield from checks.one_of(action, ("DoNotSchedule", "ScheduleAnyway"), f"{at}.whenUnsatisfiable")
        if last[key, action] != index:
            yield FieldError.duplicate(f"{at}.{{topologyKey, whenUnsatisfiable}}", f"{{{key}, {action}}}")
        if "minDomains" in constraint and action != "DoNotSchedule":
            why = f"can only use minDomains if whenUnsatisfiable=DoNotSchedule, not {action}"
            yield FieldError.invalid(f"{at}.minDomains", constraint["minDomains"], why)
        for field in ("nodeAffinityPolicy", "nodeTaintsPolicy"):
            yield from checks.one_of(constraint.get(field), ("Honor", "Ignore"), f"{at}.{field}")
        yield from _validate_label_keys(constraint, at)
        yield from metadata.validate_selector(constraint.get("labelSelector"), f"{at}.labelSelector")


SUCCESSORS = {
    "beta.kubernetes.io/arch": "kubernetes.io/arch",
    "beta.kubernetes.io/os": "kubernetes.io/os",
    "beta.kubernetes.io/instance-type": "node.kubernetes.io/instance-type",
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone": "topology.kubernetes.io/zone",
}
DEPRECATED_NODE_LABELS = {
    **{
        beta: f'deprecated since v1.{14 if stable.startswith("kubernetes.io/") else 17}; use "{stable}" instead'
        for beta, stable in SUCCESSORS.items()
    },
    "app.kubernetes.io/created-by": "deprecated since v1.9",
    "scheduler.alpha.kubernetes.io/preferAvoidPods": "deprecated since v1.22; use Taints and Tolerations instead",
    "node-role.kubernetes.io/master": 'use "node-role.kubernetes.io/control-plane" instead',
}


def node_label_warnings(key: str, path: str) -> Iterator[str]:
    if advice := DEPRECATED_NODE_LABELS.get(key):
        yield f"{path}: {advice}"


def node_term_warnings(term: Obj, path: str) -> Iterator[str]:
    for expression, at in checks.items(term, "matchExpressions", path):
        if advice := DEPRECATED_NODE_LABELS.get(expression["key"]):
            yield f"{at}.key: {expression['key']} is {advice}"
