"""ControllerRevision: one immutable revision of a StatefulSet's or a DaemonSet's template."""

from kubette.api.errors import FieldError
from kubette.api.objects import Obj, controller_of, name_of
from kubette.api.resource import split_api_version
from kubette.kinds.printing import age_of
from kubette.registry import checks
from kubette.registry.checks import Errors
from kubette.registry.strategy import Cells, Strategy


class ControllerRevisionStrategy(Strategy):
    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        yield from checks.non_negative(obj["revision"], "revision")
        if old is not None:
            yield from checks.immutable(obj["data"], old["data"], "data")
        elif obj["data"] is None:
            yield FieldError.required("data", "data is mandatory")
        elif type(obj["data"]) is not dict:
            yield FieldError.required("data", "data must be a valid JSON object")

    def cells(self, obj: Obj, now: float) -> Cells:
        controller = "<none>"
        if owner := controller_of(obj):
            group, _ = split_api_version(owner["apiVersion"])
            controller = f"{owner['kind']}.{group}".lower().removesuffix(".") + f"/{owner['name']}"
        return [name_of(obj), controller, obj["revision"], age_of(obj, now)]
