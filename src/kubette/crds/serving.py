"""Starts serving CRDs. Nothing more is imported until the first one exists."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kubette.api.resources import CUSTOM_RESOURCE_DEFINITIONS
from kubette.store import Change

if TYPE_CHECKING:
    from kubette.registry.registry import Registry

DEFINITIONS = CUSTOM_RESOURCE_DEFINITIONS.qualified_name


def serve_definitions(registry: Registry) -> None:
    """Keep the catalog in step with the stored CRDs, from now until the registry's runtime stops."""
    cache = registry.store.cache

    def start(_: Change | None = None) -> None:
        from kubette.crds.establishing import Definitions

        cache.unobserve(DEFINITIONS, start)
        Definitions(registry).start()

    if cache.in_namespace(DEFINITIONS):
        start()
    else:
        cache.observe(DEFINITIONS, start)
