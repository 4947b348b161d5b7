"""Turns a checked tree into nested closures, which count their cost as they run.

Each node becomes a function of a `Frame`, which holds the variables and the cost so far. Costs are upstream's, so the
same expressions run out of budget. An error is raised as `EvalError`, which `&&`, `||`, `all` and `exists` may absorb.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from kubette.cel.estimate import LIST_COST, MAP_COST
from kubette.cel.functions import Overload, scan
from kubette.cel.syntax import Node
from kubette.cel.values import NONE, CostExceeded, EvalError, MapOfMaps, Optional, no_overload, size_of, type_name

COST_LIMIT = 1_000_000  # of one evaluation
_FREE_NESTING = 50_000  # values inside one literal
_FREE_RESULT_SIZE = 100_000  # building a longer string or list has a cost of its own
_ONLY_BOOLEANS = frozenset([bool])


class Frame:
    __slots__ = ("cost", "limit", "variables")

    def __init__(self, variables: dict[str, Any], limit: int = COST_LIMIT) -> None:
        self.variables, self.cost, self.limit = variables, 0, limit

    def spend(self, cost: int) -> None:
        self.cost += cost
        if self.cost > self.limit:
            raise CostExceeded


Run = Callable[[Frame], Any]


def build(node: Node) -> Run:
    args = [build(arg) for arg in node.args]
    match node.kind, node.name:
        case "literal", _:
            value = node.value
            return lambda frame: value
        case "name", name:
            return _variable(name)
        case "select", _:
            return _select(args[0], node.value, optional=node.optional)
        case "has", _:
            return _has(args[0], node.value)
        case "list" | "map", _:
            return _container(node, args)
        case "loop", _:
            return _loop(node, args)
        case _, "_&&_" | "_||_":
            decisive = node.name == "_||_"
            return lambda frame: _decide(args, frame, decisive)
        case _, "_?_:_":
            condition, chosen, other = args
            return lambda frame: chosen(frame) if _truth(condition(frame)) else other(frame)
        case _, "_==_" | "_!=_" if node.args[1].kind == "literal" and type(node.args[1].value) is str:
            return _compared_with_text(args[0], node.args[1].value, equal=node.name == "_==_")
        case _, "_==_" | "_!=_":
            return _equality(node, args[0], args[1])
        case _, "or" | "orValue":
            return _fallback(args[0], args[1], unwrap=node.name == "orValue")
    return _call(node, args)


def _truth(value: Any) -> bool:
    if type(value) is not bool:
        raise no_overload()
    return value


def _optional(value: Any) -> Optional:
    if type(value) is not Optional:
        raise no_overload()
    return value


def _variable(name: str) -> Run:
    def run(frame: Frame) -> Any:
        frame.cost += 1
        try:
            return frame.variables[name]
        except KeyError:
            raise EvalError(f"no such attribute(s): {name}") from None

    return run


def _maybe_field(holder: Any, key: str) -> Optional:
    if type(holder) is Optional:
        holder = holder.value
    is_there = isinstance(holder, dict) and (key in holder or type(holder) is MapOfMaps)
    return Optional(holder[key]) if is_there else NONE


def _select(operand: Run, key: str, *, optional: bool) -> Run:
    def run(frame: Frame) -> Any:
        holder = operand(frame)
        frame.cost += 1
        if optional or type(holder) is Optional:
            return _maybe_field(holder, key)
        if isinstance(holder, dict) and (key in holder or type(holder) is MapOfMaps):
            return holder[key]
        raise EvalError(f"no such key: {key}")

    return run


def _has(operand: Run, key: str) -> Run:
    def run(frame: Frame) -> bool:
        holder = operand(frame)
        return key in holder if type(holder) is dict else _maybe_field(holder, key).present

    return run


def _weight(values: list[Any]) -> int:
    """How many values are nested in these. `[x, x]` shares x, so it could double a value for nothing."""
    count = 0
    while values:
        count += len(values)
        inner = (each.value if type(each) is Optional else each for each in values)
        holders = (each.values() if isinstance(each, dict) else each for each in inner if isinstance(each, list | dict))
        values = [item for holder in holders for item in holder]
    return count


def _container(node: Node, args: Sequence[Run]) -> Run:
    width, cost = (1, LIST_COST) if node.kind == "list" else (2, MAP_COST)
    skippable = [arg.skippable for arg in node.args[width - 1 :: width]]
    nests = sum(arg.kind != "literal" and arg.type.name not in ("string", "int", "bool") for arg in node.args) > 1

    def run(frame: Frame) -> Any:
        frame.spend(cost)
        parts = [arg(frame) for arg in args]
        if nests:
            frame.spend(10 * max(_weight(parts) - _FREE_NESTING, 0))
        keys = parts[::2] if width == 2 else range(len(parts))
        if width == 2 and any(isinstance(key, list | dict | Optional) for key in keys):
            raise EvalError("unsupported key type")
        entries = {
            key: item.value if skip else item
            for key, item, skip in zip(keys, parts[width - 1 :: width], skippable, strict=True)
            if not skip or _optional(item).present
        }
        return entries if width == 2 else list(entries.values())

    if any(skippable) or any(arg.kind != "literal" for arg in node.args):
        return run
    constant = run(Frame({}))
    return lambda frame: constant


def _decide(operands: Iterable[Run], frame: Frame, decisive: bool) -> bool:
    """One decisive operand settles the result, whatever errors the others give."""
    failure = None
    for operand in operands:
        try:
            value: object = operand(frame)
            if value is decisive:
                return decisive
            if type(value) is not bool:
                raise no_overload()
        except EvalError as error:
            failure = failure or error
    if failure:
        raise failure
    return not decisive


def _compared_with_text(operand: Run, text: str, *, equal: bool) -> Run:
    """The commonest call of all, which needs no dispatch."""
    cost = scan(len(text))

    def run(frame: Frame) -> bool:
        frame.cost += cost
        return bool(operand(frame) == text) == equal

    return run


def _fallback(first: Run, second: Run, *, unwrap: bool) -> Run:
    def run(frame: Frame) -> Any:
        if (optional := _optional(first(frame))).present:
            return optional.value if unwrap else optional
        return second(frame)

    return run


def _equality(node: Node, left: Run, right: Run) -> Run:
    """Rules about uniqueness compare every item with every other, so scalars are spared the dispatch."""
    wanted, dispatch = node.name == "_==_", _dispatcher(node)

    def run(frame: Frame) -> Any:
        first, second = left(frame), right(frame)
        if (kind := type(first)) is not type(second):
            return dispatch(frame, first, second)
        if kind is int:
            frame.cost += 1
        elif kind is str:
            frame.spend(scan(min(len(first), len(second))))
        else:
            return dispatch(frame, first, second)
        return (first == second) is wanted

    return run


def _call(node: Node, args: Sequence[Run]) -> Run:
    dispatch = _dispatcher(node)
    if len(args) == 1:
        (only,) = args
        return lambda frame: dispatch(frame, only(frame))
    if len(args) == 2:
        left, right = args
        return lambda frame: dispatch(frame, left(frame), right(frame))
    return lambda frame: dispatch(frame, *[arg(frame) for arg in args])


def _dispatcher(node: Node) -> Callable[..., Any]:
    """Calls the overload that fits the values, and charges for it."""
    chosen: dict[tuple[type, ...], Overload] = {}
    builds = node.name in ("_+_", "join", "replace", "format")

    def choose(kinds: tuple[type, ...]) -> Overload:
        names = [type_name(kind) for kind in kinds]
        for overload in node.overloads:
            if all(param.is_variable or param.name == name for param, name in zip(overload.params, names, strict=True)):
                return chosen.setdefault(kinds, overload)
        raise no_overload()

    def dispatch(frame: Frame, *values: Any) -> Any:
        kinds = (type(values[0]), type(values[1])) if len(values) == 2 else tuple(map(type, values))
        overload = chosen.get(kinds) or choose(kinds)
        if overload.cost:
            frame.spend(overload.cost(*map(size_of, values)))
        else:
            frame.cost += 1
        try:
            result = overload.function(*values)
        except TypeError:  # only the outer types were matched, and a list's items were not as declared
            raise no_overload() from None
        if builds and (size := size_of(result)) > _FREE_RESULT_SIZE:
            frame.spend(scan(size))
        return result

    return dispatch


def _loop(node: Node, args: Sequence[Run]) -> Run:
    source, *filters, body = args
    name, variables = node.name, node.value
    first, last = variables[0], variables[-1]
    step_cost = 3 if node.type.name == "bool" else 12

    def steps(frame: Frame, whole: Any) -> Iterator[Run]:
        """Binds the variables to each item in turn, and yields the body for those that pass the filter."""
        if not isinstance(whole, list | dict):
            raise no_overload()
        bound, has_two = frame.variables, len(variables) == 2
        for item in whole if not has_two else enumerate(whole) if isinstance(whole, list) else whole.items():
            frame.cost += step_cost
            if frame.cost > frame.limit:
                raise CostExceeded
            if has_two:
                bound[first], bound[last] = item
            else:
                bound[first] = item
            if not filters or _truth(filters[0](frame)):
                yield body

    def gather(frame: Frame, whole: Any) -> Any:
        if name in ("all", "exists"):
            return _decide(steps(frame, whole), frame, name == "exists")
        if name == "existsOne":
            results = [step(frame) for step in steps(frame, whole)]
            if not _ONLY_BOOLEANS.issuperset(map(type, results)):
                raise no_overload()
            return results.count(True) == 1
        if name == "bind":
            frame.variables[first] = whole
            return body(frame)
        if name.startswith("opt"):
            if not _optional(whole).present:
                return NONE
            frame.variables[first] = whole.value
            return Optional(body(frame)) if name == "optMap" else _optional(body(frame))
        return _collected(name, [(frame.variables[first], step(frame)) for step in steps(frame, whole)])

    def run(frame: Frame) -> Any:
        whole, outer = source(frame), frame.variables
        frame.variables = dict(outer)
        try:
            return gather(frame, whole)
        finally:
            frame.variables = outer

    return run


def _collected(loop: str, results: list[tuple[Any, Any]]) -> Any:
    """From each item's first variable, and what the body made of it."""
    match loop:
        case "filter":
            return [item for item, result in results if _truth(result)]
        case "transformMap":
            return dict(results)
        case "transformMapEntry":
            merged: dict[Any, Any] = {}
            for _, entries in results:
                if not isinstance(entries, dict):
                    raise no_overload()
                if repeated := [key for key in entries if key in merged]:
                    raise EvalError(f"insert failed: key {repeated[0]} already exists")
                merged |= entries
            return merged
    return [result for _, result in results]
