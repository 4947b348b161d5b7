"""ClusterRole: rules for the whole cluster, perhaps gathered from other roles."""

from collections.abc import Iterator

from kubette.api.errors import FieldError
from kubette.api.objects import Obj
from kubette.kinds.rbac.role import RoleStrategy
from kubette.registry.metadata import validate_selector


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
