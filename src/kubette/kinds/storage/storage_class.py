"""StorageClass says how volumes are provisioned, and VolumeAttributesClass has settings that can change later."""

from collections.abc import Iterator, Sequence

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import EMPTY, Obj, name_of
from kubette.api.volumes import default_storage_class
from kubette.kinds.core.pod.scheduling import node_label_warnings
from kubette.kinds.printing import age_of
from kubette.registry import checks
from kubette.registry.checks import Errors
from kubette.registry.decoding import Defaults
from kubette.registry.strategy import Cells, Strategy

_MAX_PARAMETERS, _MAX_PARAMETER_BYTES = 512, 256 << 10


class StorageClassStrategy(Strategy):
    returns_deleted_object = True
    sees_empties = (("parameters",),)
    defaults = Defaults({"storage.v1.StorageClass": {"reclaimPolicy": "Delete", "volumeBindingMode": "Immediate"}})

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        yield from validate_provisioner(obj["provisioner"], "provisioner")
        yield from validate_parameters(obj.get("parameters", EMPTY))
        yield from checks.one_of(obj["reclaimPolicy"] or None, ("Delete", "Retain"), "reclaimPolicy")
        yield from checks.one_of(obj["volumeBindingMode"], ("Immediate", "WaitForFirstConsumer"), "volumeBindingMode")
        yield from _validate_topologies(obj.get("allowedTopologies", ()))
        if old:
            yield from validate_unchanged(obj, old, "parameters", "provisioner", "reclaimPolicy")
            yield from checks.immutable(obj["volumeBindingMode"], old.get("volumeBindingMode"), "volumeBindingMode")

    def warnings(self, obj: Obj, old: Obj | None) -> Iterator[str]:
        for index, term in enumerate(obj.get("allowedTopologies", ())):
            for requirement, at in checks.items(term, "matchLabelExpressions", f"allowedTopologies[{index}]"):
                yield from node_label_warnings(requirement["key"], f"{at}.key")

    def cells(self, obj: Obj, now: float) -> Cells:
        return [
            f"{name_of(obj)} (default)" if default_storage_class([obj]) else name_of(obj),
            obj["provisioner"],
            obj["reclaimPolicy"],
            obj["volumeBindingMode"],
            obj.get("allowVolumeExpansion", False),
            age_of(obj, now),
        ]


def validate_provisioner(name: str, path: str) -> Errors:
    return checks.required_name(lambda name: names.qualified_name(name.lower()), name, path)


def validate_parameters(parameters: Obj) -> Errors:
    if len(parameters) > _MAX_PARAMETERS:
        yield FieldError.too_long("parameters", _MAX_PARAMETERS)
        return
    if "" in parameters:
        yield FieldError.invalid("parameters", "", "field can not be empty.")
    if sum(len((key + value).encode()) for key, value in parameters.items()) > _MAX_PARAMETER_BYTES:
        yield FieldError.too_long("parameters", _MAX_PARAMETER_BYTES)


def validate_unchanged(obj: Obj, old: Obj, *keys: str) -> Errors:
    for key in keys:
        if obj.get(key) != old.get(key):
            yield FieldError.forbidden(key, f"updates to {key} are forbidden.")


def _validate_topologies(terms: Sequence[Obj]) -> Errors:
    meanings: set[frozenset[tuple[str, frozenset[str]]]] = {frozenset()}  # so an empty term is refused too
    for index, term in enumerate(terms):
        path = f"allowedTopologies[{index}]"
        keys: set[str] = set()
        for requirement, at in checks.items(term, "matchLabelExpressions", path):
            values: set[str] = set()
            yield from checks.required(requirement, at, "values")
            for value, value_path in checks.items(requirement, "values", at):
                yield from checks.unique(value, values, value_path)
            yield from checks.follows(names.qualified_name, requirement["key"], f"{at}.key")
            yield from checks.unique(requirement["key"], keys, f"{at}.key")
        by_key = {each["key"]: frozenset(each["values"] or ()) for each in term.get("matchLabelExpressions", ())}
        if (meaning := frozenset(by_key.items())) in meanings:
            yield FieldError.duplicate(f"{path}.matchLabelExpressions", "")
        meanings.add(meaning)


class VolumeAttributesClassStrategy(Strategy):
    returns_deleted_object = True

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        yield from validate_provisioner(obj["driverName"], "driverName")
        if "parameters" not in obj:
            yield FieldError.required("parameters", "must contain at least one key/value pair")
        yield from validate_parameters(obj.get("parameters", EMPTY))
        if old:
            yield from validate_unchanged(obj, old, "driverName", "parameters")

    def cells(self, obj: Obj, now: float) -> Cells:
        return [name_of(obj), obj["driverName"], age_of(obj, now)]
