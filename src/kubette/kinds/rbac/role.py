"""Role, with rules for one namespace, and ClusterRole, whose rules may be gathered from other roles."""

from collections.abc import Iterator, Sequence
from typing import Any

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import Obj
from kubette.api.resource import Resource
from kubette.kinds.rbac import escalation
from kubette.registry.auth.rbac import Authorizer
from kubette.registry.metadata import validate_selector
from kubette.registry.strategy import Context, Strategy


def rbac_name(name: str) -> Sequence[str]:
    """Any path segment. It is a function of its own, so that a generateName is checked like a whole name too."""
    return names.path_segment(name)


class RoleStrategy(Strategy):
    name_rule = staticmethod(rbac_name)
    create_on_update = True

    def __init__(self, resource: Resource[Any], authorizer: Authorizer) -> None:
        super().__init__(resource)
        self.authorizer = authorizer

    async def authorize_write(self, context: Context, obj: Obj, old: Obj | None) -> None:
        escalation.check_role(self.authorizer, context, obj, old)

    def validate(self, obj: Obj, old: Obj | None) -> Iterator[FieldError]:
        for index, rule in enumerate(obj["rules"] or ()):
            yield from self._validate_rule(rule, f"rules[{index}]")

    def _validate_rule(self, rule: Obj, path: str) -> Iterator[FieldError]:
        if not rule["verbs"]:
            yield FieldError.required(f"{path}.verbs", "verbs must contain at least one value")
        if urls := rule.get("nonResourceURLs"):
            if self.resource.namespaced:
                why = "namespaced rules cannot apply to non-resource URLs"
                yield FieldError.invalid(f"{path}.nonResourceURLs", urls, why)
            if rule.keys() & {"apiGroups", "resources", "resourceNames"}:
                why = "rules cannot apply to both regular resources and non-resource URLs"
                yield FieldError.invalid(f"{path}.nonResourceURLs", urls, why)
            return
        for field, noun in (("apiGroups", "api group"), ("resources", "resource")):
            if field not in rule:
                yield FieldError.required(f"{path}.{field}", f"resource rules must supply at least one {noun}")


class ClusterRoleStrategy(RoleStrategy):
    def validate(self, obj: Obj, old: Obj | None) -> Iterator[FieldError]:
        yield from super().validate(obj, old)
        if "aggregationRule" not in obj:
            return
        path, selectors = "aggregationRule.clusterRoleSelectors", obj["aggregationRule"].get("clusterRoleSelectors", ())
        if not selectors:
            yield FieldError.required(path, "at least one clusterRoleSelector required if aggregationRule is non-nil")
        for index, selector in enumerate(selectors):
            if problems := list(validate_selector(selector, f"{path}[{index}]")):
                yield from problems
                yield FieldError.invalid(f"{path}[{index}]", selector, "invalid label selector.")
