"""Lease: node heartbeats and leader election."""

from kubette.api.errors import FieldError
from kubette.api.objects import Obj, name_of
from kubette.kinds.printing import age_of
from kubette.registry import checks
from kubette.registry.checks import Errors
from kubette.registry.strategy import Cells, Draft, Strategy

_GATED = ("strategy", "preferredHolder")  # CoordinatedLeaderElection is off


class LeaseStrategy(Strategy):
    create_on_update = True
    unconditional_update = False
    standard_finalizers = False

    def prepare(self, obj: Draft) -> None:
        if not obj["spec"].keys().isdisjoint(_GATED):
            obj["spec"] = {key: value for key, value in obj["spec"].items() if key not in _GATED}

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        if (seconds := obj["spec"].get("leaseDurationSeconds", 1)) <= 0:
            yield FieldError.invalid("spec.leaseDurationSeconds", seconds, "must be greater than 0")
        yield from checks.non_negative(obj["spec"].get("leaseTransitions"), "spec.leaseTransitions")

    def cells(self, obj: Obj, now: float) -> Cells:
        return [name_of(obj), obj["spec"].get("holderIdentity", ""), age_of(obj, now)]
