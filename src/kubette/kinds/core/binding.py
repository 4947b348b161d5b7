from __future__ import annotations

from typing import TYPE_CHECKING, Any

from kubette.api.resource import Resource
from kubette.kinds.core.pod.binding import bind
from kubette.registry.strategy import Strategy

if TYPE_CHECKING:
    from kubette.registry.registry import Registry


class BindingStrategy(Strategy):
    def __init__(self, registry: Registry, resource: Resource[Any]) -> None:
        super().__init__(registry, resource)
        self.handlers["create", ""] = bind
