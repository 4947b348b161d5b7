"""Plugs the built-in kinds, the admission plugins and CRDs into a registry, which by itself knows none of them."""

import inspect
from collections.abc import Callable, Collection
from typing import Any

from kubette import kinds
from kubette.admission.plugins import build_plugins
from kubette.api.interfaces import Tokens, WebhookCaller
from kubette.api.resource import Resource
from kubette.api.resources import API_SERVICES, CUSTOM_RESOURCE_DEFINITIONS, PODS
from kubette.crds import is_for_crds
from kubette.kinds.core.service.allocator import Allocator
from kubette.registry.registry import Registry
from kubette.registry.strategy import Strategy
from kubette.registry.verbs.deletes import DeletionFinisher
from kubette.registry.webhooks import WebhookClient
from kubette.store import Change, Store
from kubette.tasks import Scope


def strategy_class(resource: Resource[Any]) -> type[Strategy]:
    if resource == CUSTOM_RESOURCE_DEFINITIONS:
        from kubette.crds.definition.strategy import CustomResourceDefinitionStrategy

        return CustomResourceDefinitionStrategy
    return kinds.strategy_class(resource)


class _BuiltIns:
    def __init__(self) -> None:
        self.offered: dict[str, Any] = {}

    def build(self, resource: Resource[Any]) -> Strategy:
        """A strategy gets only what its constructor names after the resource."""
        strategy = strategy_class(resource)
        _, *needs = inspect.signature(strategy).parameters
        return strategy(resource, **{name: self.offered[name] for name in needs})

    def is_read_as_stored(self, resource: Resource[Any]) -> bool:
        return resource.qualified_name not in kinds.READ_BY_OWN_STRATEGY


async def start_registry(
    store: Store,
    scope: Scope,
    tokens: Callable[[], Tokens],
    caller: Callable[[], WebhookCaller],
    *,
    disabled_plugins: Collection[str] = (),
    unvalidated_users: Collection[str] = (),
) -> Registry:
    """`tokens` and `caller` are asked for on first use, since their libraries are slow to import."""
    registry = Registry(store, scope, built_ins := _BuiltIns(), tokens, unvalidated_users)
    allocator, webhooks = Allocator(store, scope, registry.random), WebhookClient(caller, registry.random)
    built_ins.offered = {
        "allocator": allocator,
        "authenticator": registry.authenticator,
        "authorizer": registry.authorizer,
        "health": store.health,
        "loopback": registry.loopback,
        "random": registry.random,
        "reader": registry.reader,
        "tokens": tokens,
    }
    for_plugins = {**built_ins.offered, "catalog": registry.catalog, "scope": scope, "webhooks": webhooks}
    registry.admission.install(build_plugins(for_plugins, disabled_plugins))
    _serve_definitions(registry, webhooks)
    DeletionFinisher(store, scope, PODS.qualified_name).start()  # no other kind is deleted gracefully
    await allocator.repair()
    return registry


def _serve_definitions(registry: Registry, webhooks: WebhookClient) -> None:
    """Keep the catalog in step with the stored CRDs. Their code is imported when the first one exists."""
    cache, collection = registry.store.cache, CUSTOM_RESOURCE_DEFINITIONS.qualified_name

    def start(_: Change | None = None) -> None:
        from kubette.crds.establishing import Definitions

        cache.unobserve(collection, start)
        Definitions(
            registry.store, registry.scope, registry.catalog, registry.loopback, webhooks, registry.call
        ).start()

    # The APIService of a deleted CRD is still there if a server stopped before it could remove that too.
    if cache.has_any(collection) or any(map(is_for_crds, cache.list(API_SERVICES.qualified_name))):
        start()
    else:
        cache.observe(collection, start)
