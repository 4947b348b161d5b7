"""PriorityLevelConfiguration: a share of the server's concurrency, and how requests queue for it."""

import math
from typing import Any

from kubette.api.errors import FieldError
from kubette.api.objects import EMPTY, Obj, dig, name_of
from kubette.kinds.flowcontrol import FlowControlStrategy, validate_mandatory
from kubette.kinds.printing import age_of
from kubette.registry import checks
from kubette.registry.checks import Errors
from kubette.registry.decoding import Defaults
from kubette.registry.strategy import Cells

_QUEUING = ("queues", "handSize", "queueLengthLimit")
_MAX_QUEUES, _MAX_HASH_BITS = 10_000_000, 60
DEFAULTS = Defaults(
    {
        "flowcontrol.v1.ExemptPriorityLevelConfiguration": {"nominalConcurrencyShares": 0, "lendablePercent": 0},
        "flowcontrol.v1.LimitedPriorityLevelConfiguration": {"nominalConcurrencyShares": 30, "lendablePercent": 0},
    }
)


@DEFAULTS.of("flowcontrol.v1.QueuingConfiguration")
def _default_queuing(queuing: dict[str, Any]) -> None:
    for key, value in (("queues", 64), ("handSize", 8), ("queueLengthLimit", 50)):
        queuing[key] = queuing[key] or value


class PriorityLevelConfigurationStrategy(FlowControlStrategy):
    defaults = DEFAULTS

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        spec, level_type = obj["spec"], obj["spec"]["type"]
        if (name_of(obj) == "exempt") != (level_type == "Exempt"):
            yield FieldError.invalid("spec.type", level_type, "must be 'Exempt' if and only if `name` is 'exempt'")
        yield from checks.one_of(level_type, ("Exempt", "Limited"), "spec.type")
        if level_type == "Exempt":
            if "limited" in spec:
                yield FieldError.forbidden("spec.limited", "must be nil if the type is not Limited")
            yield from _validate_shares(spec.get("exempt", EMPTY), "spec.exempt")
        elif level_type == "Limited":
            if "exempt" in spec:
                yield FieldError.forbidden("spec.exempt", "must be nil if the type is Limited")
            if "limited" in spec:
                yield from _validate_shares(spec["limited"], "spec.limited")
                yield from _validate_response(spec["limited"]["limitResponse"], "spec.limited.limitResponse")
            else:
                yield FieldError.required("spec.limited", "must not be empty when type is Limited")
        yield from validate_mandatory(obj, old, *(["exempt"] if name_of(obj) == "exempt" else []))

    def cells(self, obj: Obj, now: float) -> Cells:
        limited = obj["spec"].get("limited", EMPTY)
        queuing = dig(limited, "limitResponse", "queuing") or EMPTY
        numbers = (limited.get("nominalConcurrencyShares", "<none>"), *(queuing.get(key, "<none>") for key in _QUEUING))
        return [name_of(obj), obj["spec"]["type"], *numbers, age_of(obj, now)]


def _validate_shares(shares: Obj, path: str) -> Errors:
    for key in ("nominalConcurrencyShares", "borrowingLimitPercent"):
        if shares.get(key, 0) < 0:
            yield FieldError.invalid(f"{path}.{key}", shares[key], "must be a non-negative integer")
    yield from checks.in_range(shares.get("lendablePercent"), 0, 100, f"{path}.lendablePercent")


def _validate_response(response: Obj, path: str) -> Errors:
    queuing, at = response.get("queuing"), f"{path}.queuing"
    yield from checks.one_of(response["type"], ("Queue", "Reject"), f"{path}.type")
    if response["type"] == "Reject" and queuing:
        yield FieldError.forbidden(at, "must be nil if limited.limitResponse.type is not Limited")
    elif response["type"] == "Queue" and not queuing:
        yield FieldError.required(at, "must not be empty if limited.limitResponse.type is Limited")
    elif response["type"] == "Queue" and queuing:
        yield from _validate_queuing(queuing, at)


def _validate_queuing(queuing: Obj, path: str) -> Errors:
    for key in _QUEUING:
        if queuing[key] <= 0:
            yield FieldError.invalid(f"{path}.{key}", queuing[key], "must be positive")
    queues, hand = queuing["queues"], queuing["handSize"]
    if queues > _MAX_QUEUES:
        yield FieldError.invalid(f"{path}.queues", queues, f"must not be greater than {_MAX_QUEUES}")
    if hand > max(queues, 0):
        yield FieldError.invalid(f"{path}.handSize", hand, f"should not be greater than queues ({queues})")
    elif hand > 0 and math.log2(queues) * hand > _MAX_HASH_BITS:
        needed = f"required entropy bits of deckSize {queues} and handSize {hand}"
        yield FieldError.invalid(f"{path}.handSize", hand, f"{needed} should not be greater than {_MAX_HASH_BITS}")
