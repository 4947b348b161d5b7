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
_READ_BY_OWN_RULES = ("events.events.k8s.io", "horizontalpodautoscalers.autoscaling", "endpoints", "componentstatuses")


class Catalog:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._rules: dict[tuple[str, str, str], Strategy] = {}
        self._custom: dict[str, Sequence[Strategy]] = {}
        self.generation = 0  # rises with every change, for caches of discovery and OpenAPI

    def find(self, group: str, version: str, plural: str) -> Strategy | None:
        key = group, version, plural
        rules = self._rules.get(key)
        if rules is None and (resource := built_ins().get(key)):
            rules = self._rules[key] = _rules_class(resource)(self._registry, resource)
        return rules

    def find_to_read(self, group: str, version: str, plural: str) -> Strategy | None:
        """Enough to list and watch with no selector. The garbage collector does so for every kind, used or not."""
        key = group, version, plural
        resource = None if key in self._rules else built_ins().get(key)
        if resource and resource.qualified_name not in _READ_BY_OWN_RULES:
            return Strategy(self._registry, resource)
        return self.find(*key)

    def __getitem__(self, resource: Resource[Any]) -> Strategy:
        if rules := self.find(resource.group, resource.version, resource.plural):
            return rules
        raise KeyError(resource)

    def resources(self) -> list[Resource[Any]]:
        """Built-in ones first. A resource's preferred version comes before its others."""
        return [*built_ins().values(), *(rules.resource for rules in self.custom())]

    def custom(self) -> list[Strategy]:
        return [rules for name in sorted(self._custom) for rules in self._custom[name]]

    def define(self, name: str, versions: Sequence[Strategy]) -> None:
        """Serve a CRD's versions, the preferred one first, in place of what it served before, if anything."""
        for rules in self._custom.pop(name, ()):
            del self._rules[_key(rules)]
            for watch in list(() if rules in versions else rules.watches):
                watch.close()
        if served := [rules for rules in versions if _key(rules) not in built_ins()]:
            self._custom[name] = served
            self._rules |= {_key(rules): rules for rules in served}
        self.generation += 1


def _key(rules: Strategy) -> tuple[str, str, str]:
    return rules.resource.group, rules.resource.version, rules.resource.plural


@functools.cache
def _rules_class(resource: Resource[Any]) -> type[Strategy]:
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
