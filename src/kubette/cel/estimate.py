"""The most that a checked expression can cost, given the largest sizes that its schema allows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from kubette.cel.functions import Overload, scan
from kubette.cel.syntax import Node
from kubette.cel.types import OPTIONAL, Type
from kubette.cel.values import TypeValue, size_of

UNBOUNDED = 2**64 - 1
LIST_COST, MAP_COST = 10, 30
_FIXED_SIZE = frozenset(("bool", "int", "uint", "double", "google.protobuf.Duration", "google.protobuf.Timestamp"))
_CHEAP_EQUALITY = ("net.IP", "net.CIDR", "kubernetes.Quantity", "kubernetes.Semver")
_LIST_SCANS = ("isSorted", "sum", "min", "max", "indexOf", "lastIndexOf")
# By loop: its cost before and after the items, and for each item beside its filter and body.
_LOOP_COSTS = {
    "all": (1, 3), "exists": (1, 4), "existsOne": (2, 2), "filter": (11, 13), "map": (11, 12),
    "transformList": (11, 12), "transformMap": (31, 3), "transformMapEntry": (31, 2),
}  # fmt: skip


@dataclass(frozen=True, slots=True)
class _Bound:
    """What is known of a value's size."""

    size: int = UNBOUNDED
    declared: Type | None = None  # its place in the schema
    derived: bool = True  # computed, rather than reached from a variable
    items: int | None = None  # the size of the items, in a container that the expression builds


def estimate(tree: Node, root: Type) -> int:
    """Every variable is taken to be of the `root` type, as `self` and `oldSelf` are."""
    return min(_Estimator(root).cost(tree, {})[0], UNBOUNDED)


class _Estimator:
    def __init__(self, root: Type) -> None:
        self._root = _Bound(root.max_size, root, derived=False)

    def cost(self, node: Node, scope: Mapping[str, _Bound]) -> tuple[int, _Bound]:
        if node.kind == "loop":
            cost, bound = self._loop(node, scope)
        else:
            parts = [self.cost(arg, scope) for arg in node.args]
            costs = [cost for cost, _ in parts]
            own, bound = self._own_cost(node, [bound for _, bound in parts], scope)
            cost = own + sum(costs) - (min(costs[1:]) if node.name == "_?_:_" else 0)
        plain = node.type.params[0] if node.type.name == OPTIONAL else node.type
        unknown = bound.size == UNBOUNDED and plain.name in _FIXED_SIZE
        return cost, replace(bound, size=1) if unknown else bound

    def _part(self, whole: _Bound, step: str | int, size: int | None = None) -> _Bound:
        """A field by its name, or a parameter of the type: -1 for items and values, 0 for keys."""
        declared = whole.declared
        if whole.derived:
            part = self._root  # upstream takes the parts of a computed value to be as large as the root
        elif declared and isinstance(step, int) and declared.params:
            part = _Bound(declared.params[step].max_size, declared.params[step], derived=False)
        elif declared and declared.fields and isinstance(step, str) and step in declared.fields:
            part = _Bound(declared.fields[step][1].max_size, declared.fields[step][1], derived=False)
        else:
            part = _Bound(derived=False)
        return part if size is None else replace(part, size=size)

    def _own_cost(self, node: Node, args: Sequence[_Bound], scope: Mapping[str, _Bound]) -> tuple[int, _Bound]:
        sizes = [arg.size for arg in args]
        match node.kind:
            case "literal":
                return (1, self._root) if type(node.value) is TypeValue else (0, _Bound(size_of(node.value)))
            case "name":
                return 1, scope.get(node.name, self._root)
            case "has":
                return 0, _Bound()
            case "select" if node.optional:
                return 1, _Bound()
            case "select":
                holder = node.args[0].type
                return int(holder.name == "map" or holder.fields is not None), self._part(args[0], node.name)
            case "list":
                return LIST_COST, _Bound(len(args), items=max(sizes, default=0))
            case "map":
                return MAP_COST, _Bound(len(args) // 2, items=max(sizes[1::2], default=0))
        if node.name == "_?_:_":
            return 0, _Bound(max(sizes[1:]), items=_largest(args[1].items, args[2].items))
        if node.name == "matches" and not node.is_method:
            return 1, _Bound()  # upstream weighs only the method
        if node.name == "_[_]" and node.type.name != OPTIONAL:
            return 1, self._part(args[0], -1, args[0].items)
        if not node.overloads:
            return 0, _Bound()
        results = [self._call(node, overload, args) for overload in node.overloads]
        size = max((size for _, size in results if size is not None), default=UNBOUNDED)
        item_size = _largest(args[0].items, args[-1].items) if node.name in ("_+_", "dyn") else None
        return max(cost for cost, _ in results), _Bound(min(size, UNBOUNDED), items=item_size)

    def _call(self, node: Node, overload: Overload, args: Sequence[_Bound]) -> tuple[int, int | None]:
        sizes = [arg.size for arg in args]
        if node.name == "join" or (node.name in _LIST_SCANS and node.args[0].type.name == "list"):
            item = UNBOUNDED if args[0].derived else self._part(args[0], -1).size
            if node.name == "join":
                size = sizes[0] * item + sum(sizes[1:]) * max(sizes[0] - 1, 0)
                return scan(size), size
            textual = node.args[0].type.params[0].name in ("string", "bytes")
            return sizes[0] * (1 + scan(item) if textual else 1), None
        if node.name == "_==_" and node.args[0].type.name in _CHEAP_EQUALITY:
            return 1, None
        cost = overload.cost(*sizes) if overload.cost else 1
        if node.name == "replace":
            text, old, new = sizes[0], sizes[1] if node.args[1].kind == "literal" else 0, sizes[2]
            return cost, (text + 1) * new + text if old == 0 else text if new <= old else -(-text // old) * new
        if node.name == "split" and node.args[-1].kind == "literal" and len(args) == 3:
            return cost, node.args[-1].value % 2**64
        return cost, overload.result_size(*sizes) if overload.result_size else None

    def _loop(self, node: Node, scope: Mapping[str, _Bound]) -> tuple[int, _Bound]:
        source, *steps = node.args
        cost, whole = self.cost(source, scope)
        if node.name == "bind":
            inner, bound = self.cost(steps[0], {**scope, node.value[0]: whole})
            return LIST_COST + cost + inner, bound
        if node.name.startswith("opt"):
            inner, _ = self.cost(steps[0], {**scope, node.value[0]: _Bound()})
            return 2 * cost + inner + (13 if node.name == "optMap" else 12), _Bound()
        key, item = self._part(whole, 0), self._part(whole, -1)
        variables = (_Bound(1), item)[-len(node.value) :] if source.type.name == "list" else (key, item)
        parts = [self.cost(step, {**scope, **dict(zip(node.value, variables, strict=False))}) for step in steps]
        once, each = _LOOP_COSTS[node.name]
        total = cost + once + whole.size * (each + sum(cost for cost, _ in parts))
        if node.type.name == "bool":
            return total, _Bound(1)
        return total, _Bound(whole.size, items=(variables[0] if node.name == "filter" else parts[-1][1]).size)


def _largest(left: int | None, right: int | None) -> int | None:
    return None if left is None or right is None else max(left, right)
