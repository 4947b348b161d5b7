"""VolumeAttributesClass: settings that a volume can be moved between."""

from collections.abc import Sequence
from typing import Any

from kubette.api.errors import FieldError
from kubette.api.objects import EMPTY, Obj, name_of
from kubette.kinds.printing import age_of
from kubette.kinds.storage.storage_class import validate_parameters, validate_provisioner, validate_unchanged
from kubette.registry.checks import Errors
from kubette.registry.strategy import Strategy


class VolumeAttributesClassStrategy(Strategy):
    returns_deleted_object = True

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        yield from validate_provisioner(obj["driverName"], "driverName")
        if "parameters" not in obj:
            yield FieldError.required("parameters", "must contain at least one key/value pair")
        yield from validate_parameters(obj.get("parameters", EMPTY))
        if old:
            yield from validate_unchanged(obj, old, "driverName", "parameters")

    def cells(self, obj: Obj, now: float) -> Sequence[Any]:
        return [name_of(obj), obj["driverName"], age_of(obj, now)]
