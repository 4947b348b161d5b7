"""ReplicationController: a ReplicaSet whose selector is a plain map of labels."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from kubette.api.errors import FieldError
from kubette.api.objects import EMPTY, Obj
from kubette.api.selectors import Selector
from kubette.kinds.apps.replica_set import ReplicatingStrategy
from kubette.kinds.core.pod.defaults import DEFAULTS as POD_DEFAULTS
from kubette.kinds.core.pod.printing import labels_text, template_cells
from kubette.kinds.core.pod.spec import validate_template
from kubette.kinds.workloads import (
    SCALE,
    label_like_template,
    validate_runs_for_ever,
    validate_selected,
)
from kubette.registry import checks
from kubette.registry.checks import Errors
from kubette.registry.decoding import Defaults
from kubette.registry.strategy import Cells

DEFAULTS = Defaults(embeds=[POD_DEFAULTS])


@DEFAULTS.of("core.v1.ReplicationController")
def _default_replication_controller(controller: dict[str, Any]) -> None:
    labels = label_like_template(controller)
    controller["spec"] = {"replicas": 1, **({"selector": labels} if labels else {}), **controller["spec"]}


class ReplicationControllerStrategy(ReplicatingStrategy):
    default_propagation = "Orphan"
    selectable_fields = {"status.replicas": lambda obj: str(obj["status"]["replicas"])}
    scale = replace(SCALE, selector=lambda obj: labels_text(obj["spec"]["selector"]))
    defaults = DEFAULTS

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        spec = obj["spec"]

        yield from checks.non_negative_fields(spec, "spec", "minReadySeconds", "replicas")
        yield from checks.required(spec, "spec", "selector")
        if "template" not in spec:
            yield FieldError.required("spec.template")
            return
        yield from validate_selected(
            Selector.from_labels(spec.get("selector", EMPTY)), spec["template"], "spec.template"
        )
        yield from validate_template(spec["template"], "spec.template")
        yield from validate_runs_for_ever(spec["template"], "ReplicationController")

    def warnings(self, obj: Obj, old: Obj | None) -> Iterable[str]:
        """On an update, upstream's warnings are about the template that is being replaced."""
        return super().warnings({**obj, "spec": old["spec"]} if old else obj, old)

    def cells(self, obj: Obj, now: float) -> Cells:
        spec = obj["spec"]
        return [*self.narrow_cells(obj, now), *template_cells(spec["template"]), labels_text(spec["selector"])]
