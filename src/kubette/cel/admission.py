"""The CEL of admission: the variables that expressions see, and match conditions."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from kubette.api.objects import Obj
from kubette.cel.libraries.authorizer import Authorizer, Decide, ResourceCheck
from kubette.cel.program import Budget, InvalidExpression, OutOfBudget, Program
from kubette.cel.types import BOOL, DYN, INT, NULL, STRING, TIMESTAMP, Type, list_of, map_of, object_of
from kubette.cel.values import CostExceeded, EvalError

CONDITIONS_BUDGET = 2_500_000
_TEXTS, _LABELS = list_of(STRING), map_of(STRING, STRING)


def _object(name: str, texts: str, /, **others: Type) -> Type:
    return object_of(f"kubernetes.{name}", **dict.fromkeys(texts.split(), STRING), **others)


_KIND = _object("GroupVersionKind", "group version kind")
_RESOURCE = _object("GroupVersionResource", "group version resource")
_REQUEST = _object(
    "AdmissionRequest",
    "subResource requestSubResource name namespace operation",
    kind=_KIND,
    requestKind=_KIND,
    resource=_RESOURCE,
    requestResource=_RESOURCE,
    userInfo=_object("UserInfo", "username uid", groups=_TEXTS, extra=map_of(STRING, _TEXTS)),
    dryRun=BOOL,
    options=DYN,
)
_CONDITION = _object("NamespaceCondition", "status type message reason", lastTransitionTime=TIMESTAMP)
_NAMESPACE = _object(
    "Namespace",
    "",
    metadata=_object(
        "NamespaceMetadata",
        "name generateName namespace UID resourceVersion",
        labels=_LABELS,
        annotations=_LABELS,
        finalizers=_TEXTS,
        creationTimestamp=TIMESTAMP,
        deletionTimestamp=TIMESTAMP,
        deletionGracePeriodSeconds=INT,
        generation=INT,
    ),
    spec=_object("NamespaceSpec", "", finalizers=_TEXTS),
    status=_object("NamespaceStatus", "phase", conditions=list_of(_CONDITION)),
)
INPUTS = {"object": DYN, "oldObject": DYN, "request": _REQUEST, "namespaceObject": _NAMESPACE}
AUTHORIZER = {"authorizer": Type(Authorizer.cel_type), "authorizer.requestResource": Type(ResourceCheck.cel_type)}


class ExpressionFailure(Exception):
    """It could not be compiled or evaluated. The failure policy decides what follows."""


class Environment:
    """Compiles the expressions of one policy, or of webhooks. Its methods raise `InvalidExpression`."""

    def __init__(self, policy_spec: Obj | None = None) -> None:
        self._declared = {**INPUTS, **({"params": DYN} if policy_spec and "paramKind" in policy_spec else {})}
        self._variables: dict[str, Type] | None = None if policy_spec is None else {}
        self.compile = functools.lru_cache(maxsize=1024)(self._compile)

    def _compile(self, source: str, *results: Type, authorizer: bool = True) -> Program:
        declared = {**self._declared, **(AUTHORIZER if authorizer else {})}
        if self._variables is not None:
            declared["variables"] = object_of("kubernetes.variables", **self._variables)
        program = Program(source, declared)
        if results and program.type not in results:
            wanted = results[0] if len(results) == 1 else f"one of [{' '.join(map(str, results))}]"
            raise InvalidExpression(f"must evaluate to {wanted} but got {program.type}")
        return program

    def condition(self, source: str) -> Program:
        return self.compile(source, BOOL)

    def message(self, source: str) -> Program:
        return self.compile(source, STRING, authorizer=False)

    def annotation(self, source: str) -> Program:
        return self.compile(source, STRING, NULL)

    def declare(self, name: str, source: str) -> Program:
        """A variable, which later expressions may use."""
        assert self._variables is not None
        kind = DYN
        try:
            program = self._compile(source)
            kind = program.type if program.type.fields is None else DYN
            return program
        finally:
            self._variables[name] = kind


WEBHOOKS = Environment()


class Variables(dict[str, Any]):
    """A policy's variables, each evaluated when it is first used."""

    cel_type = "map"

    def __init__(self, programs: Mapping[str, Program], activation: dict[str, Any], budget: Budget) -> None:
        self._programs, self._activation, self._budget = programs, activation, budget
        self._failures: dict[str, EvalError] = {}

    def __contains__(self, name: object) -> bool:
        return name in self._programs

    def __missing__(self, name: str) -> Any:
        if name not in self._failures:
            try:
                return self.setdefault(name, self._programs[name].evaluate(self._activation, self._budget))
            except (EvalError, CostExceeded) as error:
                self._failures[name] = EvalError(f'composited variable "{name}" fails to evaluate: {error}')
        raise self._failures[name]


def activation_for(review: Obj, decide: Decide) -> dict[str, Any]:
    """The variables for the request of an AdmissionReview."""
    asker, resource = {"user": review["userInfo"]}, review["requestResource"]
    target = {
        "group": resource["group"],
        "resource": resource["resource"],
        "subresource": review.get("subResource", ""),
    }
    target |= {key: review.get(key, "") for key in ("namespace", "name")}
    return {
        "object": review["object"],
        "oldObject": review["oldObject"],
        "request": review,
        "namespaceObject": None,
        "authorizer": Authorizer(decide, asker),
        "authorizer.requestResource": ResourceCheck(decide, asker | target),
    }


def evaluate(program: Program, source: str, activation: dict[str, Any], budget: Budget) -> Any:
    """Raises `ExpressionFailure` or `OutOfBudget`."""
    try:
        return program.evaluate(activation, budget)
    except (EvalError, CostExceeded) as error:
        raise ExpressionFailure(f"expression '{source}' resulted in error: {error}") from None


def conditions_hold(environment: Environment, conditions: Sequence[Obj], activation: dict[str, Any]) -> bool:
    """Raises `ExpressionFailure` if one fails and none is false."""
    budget, failures = Budget(CONDITIONS_BUDGET), []
    for source in (condition["expression"] for condition in conditions):
        try:
            if evaluate(environment.condition(source), source, activation, budget) is False:
                return False
        except (ExpressionFailure, InvalidExpression) as error:
            failures.append(str(error))
        except OutOfBudget as error:
            raise ExpressionFailure(str(error)) from None
    if failures:
        raise ExpressionFailure(failures[0] if len(failures) == 1 else f"[{', '.join(failures)}]")
    return True
