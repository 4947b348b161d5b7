"""The columns that `kubectl get` shows for a custom resource, and the values of its selectable fields."""

from collections.abc import Callable, Sequence
from typing import Any

from kubette.api.objects import Obj
from kubette.api.times import age, parse_time
from kubette.crds import jsonpath
from kubette.crds.structural import canonical

_NAME = {"name": "Name", "type": "string", "format": "name", "priority": 0}
_AGE = {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}


class Columns:
    def __init__(self, declared: Sequence[Obj]) -> None:
        self.headers: list[Obj] = [_NAME]
        self._cells: list[tuple[str, Sequence[jsonpath.Step]]] = []
        for column in declared or [_AGE]:
            try:
                self._cells.append((column["type"], jsonpath.parse(column["jsonPath"])))
            except (ValueError, RecursionError):
                break  # as upstream, which accepts such a CRD and shows the columns before this one
            described = f"Custom resource definition column (in JSONPath format): {column['jsonPath']}"
            header = {"format": "", "description": described, "priority": 0, **column}
            del header["jsonPath"]
            self.headers.append(header)

    def cells(self, obj: Obj, now: float) -> list[Any]:
        found = ((kind, jsonpath.find(steps, obj)) for kind, steps in self._cells)
        return [obj["metadata"]["name"], *(_cell(kind, values[0], now) if values else None for kind, values in found)]


def _cell(kind: str, value: Any, now: float) -> Any:
    if kind == "string":
        return "<no value>" if value is None else text_of(value)
    if kind == "date" and type(value) is str:
        try:
            return age(now - parse_time(value)) if value else "<unknown>"
        except ValueError:
            return "<invalid>"
    if type(value) in (int, float):
        return int(value) if kind == "integer" else value if kind == "number" else None
    return value if kind == "boolean" and type(value) is bool else None


def text_of(value: Any) -> str:
    return value if type(value) is str else canonical(value).decode()


def value_at(obj: Any, path: Sequence[str]) -> Any:
    """None if any step is absent or not an object."""
    for step in path:
        obj = obj.get(step) if type(obj) is dict else None
    return obj


def steps_of(simple_path: str) -> tuple[str, ...]:
    return tuple(simple_path.removeprefix(".").split("."))


def text_reader(simple_path: str) -> Callable[[Obj], str]:
    steps = steps_of(simple_path)
    return lambda obj: "" if (value := value_at(obj, steps)) is None else text_of(value)
