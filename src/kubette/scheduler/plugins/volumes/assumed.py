"""An informer's objects, overlaid with the changes that the scheduler has decided on but not yet seen."""

from __future__ import annotations

from typing import Any

from kubette.api.objects import Key, Obj, key_of, revision_of
from kubette.client.informer import Informer


class AssumeCache:
    """An overlay lasts until the informer has a strictly newer version."""

    def __init__(self, informer: Informer[Any]) -> None:
        self.informer = informer
        self._assumed: dict[Key, Obj] = {}
        self._written: dict[Key, Obj] = {}
        informer.subscribe(self._on_change)

    def get(self, namespace: str, name: str) -> Obj | None:
        delivered = self.informer.get(namespace, name)
        return delivered and self.latest(delivered)

    def latest(self, delivered: Obj) -> Obj:
        key = key_of(delivered)
        return self._assumed.get(key) or self._written.get(key, delivered)

    def assume(self, obj: Obj) -> None:
        self._overlay(self._assumed, obj)

    def restore(self, obj: Obj) -> None:
        """Withdraw this very assumption. One that has replaced it stays."""
        if self._assumed.get(key_of(obj)) is obj:
            del self._assumed[key_of(obj)]

    def confirm(self, assumed: Obj, written: Obj) -> None:
        """A write that has landed stands, even if its attempt then fails."""
        self.restore(assumed)
        self._overlay(self._written, written)

    def _overlay(self, layer: dict[Key, Obj], obj: Obj) -> None:
        delivered = self.informer.get(*key_of(obj))
        if delivered is not None and revision_of(delivered) <= revision_of(obj):
            layer[key_of(obj)] = obj

    def _on_change(self, old: Obj | None, new: Obj | None) -> None:
        key = key_of(new or old or {})
        for layer in (self._assumed, self._written):
            if key in layer and (new is None or revision_of(new) > revision_of(layer[key])):
                del layer[key]
