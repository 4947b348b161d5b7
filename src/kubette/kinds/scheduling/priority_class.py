"""PriorityClass: the highest values and the "system-" names belong to the two built-in classes."""

from __future__ import annotations

from typing import Any

from kubette.api import errors
from kubette.api.errors import FieldError
from kubette.api.objects import Obj, name_of
from kubette.api.requests import Reply
from kubette.api.resource import Resource
from kubette.kinds.bootstrap import SYSTEM_PRIORITIES
from kubette.kinds.printing import age_of
from kubette.registry import checks
from kubette.registry.call import Call
from kubette.registry.checks import Errors
from kubette.registry.decoding import Defaults
from kubette.registry.strategy import Cells, Strategy
from kubette.registry.verbs import deletes

_HIGHEST_FOR_USERS = 1_000_000_000


class PriorityClassStrategy(Strategy):
    tracks_generation = True
    defaults = Defaults({"scheduling.v1.PriorityClass": {"preemptionPolicy": "PreemptLowerPriority"}})

    def __init__(self, resource: Resource[Any]) -> None:
        super().__init__(resource)
        self.handlers["delete", ""] = self._delete

    async def _delete(self, call: Call) -> Reply:
        if (name := call.request.name) in SYSTEM_PRIORITIES:
            raise errors.forbidden(self.resource, name, "this is a system priority class and cannot be deleted")
        return await deletes.delete(call)

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        policy = obj["preemptionPolicy"]
        if old:
            if obj["value"] != old["value"]:
                yield FieldError.forbidden("value", "may not be changed in an update.")
            yield from checks.immutable(policy, old.get("preemptionPolicy"), "preemptionPolicy")
            return
        if name_of(obj).startswith("system-"):
            if fault := _not_a_system_class(obj):
                why = f"priority class names with 'system-' prefix are reserved for system use only. error: {fault}"
                yield FieldError.forbidden("metadata.name", why)
        elif obj["value"] > _HIGHEST_FOR_USERS:
            why = f"maximum allowed value of a user defined priority is {_HIGHEST_FOR_USERS}"
            yield FieldError.forbidden("value", why)
        yield from checks.required_one_of(policy, ("PreemptLowerPriority", "Never"), "preemptionPolicy")

    def cells(self, obj: Obj, now: float) -> Cells:
        return [name_of(obj), obj["value"], obj.get("globalDefault", False), age_of(obj, now), obj["preemptionPolicy"]]


def _not_a_system_class(obj: Obj) -> str | None:
    if (value := SYSTEM_PRIORITIES.get(name := name_of(obj))) is None:
        return f"{name} is not a known system priority class"
    if obj["value"] != value:
        return f"value of {name} PriorityClass must be {value}"
    return f"globalDefault of {name} PriorityClass must be false" if obj.get("globalDefault") else None
