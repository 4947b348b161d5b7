"""Objects as a Table, which is what `kubectl get` prints, or as their metadata alone."""

from collections.abc import Sequence
from typing import Any

from kubette.api import errors
from kubette.api.errors import FieldError
from kubette.api.objects import Obj, dig, name_of
from kubette.api.requests import Request
from kubette.registry.strategy import Strategy, since

_SCALE_COLUMNS: Sequence[Obj] = [
    {"name": name, "type": kind, "format": "", "priority": 0}
    for name, kind in (("Name", "string"), ("Desired", "integer"), ("Available", "integer"), ("Age", "string"))
]


def _scale_cells(scale: Obj, now: float) -> Sequence[Any]:
    replicas = (dig(scale, part, "replicas") or 0 for part in ("spec", "status"))
    return [name_of(scale), *replicas, since(scale["metadata"].get("creationTimestamp"), now)]


def partial_metadata(obj: Obj, version: str = "v1") -> Obj:
    return {"kind": "PartialObjectMetadata", "apiVersion": f"meta.k8s.io/{version}", "metadata": obj["metadata"]}


def table(
    strategy: Strategy,
    request: Request,
    objects: Sequence[Obj],
    metadata: Obj,
    now: float,
    *,
    version: str = "v1",
    headers: bool = True,
) -> Obj:
    """A watch sends the headers only once."""
    include, is_scale = request.options.get("includeObject", ""), request.subresource == "scale"
    if include not in (choices := ("", "Metadata", "None", "Object")):
        problem = FieldError.not_supported("includeObject", include, choices[1:])
        raise errors.bad_request(f"Unable to convert to Table as requested: {problem.field}: {problem.message}")
    rows = []
    for obj in objects:
        shown = None if include == "None" else obj if include == "Object" else partial_metadata(obj, version)
        row: dict[str, Any] = {"cells": (_scale_cells if is_scale else strategy.cells)(obj, now), "object": shown}
        if conditions := strategy.row_conditions(obj):
            row["conditions"] = conditions
        rows.append(row)
    kind, defined = ("Scale", _SCALE_COLUMNS) if is_scale else (strategy.resource.kind, strategy.columns)
    columns = [{"description": f"The {column['name']} of the {kind}.", **column} for column in defined]
    return {
        "kind": "Table",
        "apiVersion": f"meta.k8s.io/{version}",
        "metadata": metadata,
        "columnDefinitions": columns if headers else None,
        "rows": rows,
    }
