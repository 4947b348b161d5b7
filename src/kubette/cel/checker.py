"""Gives each node its type and each call its possible overloads, or refuses the expression."""

from collections.abc import Mapping, Sequence

from kubette.cel import regex, types
from kubette.cel.functions import OVERLOADS
from kubette.cel.libraries.strings import VERB_TYPES, format_verbs
from kubette.cel.syntax import CompileError, Node
from kubette.cel.types import BOOL, DYN, INT, OPTIONAL, UNDECIDED, Type, common, list_of, map_of, optional_of
from kubette.cel.values import EvalError, TypeValue, type_name

Scope = Mapping[str, Type]
_TYPE_NAMES = {
    *("bool", "int", "uint", "double", "string", "bytes", "list", "map", "type", "null_type", OPTIONAL),
    *(types.DURATION.name, types.TIMESTAMP.name, "net.IP", "net.CIDR"),
}


def check(node: Node, scope: Scope, *, mixed: bool = False) -> Type:
    """Raises `CompileError`. With `mixed`, the items of a literal may differ in type."""
    _resolve_names(node, scope)
    match node.kind:
        case "literal":
            node.type = Type(type_name(type(node.value)))
        case "name":
            if node.name not in scope:
                raise _undeclared(node)
            node.type = scope[node.name]
        case "select" | "has":
            node.type = _selected(node, check(node.args[0], scope))
        case "list":
            node.type = list_of(_shared_type(node.args, scope, mixed=mixed))
        case "map":
            node.type = map_of(*(_shared_type(node.args[start::2], scope, mixed=mixed) for start in (0, 1)))
        case "loop":
            node.type = _loop(node, scope)
        case "call":
            node.type = _call(node, [check(arg, scope, mixed=mixed or node.name == "format") for arg in node.args])
    return node.type


def _dotted(node: Node, scope: Scope) -> str | None:
    """The name that a chain of selections spells, unless it starts at a variable."""
    if node.kind == "select" and not node.optional and (head := _dotted(node.args[0], scope)):
        return f"{head}.{node.name}"
    return node.name if node.kind == "name" and node.name not in scope else None


def _resolve_names(node: Node, scope: Scope) -> None:
    """Some functions, types and variables have a dot in their name."""
    head = node.args[0] if node.args and node.args[0].kind == "name" else None
    if head and node.is_method and f"{head.name}.{node.name}" in OVERLOADS:
        node.name, node.args, node.is_method = f"{head.name}.{node.name}", node.args[1:], False
    elif head and node.kind == "select" and f"{head.name}.{node.name}" in scope:
        node.kind, node.name, node.args = "name", f"{head.name}.{node.name}", ()
    elif (name := _dotted(node, scope)) and name in _TYPE_NAMES:
        node.kind, node.value, node.args = "literal", TypeValue(name), ()


def _undeclared(node: Node) -> CompileError:
    return CompileError(node.position, f"undeclared reference to '{node.name}' (in container '')")


def _expect(node: Node, wanted: Type) -> Type:
    if (found := common(wanted, node.type)) is None:
        raise CompileError(node.position, f"expected type '{wanted}' but found '{node.type}'")
    return node.type if found == DYN else found


def _inside_optional(node: Node) -> Type:
    found = _expect(node, optional_of(UNDECIDED))
    return found.params[0] if found.params else DYN


def _selected(node: Node, operand: Type) -> Type:
    chained = operand.name == OPTIONAL
    holder = operand.params[0] if chained else operand
    if holder.fields is not None:
        if node.name not in holder.fields:
            raise CompileError(node.position, f"undefined field '{node.name}'")
        node.value, result = holder.fields[node.name]
    elif holder.name == "map" or holder.is_open:
        result = holder.params[1] if holder.params else DYN
    else:
        raise CompileError(node.position, f"type '{holder}' does not support field selection")
    return BOOL if node.kind == "has" else optional_of(result) if chained or node.optional else result


def _shared_type(items: Sequence[Node], scope: Scope, *, mixed: bool) -> Type:
    shared = UNDECIDED
    for item in items:
        check(item, scope, mixed=mixed)
        own = _inside_optional(item) if item.skippable else item.type
        if not mixed and not _alike(shared, own):
            raise CompileError(item.position, f"expected type '{shared}' but found '{own}'")
        shared = common(shared, own) or DYN
    return shared


def _alike(left: Type, right: Type) -> bool:
    return UNDECIDED in (left, right) or (left.name == right.name and all(map(_alike, left.params, right.params)))


def _loop(node: Node, scope: Scope) -> Type:
    source, *filters, body = node.args
    inner = {**scope, **dict(zip(node.value, _variable_types(node, check(source, scope)), strict=True))}
    for part in (*filters, body):
        check(part, inner)
    for condition in filters:
        _expect(condition, BOOL)
    key = inner[node.value[0]]
    match node.name:
        case "map" | "transformList":
            return list_of(body.type)
        case "transformMap":
            return map_of(key, body.type)
        case "transformMapEntry":
            return _expect(body, map_of(UNDECIDED, UNDECIDED))
        case "bind":
            return body.type
        case "optMap":
            return optional_of(body.type)
        case "optFlatMap":
            return optional_of(_inside_optional(body))
    _expect(body, BOOL)
    return list_of(key) if node.name == "filter" else BOOL


def _variable_types(node: Node, source: Type) -> Sequence[Type]:
    count = len(node.value)
    if node.name == "bind":
        return [source]
    if node.name.startswith("opt"):
        return [_inside_optional(node.args[0])]
    if source.name == "list":
        return (INT, source.params[0])[-count:]
    if source.name == "map" or source.is_open:
        return (source.params or (DYN, DYN))[:count]
    why = f"expression of type '{source}' cannot be range of a comprehension (must be list, map, or dynamic)"
    raise CompileError(node.args[0].position, why)


def _call(node: Node, args: Sequence[Type]) -> Type:
    if node.name in ("_&&_", "_||_"):
        for arg in node.args:
            _expect(arg, BOOL)
        return BOOL
    if node.name == "_?_:_":
        result = common(BOOL, args[0]) and common(args[1], args[2])
    elif node.name in OVERLOADS:
        result = _choose_overloads(node, args)
    else:
        raise _undeclared(node)
    if result is None:
        shown = [str(arg) for arg in args]
        applied = f"{shown[0]}.({', '.join(shown[1:])})" if node.is_method else f"({', '.join(shown)})"
        raise CompileError(node.position, f"found no matching overload for '{node.name}' applied to '{applied}'")
    _check_literals(node)
    return result


def _choose_overloads(node: Node, args: Sequence[Type]) -> Type | None:
    results = {}
    for overload in OVERLOADS[node.name]:
        bound: dict[str, Type] = {}
        fitting = overload.is_method == node.is_method and len(overload.params) == len(args)
        if fitting and all(types.accepts(*pair, bound) for pair in zip(overload.params, args, strict=True)):
            results[overload] = types.substituted(overload.result, bound)
    node.overloads = list(results)
    return None if not results else DYN if len(set(results.values())) > 1 else results[node.overloads[0]]


def _check_literals(node: Node) -> None:
    """A constant that could never work is refused now, not when an object arrives."""
    texts = [arg.value if arg.kind == "literal" and type(arg.value) is str else None for arg in node.args]
    try:
        if node.name in ("matches", "find", "findAll") and texts[1] is not None:
            regex.compiled(texts[1])
        elif node.name in ("duration", "timestamp", "int", "uint", "double", "bool") and texts[0] is not None:
            node.overloads[0].function(texts[0])
    except (ValueError, EvalError):
        raise CompileError(node.args[-1].position, f"invalid {node.name} argument") from None
    if node.name == "format" and texts[0] is not None and node.args[1].kind == "list":
        verbs, given = format_verbs(texts[0]), node.args[1].args
        if len(verbs) != len(given):
            raise CompileError(node.position, f"the format string needs {len(verbs)} arguments, not {len(given)}")
        for verb, arg in zip(verbs, given, strict=True):
            if verb != "s" and (verb not in VERB_TYPES or not (arg.type.is_open or arg.type.name in VERB_TYPES[verb])):
                raise CompileError(arg.position, f"error during formatting: %{verb} cannot be used on {arg.type}")
