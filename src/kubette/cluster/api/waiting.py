"""Waits for one object to reach a state. The user's function runs on the user's thread, never on the cluster's."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any

from kubette.api.objects import Key, Obj, deep_copy, dig, has_condition
from kubette.api.resource import Resource
from kubette.cluster.api import diagnosis
from kubette.cluster.api.spawning import Spawner
from kubette.cluster.wiring.parts import Parts
from kubette.store import Change

DELETED = "deleted"


class Condition:
    def __init__(self, resource: Resource[Any], key: Key, until: str | Callable[[Any], object] | None) -> None:
        self.resource, self.key, self._until = resource, key, until
        self.last: dict[str, Any] = {}
        self._exists = False
        self._lookup_error = ""

    def is_met_by(self, obj: Obj | None) -> bool:
        self._exists, self._lookup_error = obj is not None, ""
        if obj is None:
            return self._until == DELETED
        self.last = deep_copy(dict(obj))
        if self._until is None:
            return True
        if isinstance(self._until, str):
            return has_condition(obj, self._until) or dig(obj, "status", "phase") == self._until
        try:
            return bool(self._until(self.last))
        except LookupError as error:  # a field that is not there yet
            self._lookup_error = f"The function raised {error!r}."
            return False

    def describe(self, timeout: float) -> list[str]:
        wish = f"become {self._until}" if isinstance(self._until, str) else "meet the condition"
        headline = f"{self.resource.kind} {'/'.join(filter(None, self.key))} did not "
        headline += f"{'appear' if self._until is None else wish} within {timeout:g} s."
        if not self._exists:
            return [headline, "It has been deleted." if self.last else "It does not exist."]
        return [headline, self._lookup_error, "Last seen:", diagnosis.state_of(self.last)]


class ObjectStates:
    """Each state that the object passes through. It reads the store, so that no injected fault can blind it."""

    def __init__(self, parts: Parts, spawner: Spawner, condition: Condition, timeout: float) -> None:
        self._spawner = spawner
        self._parts, self._condition, self._timeout = parts, condition, timeout
        self._strategy = parts.registry.catalog[condition.resource]
        self._deadline = asyncio.get_running_loop().time() + timeout
        self._unread = [parts.store.cache.get(self._strategy.collection, *condition.key)]
        self._changed = asyncio.Event()
        spawner.on_failure.append(self._changed.set)
        parts.store.cache.observe(self._strategy.collection, self._observe)

    async def next(self) -> list[Obj | None]:
        try:
            async with asyncio.timeout_at(self._deadline):
                while not self._unread and not self._spawner.failure:
                    self._changed.clear()
                    await self._changed.wait()
        except TimeoutError:
            raise self._timed_out() from None
        states, self._unread = self._unread, []
        if asyncio.get_running_loop().time() > self._deadline and self._condition.last:
            raise self._timed_out()  # it never stops changing
        return [state and (await self._strategy.from_storage([state]))[0] for state in states]

    def close(self) -> None:
        self._spawner.on_failure.remove(self._changed.set)
        self._parts.store.cache.unobserve(self._strategy.collection, self._observe)

    def _observe(self, change: Change) -> None:
        if change.key == self._condition.key:
            self._unread.append(None if change.type == "DELETED" else change.object)
            self._changed.set()

    def _timed_out(self) -> TimeoutError:
        lines = [
            *self._condition.describe(self._timeout),
            *diagnosis.report(self._parts),
            diagnosis.outlook(self._parts),
        ]
        return TimeoutError("\n".join(filter(None, lines)))
