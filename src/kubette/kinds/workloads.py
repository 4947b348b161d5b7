"""What the kinds that hold a pod template have in common."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from kubette.api.errors import FieldError, quote
from kubette.api.objects import Obj, annotations_of, dig, labels_of, name_of, with_metadata, with_value
from kubette.api.resource import Resource
from kubette.api.selectors import Selector
from kubette.kinds.core.pod import printing, warnings
from kubette.kinds.core.pod.preparing import without_disabled_features
from kubette.kinds.core.pod.spec import REFUSED_IF_EMPTY, validate_template
from kubette.kinds.core.pod.walking import same
from kubette.registry import checks, metadata
from kubette.registry.checks import Errors
from kubette.registry.scalars import Mismatch
from kubette.registry.strategy import Context, Draft, Path, ScalePaths, Strategy


def selector_text(obj: Obj) -> str:
    return str(Selector.from_spec(obj["spec"].get("selector")))


SCALE = ScalePaths(("spec", "replicas"), ("status", "replicas"), selector_text)


class WorkloadStrategy(Strategy):
    tracks_generation = True
    template_path: Path = ("spec", "template")
    name_used_in = ""  # for the warning about a name that is no DNS label: where the name is used
    counters: Sequence[str] = ()  # of the status; none may be negative
    ceilings: Sequence[tuple[str, str]] = ()  # pairs of counters, of which the first may not exceed the second

    def __init__(self, resource: Resource[Any]) -> None:
        super().__init__(resource)
        self.sees_empties = [(*self.template_path, "spec", *path) for path in REFUSED_IF_EMPTY]

    def prepare(self, obj: Draft) -> None:
        path = (*self.template_path, "spec")
        if (spec := dig(obj, *path)) and (kept := without_disabled_features(spec)) is not spec:
            obj.update(with_value(obj, path, kept))

    def prepare_status(self, context: Context, obj: Draft, old: Obj) -> None:
        obj["spec"] = old["spec"]
        if "terminatingReplicas" in obj["status"]:
            obj["status"] = with_value(obj["status"], ("terminatingReplicas",), None)

    def differs(self, obj: Obj, old: Obj, *path: str) -> bool:
        schema = self.schema
        for step in path:
            schema = schema.fields[step].schema
        return not same(schema, dig(obj, *path), dig(old, *path))

    def changes_generation(self, obj: Obj, old: Obj) -> bool:
        return self.differs(obj, old, self.template_path[0])

    def validate_status(self, obj: Obj, old: Obj) -> Errors:
        status = obj["status"]
        yield from checks.non_negative_fields(status, "status", "observedGeneration", "collisionCount", *self.counters)
        for counter, ceiling in self.ceilings:
            if status.get(counter, 0) > status.get(ceiling, 0):
                name = (
                    ceiling
                    if ceiling == "readyReplicas" and self.resource.kind != "StatefulSet"
                    else f"status.{ceiling}"
                )
                yield FieldError.invalid(f"status.{counter}", status.get(counter, 0), f"cannot be greater than {name}")
        if (before := old["status"].get("collisionCount")) is not None and status.get("collisionCount", -1) < before:
            yield FieldError.invalid("status.collisionCount", status.get("collisionCount", 0), "cannot be decremented")

    def warnings(self, obj: Obj, old: Obj | None) -> Iterable[str]:
        if old is None and self.name_used_in:
            yield from warnings.name_warnings(name_of(obj), self.name_used_in)
        if old is None or obj["metadata"].get("generation") != old["metadata"].get("generation"):
            yield from self.spec_warnings(obj)

    def spec_warnings(self, obj: Obj) -> Iterable[str]:
        return warnings.pod_warnings(dig(obj, *self.template_path), ".".join(self.template_path))


def wide_cells(spec: Obj) -> list[Any]:
    """Containers, Images and Selector."""
    return [*printing.template_cells(spec["template"]), str(Selector.from_spec(spec.get("selector"))) or printing.NONE]


def validate_selection(spec: Obj, kind: str, old: Obj | None) -> Errors:
    """The selector of an apps kind, and the template that it must select. `old` is the object's earlier spec."""
    selector = spec["selector"]
    problems = list(metadata.validate_selector(selector, "spec.selector"))
    yield from problems
    if selector is None:
        yield from () if kind == "DaemonSet" else [FieldError.required("spec.selector")]
    elif not selector:
        noun = "deployment" if kind == "ReplicaSet" else kind.lower()
        yield FieldError.invalid("spec.selector", selector, f"empty selector is invalid for {noun}")
    if old is not None:
        yield from checks.immutable(selector, old["selector"], "spec.selector")
    if not problems:
        yield from validate_selected(Selector.from_spec(selector), spec["template"], "spec.template")
    elif kind != "DaemonSet":
        yield FieldError.invalid("spec.selector", selector, "" if kind == "StatefulSet" else "invalid label selector")
    if not problems or kind == "DaemonSet":
        yield from validate_template(spec["template"], "spec.template")
    if not problems or kind in ("DaemonSet", "StatefulSet"):
        yield from validate_runs_for_ever(spec["template"], "ReplicaSet" if kind == "Deployment" else kind)


def validate_selected(selector: Selector, template: Obj, path: str) -> Errors:
    if not selector.matches(labels := labels_of(template)):
        yield FieldError.invalid(
            f"{path}.metadata.labels", labels or None, "`selector` does not match template `labels`"
        )


def validate_runs_for_ever(template: Obj, kind: str) -> Errors:
    yield from checks.one_of(template["spec"]["restartPolicy"], ("Always",), "spec.template.spec.restartPolicy")
    if "activeDeadlineSeconds" in template["spec"]:
        why = f"activeDeadlineSeconds in {kind} is not Supported"
        yield FieldError.forbidden("spec.template.spec.activeDeadlineSeconds", why)


def counts(holder: Mapping[str, Any], *keys: str) -> list[int]:
    return [holder.get(key, 0) for key in keys]


def roll_by_default(strategy: dict[str, Any], **pace: int | str) -> None:
    if strategy.setdefault("type", "RollingUpdate") == "RollingUpdate":
        strategy["rollingUpdate"] = pace | strategy.get("rollingUpdate", {})


def number_in_annotation(obj: Obj, key: str) -> int:
    """0 if it is absent. Raises `Mismatch`."""
    if not re.fullmatch("[+-]?[0-9]{1,18}", text := annotations_of(obj).get(key, "0")):
        raise Mismatch(f"strconv.ParseInt: parsing {quote(text)}: invalid syntax")
    return int(text)


def normalize_number(obj: dict[str, Any], key: str) -> None:
    given, text = annotations_of(obj), str(number_in_annotation(obj, key))
    if given.get(key) != text:
        obj.update(with_metadata(obj, annotations={**given, key: text}))


def label_like_template(obj: dict[str, Any]) -> Obj | None:
    """Returns the template's labels."""
    labels: Obj | None = dig(obj, "spec", "template", "metadata", "labels")
    if labels and "labels" not in obj["metadata"]:
        obj["metadata"] = with_metadata(obj, labels=labels)["metadata"]
    return labels
