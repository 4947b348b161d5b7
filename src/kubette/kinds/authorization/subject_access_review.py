"""The access reviews, which ask whether a user may do something, and the review of all that the caller may do."""

import re
from collections.abc import Iterator
from typing import Any

from kubette.api import errors
from kubette.api.errors import FieldError
from kubette.api.objects import Obj, namespace_of
from kubette.api.requests import Request, User
from kubette.api.resource import Resource
from kubette.kinds.reviews import ReviewStrategy
from kubette.registry.auth.rbac import Authorizer, missing_role
from kubette.registry.metadata import validate_selector
from kubette.registry.strategy import Context


class SelfSubjectAccessReviewStrategy(ReviewStrategy):
    def __init__(self, resource: Resource[Any], authorizer: Authorizer) -> None:
        super().__init__(resource)
        self._authorizer = authorizer

    def subject(self, context: Context, spec: Obj) -> User:
        return context.request.user

    def answer(self, context: Context, review: Obj) -> Obj:
        if problems := list(self.validate(review, None)):
            raise errors.invalid(self.resource.group, "", "", problems)
        spec = review["spec"]
        decision = self._authorizer.decide(_request_in(spec, self.subject(context, spec)))
        reason = {"reason": decision.reason} if decision.reason else {}
        return {**review, "status": {"allowed": decision.allowed, **reason}}

    def validate(self, obj: Obj, old: Obj | None) -> Iterator[FieldError]:
        spec, namespaced = obj["spec"], self.resource.namespaced
        if "resourceAttributes" in spec and "nonResourceAttributes" in spec:
            why = "cannot be specified in combination with resourceAttributes"
            yield FieldError.invalid("spec.nonResourceAttributes", spec["nonResourceAttributes"], why)
        if "resourceAttributes" not in spec and "nonResourceAttributes" not in spec:
            why = "exactly one of nonResourceAttributes or resourceAttributes must be specified"
            yield FieldError.invalid("spec.resourceAttributes", None, why)
        for field in ("fieldSelector", "labelSelector"):
            if (selector := spec.get("resourceAttributes", {}).get(field)) is not None:
                yield from _validate_selector(selector, f"spec.resourceAttributes.{field}")
        if obj["metadata"].keys() - {"managedFields", "namespace"}:
            why = "must be empty except for namespace" if namespaced else "must be empty"
            yield FieldError.invalid("metadata", obj["metadata"], why)


class SubjectAccessReviewStrategy(SelfSubjectAccessReviewStrategy):
    def subject(self, context: Context, spec: Obj) -> User:
        return User(spec.get("user", ""), tuple(spec.get("groups", ())), spec.get("uid", ""), spec.get("extra", {}))

    def validate(self, obj: Obj, old: Obj | None) -> Iterator[FieldError]:
        if "user" not in obj["spec"] and "groups" not in obj["spec"]:
            yield FieldError.invalid("spec.user", "", "at least one of user or group must be specified")
        yield from super().validate(obj, old)


class LocalSubjectAccessReviewStrategy(SubjectAccessReviewStrategy):
    def validate(self, obj: Obj, old: Obj | None) -> Iterator[FieldError]:
        yield from super().validate(obj, old)
        spec = obj["spec"]
        given = spec.get("resourceAttributes", {}).get("namespace", "")
        if "resourceAttributes" in spec and given != namespace_of(obj):
            yield FieldError.invalid("spec.resourceAttributes.namespace", given, "must match metadata.namespace")
        if "nonResourceAttributes" in spec:
            why = "disallowed on this kind of request"
            yield FieldError.invalid("spec.nonResourceAttributes", spec["nonResourceAttributes"], why)


def _validate_selector(selector: Obj, path: str) -> Iterator[FieldError]:
    if "rawSelector" in selector and "requirements" in selector:
        why = "may not specified at the same time as requirements"
        yield FieldError.invalid(f"{path}.rawSelector", selector["rawSelector"], why)
    if not selector:
        yield FieldError.required(
            f"{path}.requirements", f"when {path} is specified, requirements or rawSelector is required"
        )
    for index, requirement in enumerate(selector.get("requirements", ())):
        at = f"{path}.requirements[{index}]"
        # An unknown operator is allowed, since a newer client may know more of them.
        for problem in validate_selector({"matchExpressions": [requirement]}, ""):
            field = problem.field.removeprefix(".matchExpressions[0]")
            if field == ".values" or (field != ".operator" and path.endswith("labelSelector")):
                yield problem._replace(field=at + field)
        if not requirement["key"] and path.endswith("fieldSelector"):
            yield FieldError.required(f"{at}.key", "must be specified")


def _request_in(spec: Obj, user: User) -> Request:
    if (target := spec.get("resourceAttributes")) is None:
        target = spec["nonResourceAttributes"]
        return Request(target.get("verb", ""), user=user, path=target.get("path") or "/")
    named = {key: target[key] for key in ("group", "version", "namespace", "name", "subresource") if key in target}
    options = {"fieldSelector": _field_selector(target["fieldSelector"])} if "fieldSelector" in target else {}
    return Request(target.get("verb", ""), plural=target.get("resource", ""), user=user, options=options, **named)


def _field_selector(selector: Obj) -> str:
    """As a query has it. Only the terms that ask for one value count, since no others narrow what is allowed."""
    terms = [
        each["key"] + "=" + re.sub(r"[\\,=]", r"\\\g<0>", each["values"][0])
        for each in selector.get("requirements", ())
        if each["operator"] == "In" and len(each.get("values", ())) == 1
    ]
    return selector.get("rawSelector") or ",".join(terms)


class SelfSubjectRulesReviewStrategy(ReviewStrategy):
    def __init__(self, resource: Resource[Any], authorizer: Authorizer) -> None:
        super().__init__(resource)
        self._authorizer = authorizer

    def answer(self, context: Context, review: Obj) -> Obj:
        if not (namespace := review["spec"].get("namespace")):
            raise errors.bad_request("no namespace on request")
        grants = list(self._authorizer.grants(context.request.user, namespace))
        rules = [rule for grant in grants for rule in grant.rules or ()]
        is_node = context.request.user.node_name is not None
        status = {
            "resourceRules": [rule for rule in rules if "resources" in rule],
            "nonResourceRules": [rule for rule in rules if "nonResourceURLs" in rule],
            "incomplete": is_node,
        }
        absent = ["node authorizer does not support user rule resolution"] if is_node else []
        absent += [missing_role(grant.binding["roleRef"]) for grant in grants if grant.rules is None]
        problem = {"evaluationError": errors.summary(absent)} if absent else {}
        return {**self.header, "metadata": {}, "spec": {}, "status": status | problem}
