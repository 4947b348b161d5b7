"""Changes a valid object at random, in ways that its schema still decodes."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Iterator
from random import Random
from typing import Any, NamedTuple

from kubette.api.objects import Obj
from kubette.api.schema import Schema

_INTEGERS = [0, 0, 1, 1, 2, 3, -1, -1, 10, 100, 101, 256, 512, 599, 10_001, 65_535, 65_536, 100_001, 2**31 - 1]
_STRINGS = [
    *("", "", "a", "b", "Wrong", "UPPER", "a.b", "a_b", "a b", " a", "-a", "a-", "a/b", "a/b/c", "/a", "../a", "..a"),
    *(".", "1", "*", "a=b", "é", "a" * 16, "a" * 63, "a" * 64, "a" * 254, "example.com/a", "kubernetes.io/a"),
    *("192.0.2.1", "192.000.2.1", "2001:db8::1", "2001:DB8:0::1", "192.0.2.0/24"),
]
_SCALARS: dict[str, list[Any]] = {
    "string": _STRINGS,
    "boolean": [True, False],
    "int32": _INTEGERS,
    "int64": [*_INTEGERS, 2**31, 2**33],
    "number": [0, 1, -1, 0.5],
    "bytes": ["", "YQ==", "e30="],
    "int-or-string": [0, 1, -1, 70_000, "", "0%", "10%", "100%", "101%", "-1%", "1", "http", "Bad_Name"],
    "quantity": ["0", "1", "-1", "1m", "500m", "1500m", "0.0001", "1Mi", "3Mi", "1Gi", "1e3", "100G"],
    "time": ["2020-01-01T00:00:00Z", "2021-01-01T00:00:00Z"],
    "microtime": ["2020-01-01T00:00:00.000000Z"],
    "any": [{}, {"a": 1}, "a", 1, []],
}
_RESOURCE_NAMES = ["cpu", "memory", "storage", "pods", "ephemeral-storage", "hugepages-2Mi", "hugepages-x"]
# Mutating these would test routing and bookkeeping, which are the same for every kind.
_LEFT_ALONE = {"managedFields", "resourceVersion", "selfLink"}
_LEFT_ALONE_AT_TOP = {("apiVersion",), ("kind",), ("metadata", "namespace"), ("metadata", "uid")}
_ABSENT = object()


class Place(NamedTuple):
    path: tuple[str | int, ...]
    holder: Any  # the dict or list that has, or could have, a value here
    schema: Schema

    @property
    def value(self) -> Any:
        return self.holder[self.path[-1]] if type(self.holder) is list else self.holder.get(self.path[-1], _ABSENT)

    @property
    def label(self) -> str:
        """The nearest field name."""
        return next(step for step in reversed(self.path) if isinstance(step, str))


def places(value: Any, schema: Schema, path: tuple[str | int, ...] = ()) -> Iterator[Place]:
    """Every value in an object, and every unset field of the structs that it has."""
    children: list[tuple[Any, Schema | None]] = []
    if type(value) is dict:
        children = [(key, schema.child(key)) for key in {**schema.fields, **value} if key not in _LEFT_ALONE]
    elif type(value) is list:
        children = [(index, schema.items) for index in range(len(value))]
    for step, child in children:
        if child and (*path, step) not in _LEFT_ALONE_AT_TOP:
            yield (place := Place((*path, step), value, child))
            yield from places(place.value, child, place.path)


def emptied(obj: Obj, schema: Schema) -> Iterator[tuple[Obj, str]]:
    """A copy for each list or map that the object has or could have, with that one empty, and its path."""
    for place in places(obj, schema):
        if place.schema.type in ("array", "object") and place.schema.items and type(place.holder) is dict:
            holder = changed = copy.deepcopy(obj)
            for step in place.path[:-1]:
                holder = holder[step]
            holder[place.path[-1]] = [] if place.schema.type == "array" else {}
            yield changed, ".".join(map(str, place.path))


class Mutator:
    def __init__(self, examples: Iterable[tuple[Obj, Schema]]) -> None:
        """Values found in the examples are tried wherever a field has the same name and type."""
        self._known: dict[tuple[str, ...], list[Any]] = defaultdict(list)
        for obj, schema in examples:
            for place in places(obj, schema):
                known = self._known[_signature(place.label, place.schema)]
                if place.value is not _ABSENT and place.value not in known:
                    known.append(place.value)

    def mutate(self, obj: Obj, schema: Schema, random: Random, focus: str = "") -> tuple[Obj, list[str]]:
        """A changed copy, and what was done to it. Most changes fall within the top-level field `focus`."""
        obj, notes = copy.deepcopy(obj), []
        near: tuple[str | int, ...] = (focus,) if focus and random.random() < 0.9 else ()
        for _ in range(random.choice((1, 1, 1, 2, 2, 3))):
            every = list(places(obj, schema))
            nearby = [place for place in every if place.path[: len(near)] == near] or every
            unset = random.random() < 0.35
            place = random.choice([each for each in nearby if (each.value is _ABSENT) == unset] or nearby)
            notes.append(f"{'.'.join(map(str, place.path))} {self._change(place, random)}"[:240])
            # Rules mostly relate neighbours, so further changes tend to stay close.
            near = place.path[: -random.randint(1, 2)] if random.random() < 0.7 else near
        return obj, notes

    def _change(self, place: Place, random: Random) -> str:
        value, schema, roll = place.value, place.schema, random.random()
        if value is not _ABSENT and roll < 0.2:
            del place.holder[place.path[-1]]
            return "dropped"
        if type(value) is list and value and schema.items and roll < 0.8:
            item = random.choice(value) if roll < 0.5 else self._value(place.label, schema.items, random)
            value.insert(random.randint(0, len(value)), copy.deepcopy(item))
            return f"gained {item!r}"
        value = place.holder[place.path[-1]] = self._value(place.label, schema, random, value)
        return f"= {value!r}"

    def _value(self, label: str, schema: Schema, random: Random, old: Any = None, depth: int = 0) -> Any:
        known = [*self._known.get(_signature(label, schema), ()), *schema.source.get("enum", ())]
        if known and random.random() < (0.8 if depth else 0.5):
            return copy.deepcopy(random.choice(known))
        if schema.type in _SCALARS:
            return copy.deepcopy(random.choice(_SCALARS[schema.type]))
        if depth > 4 or random.random() < 0.15:
            return [] if schema.type == "array" else {}
        if schema.items is None:
            share = min(0.5, 2 / max(len(schema.fields), 1))
            return {
                key: self._value(key, field.schema, random, depth=depth + 1)
                for key, field in schema.fields.items()
                if key not in _LEFT_ALONE and random.random() < (share if field.omit_empty else 0.9)
            }
        item = self._value(label, schema.items, random, depth=depth + 1)
        if schema.type == "array":
            return [item] * random.choice((1, 1, 1, 2))
        keys = _RESOURCE_NAMES if schema.items.type == "quantity" and random.random() < 0.7 else _STRINGS
        return {**(old if type(old) is dict else {}), random.choice(keys): item}


def _signature(label: str, schema: Schema) -> tuple[str, ...]:
    if schema.fields:
        return (schema.name or label,)
    return (
        label,
        schema.type,
        *((schema.items.name, schema.items.type) if schema.type in ("array", "object") and schema.items else ()),
    )
