"""Ways to walk and compare pod specs."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from kubette.api import quantities
from kubette.api.errors import FieldError
from kubette.api.objects import Obj
from kubette.api.schema import Schema

CONTAINER_LISTS = ("initContainers", "containers", "ephemeralContainers")


def containers_of(spec: Obj) -> list[Obj]:
    return [container for key in CONTAINER_LISTS for container in spec.get(key) or ()]


def containers_with_paths(spec: Obj, path: str) -> Iterator[tuple[Obj, str]]:
    for key in CONTAINER_LISTS:
        for index, container in enumerate(spec.get(key) or ()):
            yield container, f"{path}.{key}[{index}]"


def with_containers(spec: Obj, change: Callable[[Obj], Obj]) -> Obj:
    """Returns `spec` itself if no container changes."""
    for key in CONTAINER_LISTS:
        if (containers := spec.get(key)) and (changed := list(map(change, containers))) != containers:
            spec = {**spec, key: changed}
    return spec


def without(obj: Obj, *keys: str) -> dict[str, Any]:
    rest = dict(obj)
    for key in keys:
        rest.pop(key, None)
    return rest


def under(path: str, problems: Iterable[FieldError]) -> list[FieldError]:
    """Places errors that were found with an empty path, so that they could be remembered."""
    return [problem._replace(field=path + problem.field) for problem in problems]


def same(schema: Schema, left: Any, right: Any) -> bool:
    """Equal, but for the spelling of quantities."""
    if left is right or left == right:
        return True
    if type(left) is not type(right):
        return False
    if schema.type == "quantity":
        return quantities.parse(left).nanos == quantities.parse(right).nanos
    if type(left) is list and schema.items and len(left) == len(right):
        return all(same(schema.items, *pair) for pair in zip(left, right, strict=True))
    if type(left) is dict and left.keys() == right.keys():
        unequal = (key for key in left if left[key] != right[key])
        return all((child := schema.child(key)) and same(child, left[key], right[key]) for key in unequal)
    return False
