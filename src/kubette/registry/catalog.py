"""Which resources are served now, and by which strategies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from kubette.api.resource import Resource, built_ins
from kubette.registry.strategy import Strategy


class BuiltIns(Protocol):
    """The strategies of the built-in kinds, which the wiring loads on first use."""

    def build(self, resource: Resource[Any]) -> Strategy: ...

    def is_read_as_stored(self, resource: Resource[Any]) -> bool:
        """Whether a list or watch with no selector can do without the kind's own strategy."""


class Catalog:
    def __init__(self, strategies: BuiltIns) -> None:
        self._built_ins = strategies
        self._strategies: dict[tuple[str, str, str], Strategy] = {}
        self._custom: dict[str, Sequence[Strategy]] = {}
        self.generation = 0  # rises with every change, for caches of discovery and OpenAPI

    def find(self, group: str, version: str, plural: str) -> Strategy | None:
        key = group, version, plural
        strategy = self._strategies.get(key)
        if strategy is None and (resource := built_ins().get(key)):
            strategy = self._strategies[key] = self._built_ins.build(resource)
        return strategy

    def find_to_read(self, group: str, version: str, plural: str) -> Strategy | None:
        """Enough to list and watch with no selector. The garbage collector does so for every kind, used or not."""
        key = group, version, plural
        resource = None if key in self._strategies else built_ins().get(key)
        if resource and self._built_ins.is_read_as_stored(resource):
            return Strategy(resource)
        return self.find(*key)

    def __getitem__(self, resource: Resource[Any]) -> Strategy:
        if strategy := self.find(resource.group, resource.version, resource.plural):
            return strategy
        raise KeyError(resource)

    def resources(self) -> list[Resource[Any]]:
        """Built-in ones first. A resource's preferred version comes before its others."""
        return [*built_ins().values(), *(strategy.resource for strategy in self.custom())]

    def custom(self) -> list[Strategy]:
        return [strategy for name in sorted(self._custom) for strategy in self._custom[name]]

    def define(self, name: str, versions: Sequence[Strategy]) -> None:
        """Serve a CRD's versions, the preferred one first, in place of what it served before, if anything."""
        for strategy in self._custom.pop(name, ()):
            del self._strategies[_key(strategy)]
            for watch in list(() if strategy in versions else strategy.watches):
                watch.close()
        if served := [strategy for strategy in versions if _key(strategy) not in built_ins()]:
            self._custom[name] = served
            self._strategies |= {_key(strategy): strategy for strategy in served}
        self.generation += 1


def _key(strategy: Strategy) -> tuple[str, str, str]:
    return strategy.resource.group, strategy.resource.version, strategy.resource.plural
