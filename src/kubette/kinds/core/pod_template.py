"""PodTemplate: a template for pods, with no controller."""

from kubette.api.objects import Obj, labels_of, name_of
from kubette.kinds.core.pod.defaults import DEFAULTS as POD_DEFAULTS
from kubette.kinds.core.pod.printing import labels_text, template_cells
from kubette.kinds.core.pod.spec import validate_template
from kubette.kinds.workloads import WorkloadStrategy
from kubette.registry.checks import Errors
from kubette.registry.strategy import Cells


class PodTemplateStrategy(WorkloadStrategy):
    defaults = POD_DEFAULTS
    returns_deleted_object = True
    template_path = ("template",)

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        yield from validate_template(obj["template"], "template")

    def cells(self, obj: Obj, now: float) -> Cells:
        return [name_of(obj), *template_cells(obj["template"]), labels_text(labels_of(obj["template"]))]
