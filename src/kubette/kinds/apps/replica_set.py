"""ReplicaSet."""

from typing import Any

from kubette.api.objects import Obj, name_of
from kubette.kinds.core.pod.defaults import DEFAULTS as POD_DEFAULTS
from kubette.kinds.printing import age_of
from kubette.kinds.workloads import SCALE, WorkloadStrategy, counts, validate_selection, wide_cells
from kubette.registry import checks
from kubette.registry.checks import Errors
from kubette.registry.decoding import Defaults
from kubette.registry.strategy import Cells


class ReplicatingStrategy(WorkloadStrategy):
    """What a ReplicaSet shares with its forerunner, the ReplicationController."""

    name_used_in = "Pod names and hostnames"
    counters = ("replicas", "fullyLabeledReplicas", "readyReplicas", "availableReplicas")
    ceilings = (*((counter, "replicas") for counter in counters[1:]), ("availableReplicas", "readyReplicas"))

    def narrow_cells(self, obj: Obj, now: float) -> list[Any]:
        return [
            name_of(obj),
            obj["spec"]["replicas"],
            *counts(obj["status"], "replicas", "readyReplicas"),
            age_of(obj, now),
        ]


class ReplicaSetStrategy(ReplicatingStrategy):
    scale = SCALE
    defaults = Defaults({"apps.v1.ReplicaSetSpec": {"replicas": 1}}, embeds=[POD_DEFAULTS])

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        yield from checks.non_negative_fields(obj["spec"], "spec", "replicas", "minReadySeconds")
        yield from validate_selection(obj["spec"], "ReplicaSet", old and old["spec"])

    def cells(self, obj: Obj, now: float) -> Cells:
        return [*self.narrow_cells(obj, now), *wide_cells(obj["spec"])]
