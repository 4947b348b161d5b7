"""Validates a write against each ValidatingAdmissionPolicy that is bound to it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from kubette.admission.dynamic import matching
from kubette.admission.dynamic.matching import Match, Matcher
from kubette.api.errors import ApiError
from kubette.api.objects import EMPTY, Obj, labels_of, name_of
from kubette.api.resource import split_api_version
from kubette.api.resources import VALIDATING_ADMISSION_POLICIES, VALIDATING_ADMISSION_POLICY_BINDINGS
from kubette.cel import admission as expressions
from kubette.cel.admission import Environment, ExpressionFailure, Variables
from kubette.cel.program import Budget, InvalidExpression, OutOfBudget, Program
from kubette.registry.admission import Attributes
from kubette.registry.strategy import Strategy
from kubette.tasks.threads import on_this_loop

MAX_ANNOTATION_LENGTH = 10 << 10
_CODES = {"Forbidden": 403, "Unauthorized": 401, "RequestEntityTooLarge": 413, "Invalid": 422}
_REVIEW_GROUPS = ("authentication.k8s.io", "authorization.k8s.io")


class _Misconfigured(Exception):
    pass


class _Failure(NamedTuple):
    message: str
    reason: str = "Invalid"
    position: int = 0  # of the validation
    always_denies: bool = False  # whatever the binding's actions


class _Policy:
    def __init__(self, policy: Obj) -> None:
        self.name, self.spec = name_of(policy), policy["spec"]
        self.lenient = self.spec.get("failurePolicy") == "Ignore"
        self._environment = Environment(self.spec)
        self._variables: dict[str, Program] = {}
        for variable in self.spec.get("variables", ()):
            with contextlib.suppress(InvalidExpression):  # whatever uses it then fails
                self._variables[variable["name"]] = self._environment.declare(variable["name"], variable["expression"])

    def failures(self, attributes: Attributes, activation: dict[str, Any]) -> list[_Failure]:
        budget = Budget()
        activation["variables"] = Variables(self._variables, activation, budget)
        try:
            if not expressions.conditions_hold(self._environment, self.spec.get("matchConditions", ()), activation):
                return []
            return [*self._validate(activation, budget), *self._annotate(attributes, activation, budget)]
        except (ExpressionFailure, OutOfBudget) as error:
            return [] if self.lenient else [_Failure(str(error))]

    def _validate(self, activation: dict[str, Any], budget: Budget) -> Iterator[_Failure]:
        for position, check in enumerate(self.spec.get("validations", ())):
            source, message = check["expression"], ""
            try:
                if expressions.evaluate(self._environment.condition(source), source, activation, budget) is True:
                    continue
                if "messageExpression" in check:
                    message = self._environment.message(check["messageExpression"]).message(activation, budget)
            except (ExpressionFailure, InvalidExpression) as error:
                if not self.lenient:
                    yield _Failure(str(error), position=position)
                continue
            message = message or check.get("message", "").strip() or f"failed expression: {source.strip()}"
            yield _Failure(message, check.get("reason", "Invalid"), position)

    def _annotate(self, attributes: Attributes, activation: dict[str, Any], budget: Budget) -> Iterator[_Failure]:
        for annotation in self.spec.get("auditAnnotations", ()):
            source = annotation["valueExpression"]
            try:
                value = expressions.evaluate(self._environment.annotation(source), source, activation, budget)
                if type(value) is str and value.strip():
                    attributes.annotate(f"{self.name}/{annotation['key']}", value.strip()[:MAX_ANNOTATION_LENGTH])
            except (ExpressionFailure, InvalidExpression) as error:
                if not self.lenient:
                    yield _Failure(str(error), always_denies=True)


async def _compiled(matcher: Matcher, policy: Obj) -> _Policy:
    known: dict[str, _Policy] = matcher.compiled_policies
    if (compiled := known.get(name_of(policy))) is None or compiled.spec is not policy["spec"]:
        for deleted in known.keys() - matcher.reader.in_namespace(VALIDATING_ADMISSION_POLICIES.qualified_name, ""):
            del known[deleted]
        compiled = known[name_of(policy)] = await matcher.compute(_Policy, policy)
    return compiled


async def validate(matcher: Matcher, attributes: Attributes, bindings: Mapping[str, Obj]) -> None:
    resource, reader = attributes.resource, matcher.reader
    if (
        resource in (VALIDATING_ADMISSION_POLICIES, VALIDATING_ADMISSION_POLICY_BINDINGS)
        or resource.group in _REVIEW_GROUPS
    ):
        return
    denials: list[ApiError] = []
    for binding in [bindings[name] for name in sorted(bindings)]:
        policy = reader.get(VALIDATING_ADMISSION_POLICIES.qualified_name, "", binding["spec"].get("policyName", ""))
        match = policy and await _match(matcher, attributes, policy["spec"].get("matchConstraints", EMPTY))
        if policy and match:
            denials += await _judge(matcher, match, await _compiled(matcher, policy), binding)
    if denials:
        raise denials[0]


async def _match(matcher: Matcher, attributes: Attributes, criteria: Obj) -> Match | None:
    match_policy = criteria.get("matchPolicy", "Equivalent")
    match: Match | None = Match(attributes, attributes.strategy)
    if rules := criteria.get("resourceRules"):
        match = matcher.match_rules(attributes, rules, match_policy)
    if match is None or matcher.match_rules(attributes, criteria.get("excludeResourceRules", ()), match_policy):
        return None
    return match if await matcher.selects(attributes, criteria) else None


async def _judge(matcher: Matcher, match: Match, policy: _Policy, binding: Obj) -> list[ApiError]:
    """The denials. Warnings and audit annotations are recorded on the way."""
    attributes, actions = match.attributes, binding["spec"].get("validationActions", ())
    subject = f"ValidatingAdmissionPolicy '{policy.name}'"
    try:
        source = _parameter_strategy(matcher, policy.spec["paramKind"]) if "paramKind" in policy.spec else None
        if not await _match(matcher, attributes, binding["spec"].get("matchResources", EMPTY)):
            return []
        subject += f" with binding '{name_of(binding)}'"
        parameters = await _parameters(matcher, attributes, source, binding["spec"].get("paramRef"))
    except _Misconfigured as error:
        return [] if policy.lenient else [_denial(attributes, subject, _Failure(str(error)))]
    activation = expressions.activation_for(await match.request(), on_this_loop(matcher.decide))
    activation["namespaceObject"] = await matcher.namespace_object(attributes) if attributes.namespace else None
    activations = [{**activation, "params": params} for params in parameters]
    failures = await matcher.compute(
        lambda: [found for each in activations for found in policy.failures(attributes, each)]
    )
    for failure in (each for each in failures if not each.always_denies):
        if "Warn" in actions:
            attributes.context.warn(f"Validation failed for {subject}: {failure.message}")
        if "Audit" in actions:
            record = {"message": failure.message, "policy": policy.name, "binding": name_of(binding)}
            text = msgspec.json.encode([{**record, "expressionIndex": failure.position, "validationActions": actions}])
            attributes.annotate("validation.policy.admission.k8s.io/validation_failure", text.decode())
    return [_denial(attributes, subject, each) for each in failures if "Deny" in actions or each.always_denies]


def _denial(attributes: Attributes, subject: str, failure: _Failure) -> ApiError:
    message = f"{subject} denied request: {failure.message}"
    forbidden = attributes.forbidden(message, [{"message": message}])
    return ApiError(_CODES.get(failure.reason, 422), failure.reason, forbidden.message, forbidden.details)


def _parameter_strategy(matcher: Matcher, kind: Obj) -> Strategy:
    catalog = matcher.catalog
    for resource in catalog.resources():
        if resource.kind == kind["kind"] and resource.api_version == kind["apiVersion"]:
            return catalog[resource]
    named = f"{'/'.join(split_api_version(kind['apiVersion']))}, Kind={kind['kind']}"
    raise _Misconfigured(f"failed to configure policy: failed to find resource referenced by paramKind: '{named}'")


async def _parameters(
    matcher: Matcher, attributes: Attributes, strategy: Strategy | None, reference: Obj | None
) -> Sequence[Obj | None]:
    """The policy is evaluated once with each."""
    if strategy is None or reference is None:
        return [None]
    namespace, trouble = reference.get("namespace", ""), "failed to configure binding:"
    if not strategy.resource.namespaced and namespace:
        raise _Misconfigured(f"{trouble} paramRef.namespace must not be provided for a cluster-scoped `paramKind`")
    if strategy.resource.namespaced and not (namespace := namespace or matching.namespace_of(attributes)):
        why = "cannot use namespaced paramRef in policy binding that matches cluster-scoped resources"
        raise _Misconfigured(f"{trouble} {why}")
    candidates = matcher.reader.in_namespace(strategy.collection, namespace)
    if "name" in reference:
        found = [candidates[name] for name in (reference["name"],) if name in candidates]
    else:
        selector = matching.selector_of(reference.get("selector"))
        found = [candidates[name] for name in sorted(candidates) if selector.matches(labels_of(candidates[name]))]
    if not found and reference.get("parameterNotFoundAction") == "Deny":
        raise _Misconfigured(f"{trouble} no params found for policy binding with `Deny` parameterNotFoundAction")
    return await strategy.from_storage(found)
