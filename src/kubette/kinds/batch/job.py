"""Job. The server generates its selector; `job_spec` and `job_status` validate the rest."""

from collections.abc import Iterable
from typing import Any

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import (
    EMPTY,
    Obj,
    dig,
    has_condition,
    is_terminating,
    labels_of,
    name_of,
    uid_of,
    with_value,
)
from kubette.api.selectors import Selector
from kubette.api.times import parse_time
from kubette.kinds.batch import job_spec
from kubette.kinds.batch.job_spec import is_indexed, scale_warnings, validate_job_spec
from kubette.kinds.batch.job_status import validate_job_status
from kubette.kinds.core.pod.updates import without_node_affinity
from kubette.kinds.core.pod.walking import without
from kubette.kinds.printing import age_of
from kubette.kinds.workloads import (
    WorkloadStrategy,
    label_like_template,
    validate_selected,
    wide_cells,
)
from kubette.registry import checks, metadata
from kubette.registry.checks import MAX_INT32, Errors
from kubette.registry.decoding import Defaults
from kubette.registry.strategy import Cells, Context, Draft, since

_UID_LABEL = "batch.kubernetes.io/controller-uid"
_FIXED = ("selector", "completionMode", "podFailurePolicy", "backoffLimitPerIndex", "managedBy", "successPolicy")
DEFAULTS = Defaults(embeds=[job_spec.DEFAULTS])


@DEFAULTS.of("batch.v1.Job")
def _default_job(job: dict[str, Any]) -> None:
    """Not for JobSpec, since a CronJob's template is left as written."""
    label_like_template(job)
    spec = job["spec"]
    defaults = {
        "parallelism": 1,
        "backoffLimit": MAX_INT32 if "backoffLimitPerIndex" in spec else 6,
        "manualSelector": False,
        "completionMode": "NonIndexed",
        "suspend": False,
        "podReplacementPolicy": "Failed" if "podFailurePolicy" in spec else "TerminatingOrFailed",
    }
    if "parallelism" not in spec:
        defaults["completions"] = 1
    if not defaults.keys() <= spec.keys():
        job["spec"] = defaults | spec


class JobStrategy(WorkloadStrategy):
    default_propagation = "Orphan"
    orphan_warning = (
        "child pods are preserved by default when jobs are deleted; set propagationPolicy=Background to remove them "
        "or set propagationPolicy=Orphan to suppress this warning"
    )
    name_used_in = "Pod names and hostnames"
    selectable_fields = {"status.successful": lambda job: str(job["status"].get("succeeded", 0))}
    defaults = DEFAULTS

    def prepare_create(self, context: Context, obj: Draft) -> None:
        super().prepare_create(context, obj)
        spec = obj["spec"]
        if not spec["manualSelector"]:
            # A Job that has no labels of its own takes its template's. On upstream that includes the generated
            # ones, unless it had already taken some and its name is generated too.
            named = bool(dig(context.request.body, "metadata", "name"))
            inherited = labels_of(obj) is labels_of(spec["template"]) and (named or not labels_of(obj))
            spec = with_value(
                spec, ("template", "metadata", "labels"), {**_own_labels(obj), **labels_of(spec["template"])}
            )
            selected = {_UID_LABEL: uid_of(obj), **spec.get("selector", EMPTY).get("matchLabels", EMPTY)}
            obj["spec"] = with_value(spec, ("selector", "matchLabels"), selected)
            if inherited and (labels_of(obj) or not names.label_value(name_of(obj))):
                obj["metadata"]["labels"] = labels_of(spec["template"])

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        spec = obj["spec"]
        yield from validate_job_spec(spec, "spec")
        if "selector" not in spec:
            yield FieldError.required("spec.selector")
        problems = list(metadata.validate_selector(spec.get("selector"), "spec.selector"))
        yield from problems or validate_selected(
            Selector.from_spec(spec.get("selector")), spec["template"], "spec.template"
        )
        if old is not None:
            yield from self._validate_update(obj, old)
        if not spec["manualSelector"] and "selector" in spec:
            yield from _validate_generated_selector(obj, old, well_formed=not problems)
        last_index = spec.get("completions", 0) - 1 if is_indexed(spec) else -1
        if last_index >= 0 and names.dns_label(hostname := f"{name_of(obj)}-{last_index}"):
            why = f"will not able to create pod with invalid DNS label: {hostname}"
            yield FieldError.invalid("metadata.name", name_of(obj), why)

    def _validate_update(self, job: Obj, old: Obj) -> Errors:
        spec, completions = job["spec"], job["spec"].get("completions")
        if not is_indexed(spec):
            yield from checks.immutable(completions, old["spec"].get("completions"), "spec.completions")
        elif completions not in (None, old["spec"].get("completions"), spec["parallelism"]):
            yield FieldError.invalid(
                "spec.completions", completions, "can only be modified in tandem with spec.parallelism"
            )
        for key in _FIXED:
            yield from checks.immutable(spec.get(key), old["spec"].get(key), f"spec.{key}")
        if old["spec"].get("suspend") and "startTime" not in old["status"]:
            job, old = _without_placement(job), _without_placement(old)
        if self.differs(job, old, "spec", "template"):
            yield FieldError.immutable("spec.template", spec["template"])

    def validate_status(self, obj: Obj, old: Obj) -> Errors:
        return validate_job_status(obj["status"], old["status"], obj["spec"])

    def spec_warnings(self, obj: Obj) -> Iterable[str]:
        return (*scale_warnings(obj["spec"], "spec"), *super().spec_warnings(obj))

    def cells(self, obj: Obj, now: float) -> Cells:
        spec, status = obj["spec"], obj["status"]
        completions = f"{status.get('succeeded', 0)}/{spec.get('completions', 1)}"
        if "completions" not in spec and spec["parallelism"] > 1:
            completions += f" of {spec['parallelism']}"
        end = parse_time(status["completionTime"]) if "completionTime" in status else now
        duration = since(status["startTime"], end) if "startTime" in status else ""
        return [name_of(obj), _state(obj), completions, duration, age_of(obj, now), *wide_cells(spec)]


def _state(job: Obj) -> str:
    for state in ("Complete", "Failed", "Terminating", "Suspended", "FailureTarget", "SuccessCriteriaMet"):
        if is_terminating(job) if state == "Terminating" else has_condition(job, state):
            return state
    return "Running"


def _own_labels(job: Obj) -> dict[str, str]:
    name, uid = name_of(job), uid_of(job)
    return {"controller-uid": uid, "job-name": name, _UID_LABEL: uid, "batch.kubernetes.io/job-name": name}


def _validate_generated_selector(job: Obj, old: Obj | None, *, well_formed: bool) -> Errors:
    expected, labels = _own_labels(job), labels_of(job["spec"]["template"])
    if old and not all(key in labels_of(old["spec"]["template"]) for key in expected if "/" in key):
        expected = {key: value for key, value in expected.items() if "/" not in key}  # from before the prefixed labels
    for key, value in expected.items():
        if key not in labels:
            yield FieldError.required(f"spec.template.metadata.labels[{key}]", f"must be '{value}'")
        elif labels[key] != value:
            yield FieldError.invalid(f"spec.template.metadata.labels[{key}]", labels, f"must be '{value}'")
    if well_formed and not Selector.from_spec(job["spec"]["selector"]).matches(expected):
        yield FieldError.invalid("spec.selector", job["spec"]["selector"], "`selector` not auto-generated")


def _without_placement(job: Obj) -> Obj:
    """Without what may change until a suspended Job first starts."""
    template = job["spec"]["template"]
    spec = without(without_node_affinity(template["spec"]), "nodeSelector", "tolerations", "schedulingGates")
    return {"spec": {"template": {"metadata": without(template["metadata"], "labels", "annotations"), "spec": spec}}}
