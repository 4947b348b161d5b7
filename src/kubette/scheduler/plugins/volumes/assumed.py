"""An informer's objects, overlaid with the changes that the scheduler has decided on but not yet seen."""

from __future__ import annotations

from typing import Generic

from kubette.api.objects import EMPTY, Key, T, key_of, revision_of
from kubette.client.informer import Informer


class AssumeCache(Generic[T]):
    """An overlay lasts until the informer has a strictly newer version."""

    def __init__(self, informer: Informer[T]) -> None:
        self.informer = informer
        self._assumed: dict[Key, T] = {}
        self._written: dict[Key, T] = {}
        informer.subscribe(self._on_change)

    def get(self, namespace: str, name: str) -> T | None:
        delivered = self.informer.get(namespace, name)
        return delivered and self.latest(delivered)

    def latest(self, delivered: T) -> T:
        key = key_of(delivered)
        return self._assumed.get(key) or self._written.get(key, delivered)

    def assume(self, obj: T) -> None:
        self._overlay(self._assumed, obj)

    def restore(self, obj: T) -> None:
        """Undo `assume(obj)`, unless a later assumption has replaced it."""
        if self._assumed.get(key_of(obj)) is obj:
            del self._assumed[key_of(obj)]

    def confirm(self, assumed: T, written: T) -> None:
        """Keep a successful write visible, even if the attempt then fails."""
        self.restore(assumed)
        self._overlay(self._written, written)

    def _overlay(self, layer: dict[Key, T], obj: T) -> None:
        delivered = self.informer.get(*key_of(obj))
        if delivered is not None and revision_of(delivered) <= revision_of(obj):
            layer[key_of(obj)] = obj

    def _on_change(self, old: T | None, new: T | None) -> None:
        key = key_of(new or old or EMPTY)
        for layer in (self._assumed, self._written):
            if key in layer and (new is None or revision_of(new) > revision_of(layer[key])):
                del layer[key]
