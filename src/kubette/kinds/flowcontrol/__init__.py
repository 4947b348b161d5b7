"""What the two kinds of priority and fairness share. They are validated and stored, and throttle nothing."""

from kubette.api.errors import FieldError
from kubette.api.objects import Obj, name_of, with_metadata
from kubette.registry import checks
from kubette.registry.checks import Errors
from kubette.registry.strategy import Context, Draft, Strategy


class FlowControlStrategy(Strategy):
    tracks_generation = True
    status_untracked = (("metadata",), ("spec",))

    def prepare_status(self, context: Context, obj: Draft, old: Obj) -> None:
        obj["metadata"] = with_metadata(old, managedFields=obj["metadata"].get("managedFields"))["metadata"]
        obj["spec"] = old["spec"]

    def validate_status(self, obj: Obj, old: Obj) -> Errors:
        seen: set[str] = set()
        for condition, at in checks.items(obj["status"], "conditions", "status"):
            yield from checks.unique(condition.get("type", ""), seen, f"{at}.type")
            yield from checks.required(condition, at, "type")


def validate_mandatory(obj: Obj, old: Obj | None, *free: str) -> Errors:
    """Two objects of each kind must keep the spec that they are seeded with, but for its `free` fields."""
    if old and name_of(obj) in ("exempt", "catch-all"):
        spec, fixed = obj["spec"], old["spec"]
        if any(spec.get(key) != fixed.get(key) for key in {**spec, **fixed} if key not in free):
            yield FieldError.invalid("spec", spec, f"spec of '{name_of(obj)}' must equal the fixed value")
