"""Gives a custom resource its stored form: without unknown fields and forbidden nulls, and with its defaults."""

from typing import Any

from kubette.api.objects import Obj
from kubette.api.schema import OBJECT_META, named_schema
from kubette.crds.structural import ABSENT, Structural, field_path, old_field
from kubette.registry import decoding
from kubette.registry.scalars import Mismatch, plain_numbers

_NOTHING_KNOWN = Structural({})


class Pruner:
    """`unknown` has the paths of the fields that were dropped: in the metadata, elsewhere, and in embedded metadata."""

    def __init__(self, *, defaults: bool = True, keep_nulls: bool = False) -> None:
        self._unknown: list[tuple[int, str]] = []
        self._defaults, self._keep_nulls = defaults, keep_nulls

    @property
    def unknown(self) -> list[str]:
        return [path for _, path in sorted(self._unknown)]

    def prune(self, schema: Structural, value: Any, old: Any = ABSENT, path: str = "", *, keep: bool = False) -> Any:
        """Whatever is shared with `old` is in its stored form already. Raises `Mismatch` for bad metadata."""
        if value is old:
            return value
        keep = keep or schema.preserves
        if type(value) is dict:
            return self._object(schema, value, old, path, keep=keep)
        if type(value) is not list:
            return plain_numbers(value)
        items = schema.items or _NOTHING_KNOWN
        if self._defaults and items.default is not None and not items.nullable:
            value = [items.default if item is None else item for item in value]
        return [self.prune(items, item, ABSENT, f"{path}[{index}]", keep=keep) for index, item in enumerate(value)]

    def _object(self, schema: Structural, value: Obj, old: Any, path: str, *, keep: bool) -> Obj:
        if self._defaults and schema.defaulted:
            value = {**value, **{name: child.default for name, child in schema.defaulted if name not in value}}
        result = {}
        for key, item in value.items():
            child = schema.child(key)
            if schema.is_resource and key == "metadata":
                result[key] = self._metadata(child, item, old_field(old, key), field_path(path, key))
            elif schema.is_resource and key in ("apiVersion", "kind"):
                if type(item) is not str:
                    raise Mismatch(f"{field_path(path, key)}: Invalid value: must be a string")
                result[key] = item
            elif child is None:
                if keep:
                    result[key] = item if item is old_field(old, key) else plain_numbers(item)
                elif "additionalProperties" in schema.source:
                    result[key] = self.prune(_NOTHING_KNOWN, item, ABSENT, field_path(path, key))
                else:
                    self._unknown.append((1, field_path(path, key)))
            elif type(item) is str:
                result[key] = item
            elif item is not None or child.nullable:
                result[key] = self.prune(child, item, old_field(old, key), field_path(path, key))
            elif child.default is not None and self._defaults:
                result[key] = self.prune(child, child.default, ABSENT, field_path(path, key))
            elif self._keep_nulls:
                result[key] = None
        return result

    def _metadata(self, schema: Structural | None, value: Any, old: Any, path: str) -> Any:
        if value is old:
            return value
        try:
            given = {} if value is None else value
            metadata, unknown = decoding.decode(named_schema(OBJECT_META), given, old=None if old is ABSENT else old)
        except Mismatch as mismatch:
            mismatch.outer_path = path
            raise
        self._unknown += ((0 if path == "metadata" else 2, f"{path}.{field}") for field in unknown)
        if schema and self._defaults and path != "metadata":
            metadata = Pruner().prune(_keeping(schema), metadata)
        return metadata


def _keeping(schema: Structural) -> Structural:
    """An embedded resource's metadata takes defaults from its schema, and loses nothing to it."""
    kept = Structural({**schema.source, "x-kubernetes-preserve-unknown-fields": True})
    kept.properties = {name: _keeping(child) for name, child in schema.properties.items()}
    return kept
