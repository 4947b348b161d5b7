"""Lets admission expressions ask what a user may do."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from kubette.api.requests import Request, User
from kubette.cel.functions import define, defines
from kubette.cel.values import EvalError

CHECK_COST = 350_000  # so that an expression can afford two


@dataclass(frozen=True)
class _Question:
    decide: Callable[[Request], tuple[bool, str]]
    request: Request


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
    if key in ("path", "plural") and not value.strip():
        raise EvalError(f"{key.replace('plural', 'resource')} must not be empty")
    return kind(question.decide, replace(question.request, **{key: value}))


@defines("authorization.Authorizer .serviceAccount(string, string) authorization.Authorizer")
def _as_service_account(question: _Question, namespace: str, name: str) -> _Question:
    groups = ("system:serviceaccounts", f"system:serviceaccounts:{namespace}")
    return _narrowed(Authorizer, "user", question, User(f"system:serviceaccount:{namespace}:{name}", groups))


def _check(question: _Question, verb: str) -> _Decision:
    return _Decision(*question.decide(replace(question.request, verb=verb)))


def _define_steps() -> None:
    def step(start: str, name: str, end: str, function: Callable[..., Any]) -> None:
        define(f"authorization.{start} .{name}(string) authorization.{end}", function)

    step("Authorizer", "path", "PathCheck", functools.partial(_narrowed, _PathCheck, "path"))
    step("Authorizer", "group", "GroupCheck", functools.partial(_narrowed, _GroupCheck, "group"))
    step("GroupCheck", "resource", "ResourceCheck", functools.partial(_narrowed, ResourceCheck, "plural"))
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
