"""Role: rules within one namespace."""

from collections.abc import Iterator, Sequence

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import Obj
from kubette.kinds.rbac import escalation
from kubette.registry.call import Call
from kubette.registry.strategy import Strategy


def rbac_name(name: str) -> Sequence[str]:
    """Unlike other kinds that take any path segment, these hold a generateName to the whole rule."""
    return names.path_segment(name)


class RoleStrategy(Strategy):
    name_rule = staticmethod(rbac_name)
    create_on_update = True

    async def authorize_write(self, call: Call, obj: Obj, old: Obj | None) -> None:
        escalation.check_role(call, obj, old)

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
