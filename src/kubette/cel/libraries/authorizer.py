"""Lets admission expressions ask what a user may do."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from kubette.cel.functions import define, defines
from kubette.cel.values import EvalError

CHECK_COST = 350_000  # so that an expression can afford two
# Takes "user" (a UserInfo), "verb", and either "path" or the keys of ResourceAttributes. Gives a verdict and why.
Decide = Callable[[Mapping[str, Any]], tuple[bool, str]]


@dataclass(frozen=True)
class _Question:
    decide: Decide
    attributes: Mapping[str, Any]


class Authorizer(_Question):
    cel_type = "kubernetes.authorization.Authorizer"


class _PathCheck(_Question):
    cel_type = "kubernetes.authorization.PathCheck"


class _GroupCheck(_Question):
    cel_type = "kubernetes.authorization.GroupCheck"


class ResourceCheck(_Question):
    cel_type = "kubernetes.authorization.ResourceCheck"


@dataclass(frozen=True)
class _Decision:
    cel_type = "kubernetes.authorization.Decision"
    allowed: bool
    reason: str


def _narrowed(kind: type[_Question], key: str, question: _Question, value: Any) -> _Question:
    if key in ("path", "resource") and not value.strip():
        raise EvalError(f"{key} must not be empty")
    return kind(question.decide, {**question.attributes, key: value})


@defines("authorization.Authorizer .serviceAccount(string, string) authorization.Authorizer")
def _as_service_account(question: _Question, namespace: str, name: str) -> _Question:
    groups = ("system:serviceaccounts", f"system:serviceaccounts:{namespace}")
    return _narrowed(
        Authorizer, "user", question, {"username": f"system:serviceaccount:{namespace}:{name}", "groups": groups}
    )


def _check(question: _Question, verb: str) -> _Decision:
    return _Decision(*question.decide({**question.attributes, "verb": verb}))


def _define_steps() -> None:
    def step(start: str, name: str, end: str, function: Callable[..., Any]) -> None:
        define(f"authorization.{start} .{name}(string) authorization.{end}", function)

    step("Authorizer", "path", "PathCheck", functools.partial(_narrowed, _PathCheck, "path"))
    step("Authorizer", "group", "GroupCheck", functools.partial(_narrowed, _GroupCheck, "group"))
    step("GroupCheck", "resource", "ResourceCheck", functools.partial(_narrowed, ResourceCheck, "resource"))
    for key in ("subresource", "namespace", "name"):
        step("ResourceCheck", key, "ResourceCheck", functools.partial(_narrowed, ResourceCheck, key))
    for key in ("fieldSelector", "labelSelector"):
        step("ResourceCheck", key, "ResourceCheck", lambda check, _: check)  # RBAC does not look at selectors
    for kind in ("PathCheck", "ResourceCheck"):
        define(f"authorization.{kind} .check(string) authorization.Decision", _check, lambda *_: CHECK_COST)


_define_steps()
define("authorization.Decision .allowed() bool", lambda decision: decision.allowed)
define("authorization.Decision .reason() string", lambda decision: decision.reason)
define("authorization.Decision .errored() bool", lambda _: False)
define("authorization.Decision .error() string", lambda _: "")
