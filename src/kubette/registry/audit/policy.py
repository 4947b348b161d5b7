"""An audit Policy: the first rule that matches a request says how much of it is written down."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from kubette.api.errors import InputError
from kubette.api.requests import Request, User
from kubette.formats.files import FilePath, read_documents, source_name
from kubette.registry.auth.rbac import covers_url, scope_of

Level = Literal["None", "Metadata", "Request", "RequestResponse"]
Stage = Literal["RequestReceived", "ResponseStarted", "ResponseComplete", "Panic"]
_Names = tuple[str, ...] | None


class _Strict(msgspec.Struct, rename="camel", forbid_unknown_fields=True, frozen=True):
    """A misspelt field would widen its rule without a word."""


class GroupResources(_Strict, frozen=True):
    group: str = ""
    resources: _Names = None
    resource_names: _Names = None

    def matches(self, request: Request) -> bool:
        if self.group not in ("*", request.group) or (self.resource_names and request.name not in self.resource_names):
            return False
        plural, subresource = request.plural, request.subresource
        spellings = (f"{plural}/{subresource}", f"*/{subresource}") if subresource else (plural,)
        return not self.resources or any(name in self.resources for name in ("*", f"{plural}/*", *spellings))


class Rule(_Strict, frozen=True):
    level: Level
    users: _Names = None
    user_groups: _Names = None
    verbs: _Names = None
    resources: tuple[GroupResources, ...] | None = None
    namespaces: _Names = None
    urls: _Names = msgspec.field(default=None, name="nonResourceURLs")
    omit_stages: tuple[Stage, ...] | None = None
    omit_managed_fields: bool | None = None

    def matches(self, request: Request, user: User | None) -> bool:
        if self.users and not (user and user.name in self.users):
            return False
        if self.user_groups and not (user and any(group in self.user_groups for group in user.groups)):
            return False
        if self.verbs and request.verb not in self.verbs:
            return False
        if self.urls:
            return not request.plural and covers_url({"nonResourceURLs": self.urls}, request.path)
        if self.namespaces and not (request.plural and scope_of(request) in self.namespaces):
            return False
        return not self.resources or (bool(request.plural) and any(each.matches(request) for each in self.resources))

    def problems(self) -> Iterator[str]:
        if self.urls and (self.resources or self.namespaces):
            yield "a rule is for resources or for nonResourceURLs, not both"
        for url in self.urls or ():
            if url != "*" and (not url.startswith("/") or "*" in url[:-1]):
                yield f"the URL {url!r} must begin with / and may have * only at its end"
        for each in self.resources or ():
            if each.resource_names and not each.resources:
                yield "resourceNames need resources"
            if "/" in each.group:
                yield f"the group {each.group!r} must be without a version"


class Policy(_Strict, frozen=True):
    api_version: Literal["audit.k8s.io/v1"]
    kind: Literal["Policy"]
    rules: tuple[Rule, ...]
    omit_stages: tuple[Stage, ...] | None = None
    omit_managed_fields: bool = False
    metadata: Any = None

    def rule_for(self, request: Request, user: User | None) -> Rule | None:
        """`user` is who authenticated, whoever they then impersonate."""
        return next((rule for rule in self.rules if rule.matches(request, user)), None)


DEFAULT_POLICY = Policy("audit.k8s.io/v1", "Policy", (Rule("Metadata"),), ("RequestReceived",))


def read_policy(path: FilePath) -> Policy:
    """Raises `InputError`."""
    if len(documents := read_documents(path)) != 1:
        raise InputError(f"{source_name(path)} must hold one audit Policy, but has {len(documents)} documents")
    try:
        policy = msgspec.convert(documents[0].value, Policy)
    except msgspec.ValidationError as error:
        raise documents[0].error(f"not a valid audit Policy: {error}") from None
    problems = [f"rules[{index}]: {each}" for index, rule in enumerate(policy.rules) for each in rule.problems()]
    if problems or not policy.rules:
        raise documents[0].error(f"not a valid audit Policy: {'; '.join(problems) or 'it has no rules'}")
    return policy
