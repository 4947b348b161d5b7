"""Ways to walk and compare pod specs."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec

from kubette.api import names, quantities
from kubette.api.errors import FieldError
from kubette.api.memo import CAPACITY, by_identity
from kubette.api.objects import Obj
from kubette.api.pods import CONTAINER_LISTS
from kubette.api.schema import Schema

_MAX_BYTES = 16 << 10
_encode = msgspec.json.Encoder().encode
_outlines: dict[bytes, Obj] = {}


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
    """Prefixes the errors' fields with the path. Cached checks report them without one."""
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


@by_identity
def outline(spec: Obj) -> Obj:
    """The spec without the parts that no check reads, so that pods which differ only there are validated once.

    Equal outlines are one instance. Arguments and commands are gone, and so are valid image and node names.
    """
    result = dict(spec)
    for key in ("containers", "initContainers"):
        if containers := spec.get(key):
            result[key] = list(map(_container_outline, containers))
    if "nodeName" in spec and not names.dns_subdomain(spec["nodeName"]):
        result["nodeName"] = "node"
    if len(text := _encode(result)) > _MAX_BYTES:
        return result
    if len(_outlines) >= CAPACITY:
        _outlines.clear()
    return _outlines.setdefault(text, result)


def _container_outline(container: Obj) -> Obj:
    result = dict(container)
    result.pop("args", None)
    result.pop("command", None)
    if (image := container.get("image")) and image == image.strip():
        result["image"] = "image"
    return result
