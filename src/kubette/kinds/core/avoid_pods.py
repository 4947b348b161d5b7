"""A Node's preferAvoidPods annotation. No scheduler reads it any more, but upstream still validates its JSON."""

from typing import Any

from kubette.api.errors import FieldError
from kubette.api.objects import Obj
from kubette.fieldmanager.go_values import go_syntax_error
from kubette.formats.json_text import parse_json
from kubette.registry.checks import Errors
from kubette.registry.scalars import SCALARS, Mismatch

ANNOTATION = "scheduler.alpha.kubernetes.io/preferAvoidPods"


def validate(text: str) -> Errors:
    try:
        listed = _struct(parse_json(text.encode()), "AvoidPods").get("preferavoidpods", [])
        if type(listed) is not list:
            mismatch = Mismatch.of_type(listed, "[]v1.PreferAvoidPodsEntry")
            mismatch.struct, mismatch.path = "AvoidPods", ["preferAvoidPods"]
            raise mismatch
        controllers = [_controller_of(_struct(entry, "PreferAvoidPodsEntry")) for entry in listed]
    except (ValueError, Mismatch) as error:
        why = error.as_upstream() if isinstance(error, Mismatch) else go_syntax_error(error)
        yield FieldError.invalid("metadata.annotations.AvoidPods", ANNOTATION, why)
        return
    for index, controller in enumerate(controllers):
        path = f"metadata.annotations.{ANNOTATION}[{index}].PodSignature"
        if controller is None:
            yield FieldError.required(path)
        elif controller.get("controller") is not True:
            yield FieldError.invalid(f"{path}.PodController.Controller", False, "must point to a controller")


def _controller_of(entry: Obj) -> Obj | None:
    if "evictiontime" in entry:
        SCALARS["time"](entry["evictiontime"])
    controller = _struct(entry.get("podsignature"), "PodSignature").get("podcontroller")
    return None if controller is None else _struct(controller, "OwnerReference")


def _struct(value: Any, name: str) -> Obj:
    """Without nulls and with keys in lower case, since this decoder of upstream's ignores case."""
    if value is not None and type(value) is not dict:
        raise Mismatch.of_type(value, f"v1.{name}")
    return {key.lower(): item for key, item in (value or {}).items() if item is not None}
