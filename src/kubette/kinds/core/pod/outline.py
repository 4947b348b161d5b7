"""A pod spec without the parts that no check reads, so that pods which differ only there share one verdict."""

import msgspec

from kubette.api import names
from kubette.api.memo import CAPACITY, by_identity
from kubette.api.objects import Obj

_MAX_BYTES = 16 << 10
_encode = msgspec.json.Encoder().encode
_outlines: dict[bytes, Obj] = {}


@by_identity
def outline(spec: Obj) -> Obj:
    """Equal outlines are one instance. Arguments and commands are gone, and so are sound image and node names."""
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
