"""Which resources are served now, and by which rules."""

from __future__ import annotations

import functools
import importlib
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from kubette.api.resource import Resource, built_ins
from kubette.registry.strategy import Strategy

if TYPE_CHECKING:
    from kubette.registry.registry import Registry

# The kinds whose lists and watches are more than their stored objects: converted, deprecated or made up.
_READ_BY_OWN_STRATEGY = (
    "events.events.k8s.io",
    "horizontalpodautoscalers.autoscaling",
    "endpoints",
    "componentstatuses",
)


class Catalog:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._strategies: dict[tuple[str, str, str], Strategy] = {}
        self._custom: dict[str, Sequence[Strategy]] = {}
        self.generation = 0  # rises with every change, for caches of discovery and OpenAPI

    def find(self, group: str, version: str, plural: str) -> Strategy | None:
        key = group, version, plural
        strategy = self._strategies.get(key)
        if strategy is None and (resource := built_ins().get(key)):
            strategy = self._strategies[key] = _strategy_class(resource)(self._registry, resource)
        return strategy

    def find_to_read(self, group: str, version: str, plural: str) -> Strategy | None:
        """Enough to list and watch with no selector. The garbage collector does so for every kind, used or not."""
        key = group, version, plural
        resource = None if key in self._strategies else built_ins().get(key)
        if resource and resource.qualified_name not in _READ_BY_OWN_STRATEGY:
            return Strategy(self._registry, resource)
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


@functools.cache
def _strategy_class(resource: Resource[Any]) -> type[Strategy]:
    file = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", resource.kind).lower()
    group = resource.group.partition(".")[0] or "core"
    module = importlib.import_module(
        "kubette.crds.definition" if group == "apiextensions" else f"kubette.kinds.{group}.{file}"
    )
    if hasattr(module, "__path__"):
        module = importlib.import_module(f"{module.__name__}.strategy")
    versioned = getattr(module, f"{resource.kind}{resource.version.title()}Strategy", None)
    found: type[Strategy] = versioned or getattr(module, f"{resource.kind}Strategy")
    return found
