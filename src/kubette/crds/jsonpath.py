"""The JSONPath of printer columns, in kubectl's dialect."""

import operator
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

Step = Callable[[Any], Iterable[Any]]
_QUOTED = r"""'[^']*'|"[^"]*\""""
_STEP = re.compile(
    rf"""(?P<descend>\.(?=\.))|\.(?P<field>(?:\\.|[^.\[\]\\\s,$@{{}}])*)
    |\[\?\((?P<filter>(?:{_QUOTED}|[^)'"])*+)\)\]|\[(?P<index>[^\]]*)\]|[\s$@]""",
    re.VERBOSE,
)
_COMPARISON = re.compile(r"([^!<>=]+)([!<>=]+)(.+)", re.DOTALL)
_SLICE = re.compile(r"(-?\d{1,18})?(?:(:)(-?\d{1,18})?(?::([1-9]\d{0,17})?)?)?", re.ASCII)
_OPERATORS = {
    "==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
}  # fmt: skip
MAX_MATCHES = 100_000  # of any one step, since repeated descents and unions multiply


def parse(path: str) -> Sequence[Step]:
    """Raises ValueError."""
    steps: list[Step] = []
    position = 0
    while position < len(path):
        if not (token := _STEP.match(path, position)):
            raise ValueError(f"unrecognized character in {path!r} at {position}")
        position = token.end()
        if token["descend"]:
            steps.append(_descendants)
        elif token["field"]:
            steps.append(_children if token["field"] == "*" else _field(token["field"].replace("\\", "")))
        elif token["filter"] is not None:
            steps.append(_filter(token["filter"]))
        elif token["index"] is not None:
            steps.append(_union([_index(part.strip()) for part in token["index"].split(",")]))
    return steps


def find(steps: Sequence[Step], value: Any) -> list[Any]:
    found = [value]
    for step in steps:
        matches: list[Any] = []
        for each in found:
            matches += step(each)
            if len(matches) > MAX_MATCHES:
                break
        found = matches
    return found


def _field(name: str) -> Step:
    return lambda value: (value[name],) if type(value) is dict and name in value else ()


def _children(value: Any) -> Iterable[Any]:
    return value.values() if type(value) is dict else value if type(value) is list else ()


def _descendants(value: Any) -> Iterator[Any]:
    yield value
    for child in _children(value):
        yield from _descendants(child)


def _union(steps: Sequence[Step]) -> Step:
    return lambda value: [found for step in steps for found in step(value)]


def _index(text: str) -> Step:
    if re.fullmatch(r"'[^']*'", text):
        steps = parse(f".{text[1:-1]}")
        return lambda value: find(steps, value)
    if not (bounds := _SLICE.fullmatch(":" if text == "*" else text)):
        raise ValueError(f"invalid array index {text}")
    start, end, stride = (int(part) if part else None for part in bounds.group(1, 3, 4))
    if not bounds[2]:
        end = (start or 0) + 1 or None
    return lambda value: value[start:end:stride] if type(value) is list else ()


def _operand(text: str) -> Callable[[Any], list[Any]]:
    text = text.strip()
    constant: object
    if re.fullmatch(_QUOTED, text):
        constant = text[1:-1]
    elif text in ("true", "false"):
        constant = text == "true"
    elif re.fullmatch(r"[-+]?[0-9.]+", text):
        constant = float(text) if "." in text else int(text)
    else:
        steps = parse(text)
        return lambda item: find(steps, item)
    return lambda item: [constant]


def _filter(text: str) -> Step:
    if not (parts := _COMPARISON.fullmatch(text)):
        exists = _operand(text)
        return lambda value: [item for item in value if exists(item)] if type(value) is list else ()
    if parts[2] not in _OPERATORS:
        raise ValueError(f"unrecognized filter operator {parts[2]}")
    left, compare, right = _operand(parts[1]), _OPERATORS[parts[2]], _operand(parts[3])

    def holds(item: Any) -> bool:
        pair = [*left(item)[:1], *right(item)[:1]]
        comparable = len(pair) == 2 and type(pair[0]) is type(pair[1]) and type(pair[0]) in (str, int, float, bool)
        return comparable and bool(compare(*pair))

    return lambda value: filter(holds, value) if type(value) is list else ()
