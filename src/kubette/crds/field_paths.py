"""The simple paths, such as `.spec.ports['http']`, of a rule's fieldPath and of selectable fields."""

import re

from kubette.crds.structural import Structural

_STEP = re.compile(r"\.([^.\[\]]+)|\['((?:\\.|[^'\\])*+)'\]")


def resolve(schema: Structural, text: str, *, brackets: bool = True) -> tuple[str, Structural]:
    """The path as an error shows it, and the schema that it leads to. Raises ValueError."""
    path, position = "", 0
    while position < len(text):
        if not (step := _STEP.match(text, position)):
            raise ValueError(f"expected [ or . but got: {text[position:]}")
        if step[1] is None and not brackets:
            raise ValueError("array notation is not allowed")
        name, position = step[1] or re.sub(r"\\(.)", r"\1", step[2]), step.end()
        if (child := schema.child(name)) is None:
            raise ValueError("does not refer to a valid field")
        path, schema = path + (f".{name}" if name in schema.properties else f"[{name}]"), child
    return path, schema
