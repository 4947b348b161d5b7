"""PodDisruptionBudget. Evictions are charged to it in `core.pod.eviction`."""

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import Obj, name_of
from kubette.kinds.printing import age_of
from kubette.registry import checks, metadata
from kubette.registry.checks import Errors
from kubette.registry.strategy import Cells, Strategy

_BOUNDS = ("minAvailable", "maxUnavailable")


class PodDisruptionBudgetStrategy(Strategy):
    name_rule = staticmethod(names.path_segment)
    tracks_generation = True
    unconditional_update = False
    standard_finalizers = False
    metadata_checked_last = True

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        spec = obj["spec"]
        if all(key in spec for key in _BOUNDS):
            yield FieldError.invalid("spec", spec, "minAvailable and maxUnavailable cannot be both set")
        for key in _BOUNDS:
            yield from checks.int_or_percent(spec.get(key), f"spec.{key}", at_most_100=True)
        yield from metadata.validate_selector(spec.get("selector"), "spec.selector")
        policy = spec.get("unhealthyPodEvictionPolicy")
        yield from checks.one_of(policy, ("AlwaysAllow", "IfHealthyBudget"), "spec.unhealthyPodEvictionPolicy")

    def validate_status(self, obj: Obj, old: Obj) -> Errors:
        counters = ("disruptionsAllowed", "currentHealthy", "desiredHealthy", "expectedPods")
        yield from checks.conditions(obj["status"].get("conditions"), "status.conditions")
        yield from checks.non_negative_fields(obj["status"], "status", *counters)

    def cells(self, obj: Obj, now: float) -> Cells:
        bounds = [str(obj["spec"].get(key, "N/A")) for key in _BOUNDS]
        return [name_of(obj), *bounds, obj["status"]["disruptionsAllowed"], age_of(obj, now)]
