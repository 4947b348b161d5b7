"""RuntimeClass: a container runtime, with the overhead and placement that its pods get."""

from collections.abc import Iterator

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import EMPTY, Obj, dig, name_of
from kubette.kinds.core.pod.resources import validate_requirements
from kubette.kinds.core.pod.scheduling import node_label_warnings, validate_tolerations
from kubette.kinds.printing import age_of
from kubette.registry import checks, metadata
from kubette.registry.checks import Errors
from kubette.registry.strategy import Cells, Strategy


class RuntimeClassStrategy(Strategy):
    create_on_update = True
    unconditional_update = False
    standard_finalizers = False

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        scheduling = obj.get("scheduling", EMPTY)
        yield from checks.follows(names.dns_label, obj["handler"], "handler")
        if overhead := dig(obj, "overhead", "podFixed"):
            yield from validate_requirements({"limits": overhead}, "overhead")
        yield from metadata.validate_labels(scheduling.get("nodeSelector"), "scheduling.nodeSelector")
        # Upstream repeats the last step of this path.
        yield from validate_tolerations(scheduling.get("tolerations"), "scheduling.tolerations.tolerations")
        seen = set()
        for toleration, at in checks.items(scheduling, "tolerations", "scheduling"):
            if (identity := tuple(map(toleration.get, ("key", "operator", "value", "effect")))) in seen:
                yield FieldError.duplicate(at, toleration)
            seen.add(identity)
        if old:
            yield from checks.immutable(obj["handler"], old["handler"], "handler")

    def warnings(self, obj: Obj, old: Obj | None) -> Iterator[str]:
        for key in dig(obj, "scheduling", "nodeSelector") or ():
            yield from node_label_warnings(key, "scheduling.nodeSelector")

    def cells(self, obj: Obj, now: float) -> Cells:
        return [name_of(obj), obj["handler"], age_of(obj, now)]
