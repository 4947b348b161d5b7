"""HorizontalPodAutoscaler: stored as v2, and also served as v1."""

from collections.abc import Sequence

from kubette.api import errors
from kubette.api.objects import EMPTY, Obj, dig, name_of, with_value
from kubette.api.schema import Schema, named_schema
from kubette.kinds.autoscaling.conversion import DEFAULTS, converted, to_v1, to_v2, without_v1_annotations
from kubette.kinds.autoscaling.validation import SOURCES, validate_spec
from kubette.kinds.printing import age_of
from kubette.registry import checks
from kubette.registry.checks import Errors
from kubette.registry.scalars import Mismatch
from kubette.registry.strategy import Cells, Context, Draft, Strategy


class HorizontalPodAutoscalerStrategy(Strategy):
    defaults = DEFAULTS

    def schema_in(self, api_version: str) -> Schema | None:
        served = api_version in ("autoscaling/v1", "autoscaling/v2")
        return named_schema(f"io.k8s.api.{api_version.replace('/', '.')}.{self.resource.kind}") if served else None

    async def convert(self, obj: Obj, api_version: str) -> Obj:
        try:
            return converted(obj, api_version)
        except Mismatch as mismatch:  # an applied quantity is not parsed before this
            raise errors.unclassified(mismatch.as_upstream()) from None

    def show_empties(self, context: Context, obj: Draft) -> bool:
        """An empty list of policies gets no default, and so is refused."""
        for direction in () if context.request.subresource else obj["spec"].get("behavior", ()):
            if dig(context.document, *(path := ("spec", "behavior", direction, "policies"))) == []:
                obj.update(with_value(obj, path, []))
        return False

    def prepare(self, obj: Draft) -> None:
        obj.update(_without_gated(without_v1_annotations(obj)))

    def prepare_status(self, context: Context, obj: Draft, old: Obj) -> None:
        obj.update(without_v1_annotations(obj), spec=old["spec"])

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        return validate_spec(obj["spec"], old["spec"] if old else None)

    def validate_status(self, obj: Obj, old: Obj) -> Errors:
        return checks.non_negative_fields(obj["status"], "status", "currentReplicas", "desiredReplicas")

    def cells(self, obj: Obj, now: float) -> Cells:
        spec, status = obj["spec"], obj["status"]
        metrics, readings = spec.get("metrics", ()), status.get("currentMetrics") or ()
        shown = [_progress(each, readings[i] if i < len(readings) else EMPTY) for i, each in enumerate(metrics[:2])]
        return [
            name_of(obj),
            f"{spec['scaleTargetRef']['kind']}/{spec['scaleTargetRef']['name']}",
            ", ".join(shown) + (f" + {len(metrics) - 2} more..." if len(metrics) > 2 else "") or "<none>",
            str(spec["minReplicas"]),
            spec["maxReplicas"],
            status.get("currentReplicas", 0),
            age_of(obj, now),
        ]


class HorizontalPodAutoscalerV1Strategy(HorizontalPodAutoscalerStrategy):
    """Annotations hold parts of both spec and status, so each step works on the v2 form."""

    converts = True

    def decode(self, document: Obj, old: Obj | None) -> tuple[Draft, list[str]]:
        obj, unknown = super().decode(document, old)
        return dict(to_v1(to_v2({"metadata": EMPTY, **obj}, default_behavior=False))), unknown

    async def to_storage(self, obj: Obj) -> Obj:
        return to_v2(obj)

    async def from_storage(self, objects: Sequence[Obj]) -> Sequence[Obj]:
        return [to_v1(obj) for obj in objects]

    def prepare_create(self, context: Context, obj: Draft) -> None:
        obj.update(to_v1({**_without_gated(to_v2(obj)), "status": {"desiredReplicas": 0}}))

    def prepare_update(self, context: Context, obj: Draft, old: Obj) -> None:
        obj.update(to_v1({**_without_gated(to_v2(obj)), "status": to_v2(old)["status"]}))

    def prepare_status(self, context: Context, obj: Draft, old: Obj) -> None:
        obj.update(to_v1({**to_v2(obj), "spec": to_v2(old)["spec"]}))

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        return super().validate(to_v2(obj), old and to_v2(old))

    def cells(self, obj: Obj, now: float) -> Cells:
        return super().cells(to_v2(obj), now)


def _without_gated(obj: Obj) -> Obj:
    """HPAConfigurableTolerance is off."""
    for direction in obj["spec"].get("behavior", ()):
        obj = with_value(obj, ("spec", "behavior", direction, "tolerance"), None)
    return obj


def _progress(metric: Obj, reading: Obj) -> str:
    key = SOURCES[metric["type"]]
    source, current = metric[key], dig(reading, key, "current") or EMPTY
    target, label = source["target"], f"{source['name']}: " if "name" in source else ""
    if "averageValue" in target:
        suffix = " (avg)" if key in ("object", "external") else ""
        return f"{label}{current.get('averageValue', '<unknown>')}/{target['averageValue']}{suffix}"
    if not label:
        return f"{current.get('value', '<unknown>')}/{target['value']}"
    percent = f"{current['averageUtilization']}%" if "averageUtilization" in current else "<unknown>"
    return f"{label}{percent}/{target['averageUtilization']}%"
