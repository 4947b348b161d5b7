"""Authorization: the Node authorizer for kubelets, and then RBAC over the committed roles and bindings."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from kubette.api import errors
from kubette.api.errors import quote
from kubette.api.objects import Obj, name_of, namespace_of
from kubette.api.requests import MASTERS, Request, User
from kubette.api.resources import CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, ROLE_BINDINGS, ROLES
from kubette.store import Cache, Change

if TYPE_CHECKING:
    from kubette.registry.auth.nodes import NodeAuthorizer

_Subject = tuple[str, str]  # "User" or "Group", and the name


class Decision(NamedTuple):
    allowed: bool
    reason: str = ""


class Grant(NamedTuple):
    """One binding's rules. They are None if its role does not exist."""

    binding: Obj
    subject: Obj
    rules: Sequence[Obj] | None


class Authorizer:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        # By namespace ("" for the cluster's bindings), built on demand and dropped when a binding changes.
        self._bindings: dict[str, dict[_Subject, list[tuple[Obj, Obj]]]] = {}
        for resource in (CLUSTER_ROLE_BINDINGS, ROLE_BINDINGS):
            cache.observe(resource.qualified_name, self._binding_changed)

    def require(self, request: Request) -> None:
        """Raises a 403 unless the request's user may make it."""
        if MASTERS not in request.user.groups and not (decision := self.decide(request)).allowed:
            why = refusal(request) + (f": {decision.reason}" if decision.reason else "")
            raise errors.forbidden(request, request.name, why)

    def decide(self, request: Request) -> Decision:
        if MASTERS in request.user.groups:
            return Decision(True)
        if (node := request.user.node_name) is None:
            return self._by_roles(request)
        if (why := self._nodes.refusal(node, request)) is None:
            return Decision(True)
        decision = self._by_roles(request)
        return decision if decision.allowed else Decision(False, "\n".join(filter(None, (why, decision.reason))))

    @functools.cached_property
    def _nodes(self) -> NodeAuthorizer:
        from kubette.registry.auth.nodes import NodeAuthorizer

        return NodeAuthorizer(self._cache)

    def _by_roles(self, request: Request) -> Decision:
        missing = []
        for grant in self.grants(request.user, scope_of(request)):
            if grant.rules is None:
                missing.append(missing_role(grant.binding["roleRef"]))
            elif any(allows(rule, request) for rule in grant.rules):
                return Decision(True, f"RBAC: allowed by {_described(grant)}")
        return Decision(False, f"RBAC: {errors.summary(missing)}" if missing else "")

    def grants(self, user: User, namespace: str) -> Iterator[Grant]:
        subjects = [("User", user.name), *(("Group", group) for group in user.groups)]
        for scope in ("", namespace) if namespace else ("",):
            index = self._index(scope)
            bound = {name_of(entry[0]): entry for subject in subjects[::-1] for entry in index.get(subject, ())}
            for binding, subject in bound.values():
                yield Grant(binding, subject, self.rules_of(binding["roleRef"], scope))

    def rules_of(self, role_ref: Obj, namespace: str) -> Sequence[Obj] | None:
        resource, scope = (ROLES, namespace) if role_ref["kind"] == "Role" else (CLUSTER_ROLES, "")
        role = self._cache.get(resource.qualified_name, scope, role_ref["name"])
        return None if role is None else role.get("rules") or ()

    def _index(self, namespace: str) -> dict[_Subject, list[tuple[Obj, Obj]]]:
        if (index := self._bindings.get(namespace)) is None:
            resource = ROLE_BINDINGS if namespace else CLUSTER_ROLE_BINDINGS
            index = {}
            for binding in self._cache.in_namespace(resource.qualified_name, namespace).values():
                for subject in binding.get("subjects", ()):
                    key = subject["kind"], subject["name"]
                    if subject["kind"] == "ServiceAccount":
                        key = "User", f"system:serviceaccount:{subject.get('namespace') or namespace}:{key[1]}"
                    index.setdefault(key, []).append((binding, subject))
            if index:
                self._bindings[namespace] = index
        return index

    def _binding_changed(self, change: Change) -> None:
        self._bindings.pop(change.key[0], None)


def scope_of(request: Request) -> str:
    """A Namespace counts as inside itself, so a RoleBinding there can grant access to it."""
    inside_itself = request.plural == "namespaces" and not request.group and request.verb != "create"
    return request.namespace or (request.name if inside_itself else "")


def missing_role(role_ref: Obj) -> str:
    return f"{role_ref['kind'].lower()}.rbac.authorization.k8s.io {quote(role_ref['name'])} not found"


def allows(rule: Obj, request: Request) -> bool:
    if not includes(rule.get("verbs"), request.verb):
        return False
    if not request.plural and request.path:
        return covers_url(rule, request.path)
    resource = f"{request.plural}/{request.subresource}" if request.subresource else request.plural
    names = rule.get("resourceNames")
    return (
        includes(rule.get("apiGroups"), request.group)
        and covers_resource(rule, resource)
        and (not names or request.name in names)
    )


def includes(values: Sequence[str] | None, value: str) -> bool:
    return values is not None and (value in values or "*" in values)


def covers_resource(rule: Obj, resource: str) -> bool:
    _, slash, subresource = resource.partition("/")
    return includes(rule.get("resources"), resource) or bool(slash and f"*/{subresource}" in rule.get("resources", ()))


def covers_url(rule: Obj, path: str) -> bool:
    patterns = rule.get("nonResourceURLs", ())
    return any(path == url or (url.endswith("*") and path.startswith(url.rstrip("*"))) for url in patterns)


def refusal(request: Request) -> str:
    who = f"User {quote(request.user.name)} cannot {request.verb}"
    if not request.plural:
        return f"{who} path {quote(request.path)}"
    resource = f"{request.plural}/{request.subresource}" if request.subresource else request.plural
    scope = f"in the namespace {quote(namespace)}" if (namespace := scope_of(request)) else "at the cluster scope"
    return f"{who} resource {quote(resource)} in API group {quote(request.group)} {scope}"


def _described(grant: Grant) -> str:
    binding, subject, role = grant.binding, grant.subject, grant.binding["roleRef"]
    name = "/".join(filter(None, (name_of(binding), namespace_of(binding))))
    who = subject["name"]
    if subject["kind"] == "ServiceAccount":
        who += f"/{subject.get('namespace') or namespace_of(binding)}"
    return f"{binding['kind']} {quote(name)} of {role['kind']} {quote(role['name'])} to {subject['kind']} {quote(who)}"
