"""CSINode: the storage drivers on one node. An entry can come and go, but not change."""

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import Obj, dig, name_of
from kubette.kinds.core.pod.storage_sources import validate_driver_name
from kubette.kinds.printing import age_of
from kubette.registry import checks
from kubette.registry.checks import Errors
from kubette.registry.strategy import Cells, Strategy

_MAX_NODE_ID_LENGTH = 256


class CSINodeStrategy(Strategy):
    unconditional_update = False
    returns_deleted_object = True

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        before = {driver["name"]: driver for driver in dig(old, "spec", "drivers") or ()}
        seen: set[str] = set()
        for driver, at in checks.items(obj["spec"], "drivers", "spec"):
            yield from checks.unique(driver["name"], seen, f"{at}.name")
            yield from _validate_driver(driver, at)
            yield from checks.immutable(driver, before.get(driver["name"], driver), "spec.drivers")

    def cells(self, obj: Obj, now: float) -> Cells:
        return [name_of(obj), len(obj["spec"]["drivers"] or ()), age_of(obj, now)]


def _validate_driver(driver: Obj, path: str) -> Errors:
    yield from validate_driver_name(driver["name"], f"{path}.name")
    yield from checks.required(driver, path, "nodeID")
    if len(driver["nodeID"].encode()) > _MAX_NODE_ID_LENGTH:
        yield FieldError.invalid(
            f"{path}.nodeID", driver["nodeID"], f"must be {_MAX_NODE_ID_LENGTH} characters or less"
        )
    yield from checks.non_negative(dig(driver, "allocatable", "count"), f"{path}.allocatable.count")
    seen: set[str] = set()
    for key in driver["topologyKeys"] or ():
        if not key:
            yield FieldError.required(path)
        yield from checks.unique(key, seen, path)
        yield from checks.follows(names.qualified_name, key, path)
