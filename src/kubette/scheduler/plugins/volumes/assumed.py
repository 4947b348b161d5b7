"""An informer's objects, overlaid with the changes that the scheduler has decided on but not yet seen."""

from __future__ import annotations

from typing import Any

from kubette.api.objects import Key, Obj, key_of, revision_of
from kubette.client.informer import Informer


class AssumeCache:
    def __init__(self, informer: Informer[Any]) -> None:
        self.informer = informer
        self._assumed: dict[Key, Obj] = {}
        informer.subscribe(self._on_change)

    def get(self, namespace: str, name: str) -> Obj | None:
        return self._assumed.get((namespace, name)) or self.informer.get(namespace, name)

    def latest(self, obj: Obj) -> Obj:
        return self._assumed.get(key_of(obj), obj) if self._assumed else obj

    def assume(self, obj: Obj) -> None:
        """Until the informer has a strictly newer version, unless it has one already."""
        delivered = self.informer.get(*key_of(obj))
        if delivered is not None and revision_of(delivered) <= revision_of(obj):
            self._assumed[key_of(obj)] = obj

    def restore(self, obj: Obj) -> None:
        """Withdraw this very assumption. One that has replaced it stays."""
        if self._assumed.get(key_of(obj)) is obj:
            del self._assumed[key_of(obj)]

    def _on_change(self, old: Obj | None, new: Obj | None) -> None:
        key = key_of(new or old or {})
        if key in self._assumed and (new is None or revision_of(new) > revision_of(self._assumed[key])):
            del self._assumed[key]
