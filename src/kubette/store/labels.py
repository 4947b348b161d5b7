"""Finds the objects of one collection that have a label, without looking at the others."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from kubette.api.objects import EMPTY, Key, Obj

MAX_INDEXED_LABELS = 16  # of one collection; each costs every write a little


class LabelIndex:
    """A label is indexed from the first time that a list selects by it."""

    def __init__(self, namespaces: Mapping[str, Mapping[str, Obj]]) -> None:
        self._namespaces = namespaces
        self._by_label: dict[str, dict[str, dict[Key, None]]] = {}  # the one used longest ago comes first

    def find(self, label: str, values: Iterable[str]) -> list[Key]:
        index = self._by_label.pop(label, None)
        self._by_label[label] = index = self._build(label) if index is None else index
        if len(self._by_label) > MAX_INDEXED_LABELS:
            del self._by_label[next(iter(self._by_label))]
        return [key for value in values for key in index.get(value, ())]

    def update(self, key: Key, old: Obj | None, new: Obj | None) -> None:
        before = (old and old["metadata"].get("labels")) or EMPTY
        after = (new and new["metadata"].get("labels")) or EMPTY
        if before is after:
            return
        for label, index in self._by_label.items():
            if (was := before.get(label)) == (value := after.get(label)):
                continue
            if was is not None:
                del index[was][key]
                if not index[was]:
                    del index[was]
            if value is not None:
                index.setdefault(value, {})[key] = None

    def _build(self, label: str) -> dict[str, dict[Key, None]]:
        index: dict[str, dict[Key, None]] = {}
        for namespace, names in self._namespaces.items():
            for name, obj in names.items():
                if (value := (obj["metadata"].get("labels") or EMPTY).get(label)) is not None:
                    index.setdefault(value, {})[namespace, name] = None
        return index
