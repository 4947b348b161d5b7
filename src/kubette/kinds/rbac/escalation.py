"""Nobody may grant a permission that they do not hold, unless they may escalate or bind."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kubette.api import errors
from kubette.api.errors import quote
from kubette.api.objects import Obj, name_of
from kubette.api.requests import MASTERS
from kubette.api.resources import CLUSTER_ROLES, ROLES
from kubette.registry.auth.rbac import Authorizer, covers_resource, covers_url, includes, missing_role
from kubette.registry.strategy import Context

_EVERYTHING: Sequence[Obj] = (
    {"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"]},
    {"verbs": ["*"], "nonResourceURLs": ["*"]},
)
_COLLECTOR_FIELDS = ("ownerReferences", "finalizers", "managedFields")
MAX_REPORTED = 100


def check_role(authorizer: Authorizer, context: Context, role: Obj, old: Obj | None) -> None:
    if _exempt(context, role, old) or authorizer.decide(replace(context.request, verb="escalate")).allowed:
        return
    _require_held(authorizer, context, role, role.get("rules") or ())
    aggregates = any(each.get("aggregationRule", {}).get("clusterRoleSelectors") for each in (role, old or {}))
    if aggregates and any(_missing(authorizer, context, _EVERYTHING)):
        why = "must have cluster-admin privileges to use the aggregationRule"
        raise errors.forbidden(context.resource, name_of(role), why)


def check_binding(authorizer: Authorizer, context: Context, binding: Obj, old: Obj | None) -> None:
    reference = binding["roleRef"]
    if _exempt(context, binding, old) or reference["kind"] not in ("Role", "ClusterRole"):
        return  # validation refuses another kind
    resource = ROLES if reference["kind"] == "Role" else CLUSTER_ROLES
    if authorizer.decide(replace(context.request, verb="bind", plural=resource.plural, name=reference["name"])).allowed:
        return
    if (rules := authorizer.rules_of(reference, context.request.namespace)) is None:
        raise errors.not_found(context.resource, reference["name"])
    _require_held(authorizer, context, binding, rules)


def _exempt(context: Context, obj: Obj, old: Obj | None) -> bool:
    """The garbage collector changes only owners and finalizers, which grants no permission."""

    def essence(each: Obj) -> Obj:
        return {**each, "metadata": {**each["metadata"], **dict.fromkeys(_COLLECTOR_FIELDS)}}

    return MASTERS in context.request.user.groups or (old is not None and essence(obj) == essence(old))


def _require_held(authorizer: Authorizer, context: Context, obj: Obj, rules: Sequence[Obj]) -> None:
    verbs: dict[str, list[str]] = {}
    for target, verb in itertools.islice(_missing(authorizer, context, rules), MAX_REPORTED):
        verbs.setdefault(target, []).append(verb)
    if not verbs:
        return
    user = context.request.user
    lines = sorted(f"{{{target}, Verbs:{_listed(wanted)}}}" for target, wanted in verbs.items())
    why = f"user {quote(user.name)} (groups={_listed(user.groups)}) is attempting to grant RBAC permissions "
    why += "not currently held:\n" + "\n".join(lines)
    grants = authorizer.grants(user, context.request.namespace)
    if absent := [missing_role(grant.binding["roleRef"]) for grant in grants if grant.rules is None]:
        why += f"; resolution errors: [{' '.join(absent)}]"
    raise errors.forbidden(context.resource, name_of(obj), why)


def _listed(values: Sequence[str]) -> str:
    return f"[{' '.join(map(quote, values))}]"


def _missing(authorizer: Authorizer, context: Context, rules: Sequence[Obj]) -> Iterator[tuple[str, str]]:
    """Each single permission in the rules that the user lacks: its target in words, and its verb."""
    grants = authorizer.grants(context.request.user, context.request.namespace)
    held = [rule for grant in grants for rule in grant.rules or ()]
    for rule in rules:
        for verb in dict.fromkeys(rule["verbs"] or ()):
            with_verb = [own for own in held if includes(own["verbs"], verb)]
            yield from ((target, verb) for target in _missing_targets(rule, with_verb))


def _missing_targets(rule: Obj, held: Sequence[Obj]) -> Iterator[str]:
    for group, resource in itertools.product(rule.get("apiGroups", ()), rule.get("resources", ())):
        owners = [own for own in held if includes(own.get("apiGroups"), group) and covers_resource(own, resource)]
        if all("resourceNames" in own for own in owners):
            target = f"APIGroups:{_listed([group])}, Resources:{_listed([resource])}"
            for name in rule.get("resourceNames", [None]):
                if not any(name in own["resourceNames"] for own in owners):
                    yield target if name is None else f"{target}, ResourceNames:{_listed([name])}"
    for url in rule.get("nonResourceURLs", ()):
        if not any(covers_url(own, url) for own in held):
            yield f"NonResourceURLs:{_listed([url])}"
