"""What a plugin is, and the chain that runs those that apply to a request."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from kubette.api import errors
from kubette.api.objects import Obj
from kubette.api.requests import Request
from kubette.api.resource import Resource
from kubette.registry.reader import Reader
from kubette.registry.strategy import Context, Strategy
from kubette.store import Cache, Change
from kubette.telemetry import traces

Operation = Literal["CREATE", "UPDATE", "DELETE", "CONNECT"]


@dataclass(slots=True)
class Attributes:
    """A write that awaits admission. A mutating plugin replaces `object`; it never mutates it."""

    context: Context
    strategy: Strategy
    operation: Operation
    name: str
    object: Any  # None for a delete
    old: Any  # None for a create
    options: Obj | None = None  # DeleteOptions
    reinvoke: bool = False  # a webhook changed the object, so the mutating plugins run once more
    state: dict[str, Any] | None = None  # what a plugin keeps for its second run

    @property
    def resource(self) -> Resource[Any]:
        return self.strategy.resource

    @property
    def request(self) -> Request:
        return self.context.request

    @property
    def namespace(self) -> str:
        return self.request.namespace

    def replace_spec(self, spec: Obj) -> None:
        if spec is not self.object["spec"]:
            self.object = {**self.object, "spec": spec}

    @property
    def is_audited(self) -> bool:
        return self.request.annotations is not None

    def annotate(self, key: str, value: str) -> None:
        """For the audit log. A key keeps its first value."""
        if (annotations := self.request.annotations) is not None:
            annotations.setdefault(key, value)

    def forbidden(self, why: str, causes: Sequence[Obj] = ()) -> errors.ApiError:
        name = self.name or (self.object["metadata"].get("generateName", "") if self.object else "")
        return errors.forbidden(self.resource, name, why, causes)


class Plugin:
    """One that needs more than a reader takes it in its constructor. It may mutate, validate, or do both."""

    targets: Collection[str] | None = None  # such as "pods" or "pods/resize"; None for all
    operations: Collection[str] = ("CREATE",)
    needs = ""  # a collection: while it is empty, the plugin has nothing to do and is not called

    def __init__(self, reader: Reader) -> None:
        self.reader = reader

    async def mutate(self, attributes: Attributes) -> None:
        pass

    async def validate(self, attributes: Attributes) -> None:
        pass


class _Traced(Plugin):
    """Stands for all the plugins of a phase while a request is traced, and makes each one a step."""

    def __init__(self, plugins: Sequence[Plugin]) -> None:
        self._plugins = plugins

    async def mutate(self, attributes: Attributes) -> None:
        await traces.within("Mutating admission", self._run("mutate", attributes))

    async def validate(self, attributes: Attributes) -> None:
        await traces.within("Validating admission", self._run("validate", attributes))

    async def _run(self, phase: str, attributes: Attributes) -> None:
        for plugin in self._plugins:
            try:
                await getattr(plugin, phase)(attributes)
            finally:
                traces.step(type(plugin).__name__)


class Chain:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self.install(())

    def install(self, plugins: Sequence[Plugin]) -> None:
        """They run in this order."""
        self._plugins, cache = plugins, self._cache
        self._applicable: dict[tuple[str, str, str, str], list[Plugin]] = {}
        self._filled = {plugin.needs: cache.has_any(plugin.needs) for plugin in plugins if plugin.needs}
        for collection in self._filled:
            cache.observe(collection, self._changed)

    def _changed(self, change: Change) -> None:
        if (filled := self._cache.has_any(change.collection)) != self._filled.get(change.collection):
            self._filled[change.collection] = filled
            self._applicable = {}

    async def admit(self, attributes: Attributes) -> None:
        """Both phases, for a request that has nothing to do between them."""
        await self.mutate(attributes)
        await self.validate(attributes)

    async def mutate(self, attributes: Attributes) -> None:
        plugins = self._plugins_for("mutate", attributes)
        for plugin in plugins:
            await plugin.mutate(attributes)
        if attributes.reinvoke:
            for plugin in plugins:
                await plugin.mutate(attributes)

    async def validate(self, attributes: Attributes) -> None:
        for plugin in self._plugins_for("validate", attributes):
            await plugin.validate(attributes)

    def _plugins_for(self, phase: str, attributes: Attributes) -> list[Plugin]:
        name, subresource = attributes.resource.qualified_name, attributes.request.subresource
        key = phase, name, subresource, attributes.operation
        if (plugins := self._applicable.get(key)) is None:
            target = f"{name}/{subresource}" if subresource else name
            plugins = self._applicable[key] = [
                plugin
                for plugin in self._plugins
                if getattr(type(plugin), phase) is not getattr(Plugin, phase)
                and attributes.operation in plugin.operations
                and self._filled.get(plugin.needs, True)
                and (plugin.targets is None or target in plugin.targets)
            ]
        return [_Traced(plugins)] if traces.current() else plugins
