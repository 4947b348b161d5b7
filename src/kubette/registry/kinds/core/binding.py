from __future__ import annotations

from typing import TYPE_CHECKING, Any

from kubette.api.resource import Resource
from kubette.registry.pods.binding import bind
from kubette.registry.rules import Rules

if TYPE_CHECKING:
    from kubette.registry.registry import Registry


class BindingRules(Rules):
    def __init__(self, registry: Registry, resource: Resource[Any]) -> None:
        super().__init__(registry, resource)
        self.handlers["create", ""] = bind
