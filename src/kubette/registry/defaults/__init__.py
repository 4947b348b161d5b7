"""Defaults, by the type that they belong to, wherever that type appears.

A defaulter gets a new dict whose children are already decoded and defaulted. It may set that dict's keys;
the children are shared, so it replaces them rather than mutating them. It must be idempotent.
"""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from typing import Any

from kubette.api import schema_data

Defaulter = Callable[[dict[str, Any]], None]
_defaulters: dict[str, Defaulter] = {}


def defaults_for(*type_names: str) -> Callable[[Defaulter], Defaulter]:
    """Registers a defaulter for types such as "core.v1.Container", or for full OpenAPI names."""

    def register(defaulter: Defaulter) -> Defaulter:
        for name in type_names:
            full_name = name if name.startswith("io.k8s.") else f"io.k8s.api.{name}"
            if full_name not in schema_data.schema_names() or full_name in _defaulters:
                raise LookupError(f"{name} is unknown, or already has a defaulter")
            _defaulters[full_name] = defaulter
        return defaulter

    return register


@functools.cache
def _import_all() -> None:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    importlib.import_module("kubette.kinds.core.pod.defaults")
    importlib.import_module("kubette.crds.definition.defaults")


def defaulter_of(schema_name: str) -> Defaulter | None:
    _import_all()
    return _defaulters.get(schema_name)
