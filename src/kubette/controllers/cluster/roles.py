"""Fills each ClusterRole that has an aggregationRule with the rules of the roles that it selects."""

from __future__ import annotations

from collections.abc import Sequence

from kubette.api.objects import Key, key_of, labels_of, name_of, uid_of
from kubette.api.resources import CLUSTER_ROLES
from kubette.api.selectors import Selector
from kubette.api.types import ClusterRole, PolicyRule
from kubette.controllers.base import Context, Controller


def aggregated_rules(role: ClusterRole, roles: Sequence[ClusterRole]) -> list[PolicyRule]:
    rules: list[PolicyRule] = []
    for spec in role["aggregationRule"].get("clusterRoleSelectors") or ():
        selector = Selector.from_spec(spec)
        for source in sorted((each for each in roles if selector.matches(labels_of(each))), key=name_of):
            for rule in () if name_of(source) == name_of(role) else source.get("rules") or ():
                if rule not in rules:
                    rules.append(rule)
    return rules


def _aggregating(role: ClusterRole) -> tuple[bool, ...]:
    return (True,) if "aggregationRule" in role else ()


class ClusterRoleAggregationController(Controller):
    component = "clusterrole-aggregation-controller"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.roles = self.watch(CLUSTER_ROLES)
        self._aggregating = self.roles.index(_aggregating)
        self.roles.subscribe(self._role_changed)

    def _role_changed(self, old: ClusterRole | None, new: ClusterRole | None) -> None:
        for role in self._aggregating[True]:
            self.queue.add(key_of(role))

    async def reconcile(self, key: Key) -> None:
        role = self.roles.get(*key)
        if role is None or "aggregationRule" not in role:
            return
        if (rules := aggregated_rules(role, self.roles.list())) != (role.get("rules") or []):
            # With the UID, an apply cannot bring back a role that was deleted.
            metadata = {"name": key[1], "uid": uid_of(role), "resourceVersion": role["metadata"]["resourceVersion"]}
            desired = {"apiVersion": role["apiVersion"], "kind": role["kind"], "metadata": metadata, "rules": rules}
            await self.client.apply(CLUSTER_ROLES, desired, manager=self.component)
