"""ValidatingAdmissionPolicy."""

import functools
import re

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import EMPTY, Obj, name_of
from kubette.api.resource import split_api_version
from kubette.cel.admission import Environment
from kubette.cel.syntax import RESERVED
from kubette.kinds.admissionregistration import matching
from kubette.kinds.admissionregistration.matching import validate_expression
from kubette.kinds.printing import age_of
from kubette.registry import checks
from kubette.registry.checks import Errors
from kubette.registry.decoding import Defaults
from kubette.registry.strategy import Cells, Strategy

MAX_ANNOTATIONS, MAX_ANNOTATION_SOURCE = 20, 5 << 10
_REASONS = ("Forbidden", "Invalid", "RequestEntityTooLarge")


class ValidatingAdmissionPolicyStrategy(Strategy):
    tracks_generation = True
    unconditional_update = False
    standard_finalizers = False
    status_untracked = (("metadata",), ("spec",))
    defaults = Defaults(
        {"admissionregistration.v1.ValidatingAdmissionPolicySpec": {"failurePolicy": "Fail"}},
        embeds=[matching.DEFAULTS],
    )

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        spec, environment = obj["spec"], Environment(obj["spec"])
        yield from checks.one_of(spec["failurePolicy"], matching.FAILURE_POLICIES, "spec.failurePolicy")
        if "paramKind" in spec:
            yield from _validate_parameter_kind(spec["paramKind"], "spec.paramKind")
        if "matchConstraints" in spec:
            yield from matching.validate_match_resources(spec["matchConstraints"], "spec.matchConstraints")
            yield from checks.required(spec["matchConstraints"], "spec.matchConstraints", "resourceRules")
        else:
            yield FieldError.required("spec.matchConstraints")
        if "matchConditions" in spec:
            yield from matching.validate_conditions(spec, "spec", Environment(spec).condition)
        for variable, at in checks.items(spec, "variables", "spec"):
            yield from _validate_variable(variable, at, environment)
        if "validations" not in spec and "auditAnnotations" not in spec:
            why = "validations or auditAnnotations must contain at least one item"
            yield from (FieldError.required(f"spec.{key}", why) for key in ("validations", "auditAnnotations"))
        for check, at in checks.items(spec, "validations", "spec"):
            yield from _validate_check(check, at, environment)
        yield from _validate_annotations(name_of(obj), spec, environment)

    def validate_status(self, obj: Obj, old: Obj) -> Errors:
        status = obj["status"]
        for warning, at in checks.items(status.get("typeChecking", EMPTY), "expressionWarnings", "status.typeChecking"):
            yield from checks.required(warning, at, "warning", "fieldRef")
        yield from checks.conditions(status.get("conditions"), "status.conditions")

    def cells(self, obj: Obj, now: float) -> Cells:
        kind = obj["spec"].get("paramKind")
        shown = f"{kind['apiVersion']}/{kind['kind']}" if kind else "<unset>"
        return [name_of(obj), len(obj["spec"].get("validations", ())), shown, age_of(obj, now)]


def _validate_parameter_kind(kind: Obj, path: str) -> Errors:
    yield from checks.required(kind, path, "apiVersion", "kind")
    if api_version := kind.get("apiVersion"):
        (group, version), at = split_api_version(api_version), f"{path}.apiVersion"
        yield from checks.follows(names.dns_subdomain, group or None, at)
        yield from checks.follows(names.dns_1035_label, version, at)
    if kind.get("kind"):
        yield from checks.kind_name(kind["kind"], f"{path}.kind")


def _validate_variable(variable: Obj, path: str, environment: Environment) -> Errors:
    name = variable["name"]
    if not name.strip():
        yield FieldError.required(f"{path}.name", "name is not specified")
    elif name in RESERVED or not re.fullmatch("[_a-zA-Z][_a-zA-Z0-9]*", name):
        yield FieldError.invalid(f"{path}.name", name, "name is not a valid CEL identifier")
    declare = functools.partial(environment.declare, name)
    yield from validate_expression(declare, variable["expression"], f"{path}.expression")


def _validate_check(check: Obj, path: str, environment: Environment) -> Errors:
    yield from validate_expression(environment.condition, check["expression"], f"{path}.expression")
    for key in ("message", "messageExpression"):
        if not check.get(key, "absent").strip():
            yield FieldError.invalid(f"{path}.{key}", check[key], "must be non-empty if specified")
    if source := check.get("messageExpression", "").strip():
        yield from validate_expression(environment.message, source, f"{path}.messageExpression")
    if re.search("[\r\n]", check.get("message", "").strip()):
        yield FieldError.invalid(f"{path}.message", check["message"], "must not contain line breaks")
    yield from checks.one_of(check.get("reason"), _REASONS, f"{path}.reason")


def _validate_annotations(policy_name: str, spec: Obj, environment: Environment) -> Errors:
    if (count := len(spec.get("auditAnnotations", ()))) > MAX_ANNOTATIONS:
        why = f"must not have more than {MAX_ANNOTATIONS} auditAnnotations"
        yield FieldError.invalid("spec.auditAnnotations", count, why)
    seen: set[str] = set()
    for annotation, at in checks.items(spec, "auditAnnotations", "spec"):
        yield from checks.follows(names.qualified_name, f"{policy_name}/{annotation['key']}", f"{at}.key")
        yield from checks.unique(annotation["key"], seen, f"{at}.key")
        if len((source := annotation["valueExpression"]).strip().encode()) > MAX_ANNOTATION_SOURCE:
            yield FieldError.required(
                f"{at}.valueExpression", f"must not exceed {MAX_ANNOTATION_SOURCE} bytes in length"
            )
        else:
            yield from validate_expression(environment.annotation, source, f"{at}.valueExpression")
