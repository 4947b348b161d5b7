"""Objects as a Table, which is what `kubectl get` prints, or as their metadata alone."""

from collections.abc import Sequence
from typing import Any

from kubette.api import errors
from kubette.api.errors import FieldError
from kubette.api.objects import Obj
from kubette.registry.strategy import Strategy


def partial_metadata(obj: Obj, version: str = "v1") -> Obj:
    return {"kind": "PartialObjectMetadata", "apiVersion": f"meta.k8s.io/{version}", "metadata": obj["metadata"]}


def table(
    rules: Strategy,
    objects: Sequence[Obj],
    metadata: Obj,
    *,
    include: str = "",
    version: str = "v1",
    headers: bool = True,
) -> Obj:
    """`include` is the includeObject option. A watch sends the headers only once."""
    if include not in (choices := ("", "Metadata", "None", "Object")):
        problem = FieldError.not_supported("includeObject", include, choices[1:])
        raise errors.bad_request(f"Unable to convert to Table as requested: {problem.field}: {problem.message}")
    now = rules.registry.scope.now()
    rows = []
    for obj in objects:
        shown = None if include == "None" else obj if include == "Object" else partial_metadata(obj, version)
        row: dict[str, Any] = {"cells": rules.cells(obj, now), "object": shown}
        if conditions := rules.row_conditions(obj):
            row["conditions"] = conditions
        rows.append(row)
    kind = rules.resource.kind
    columns = [{"description": f"The {column['name']} of the {kind}.", **column} for column in rules.columns]
    return {
        "kind": "Table",
        "apiVersion": f"meta.k8s.io/{version}",
        "metadata": metadata,
        "columnDefinitions": columns if headers else None,
        "rows": rows,
    }
