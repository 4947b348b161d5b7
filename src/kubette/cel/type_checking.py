"""Checks a policy's expressions against the schemas of the kinds that it matches, for its `status.typeChecking`.

At admission `object` and `params` have no static type. Here they get one, so that a misspelt field gives a warning.
"""

import contextlib
import re
from collections.abc import Iterator, Mapping

from kubette.api.objects import Obj
from kubette.api.schema import Schema
from kubette.cel import checker, types
from kubette.cel.admission import AUTHORIZER, INPUTS
from kubette.cel.program import InvalidExpression, Program, nodes_of
from kubette.cel.syntax import RESERVED, CompileError, parse
from kubette.cel.types import DYN, Type

MOST_ERRORS = 100
_ESCAPES = {"__": "__underscores__", ".": "__dot__", "-": "__dash__", "/": "__slash__"}
_SCALARS = {
    "string": types.STRING,
    "boolean": types.BOOL,
    "bytes": types.BYTES,
    "number": types.DOUBLE,
    "int-or-string": DYN,
    **dict.fromkeys(("int32", "int64"), types.INT),
    **dict.fromkeys(("time", "microtime"), types.TIMESTAMP),
}
_FORMATS = {"date": types.TIMESTAMP, "date-time": types.TIMESTAMP, "duration": types.DURATION}
_FAILED = "@failed"  # a variable that no expression can spell


def identifiers(key: str) -> list[str]:
    """The names by which an expression reaches a property."""
    if key in RESERVED:
        return [f"__{key}__", key]
    if not re.fullmatch(r"[A-Za-z_./-][A-Za-z0-9_./-]*", key):
        return []
    return [re.sub("__|[./-]", lambda found: _ESCAPES[found[0]], key)]


def type_of(schema: Schema, name: str, within: tuple[str, ...] = ()) -> Type | None:
    """None for what has no type in OpenAPI, and so cannot be seen. As upstream, that includes a quantity."""
    if schema.name in within:
        return types.object_of(name)
    within = (*within, schema.name) if schema.name else within
    if schema.type not in ("array", "object"):
        return _FORMATS.get(schema.source.get("format", "")) or _SCALARS.get(schema.type)
    if schema.type == "array" and schema.items:
        item = type_of(schema.items, f"{name}.@idx", within)
        return item and types.list_of(item)
    if schema.items and isinstance(schema.source.get("additionalProperties"), Mapping):
        item = type_of(schema.items, f"{name}.@elem", within)
        return item and types.map_of(types.STRING, item)
    found = ((key, type_of(field.schema, f"{name}.{key}", within)) for key, field in schema.fields.items())
    return Type(name, fields={each: (key, kind) for key, kind in found if kind for each in identifiers(key)})


def expression_warnings(spec: Obj, objects: Mapping[str, Type | None], params: Type | None) -> Iterator[Obj]:
    """`objects` has the type of each matched kind, by the text that names it in a warning."""
    scopes = {kind: _scope(spec, each or DYN, params) for kind, each in objects.items()}
    for index, validation in enumerate(spec.get("validations", ())):
        for key in filter(validation.get, ("expression", "messageExpression")):
            found = {kind: "\n".join(_errors(validation[key], scope)) for kind, scope in scopes.items()}
            if texts := [f"{kind}: {errors}\n" for kind, errors in found.items() if errors]:
                yield {"fieldRef": f"spec.validations[{index}].{key}", "warning": "\n".join(texts)}


def _scope(spec: Obj, obj: Type, params: Type | None) -> dict[str, Type]:
    scope = {**INPUTS, **AUTHORIZER, "object": obj, "oldObject": obj, _FAILED: DYN}
    scope |= {"params": params} if params else {}
    variables: dict[str, Type] = {}
    for variable in spec.get("variables", ()):
        kind, scope["variables"] = DYN, types.object_of("kubernetes.variables", **variables)
        with contextlib.suppress(InvalidExpression):
            kind = Program(variable["expression"], scope).type
        variables[variable["name"]] = kind if kind.fields is None else DYN
    return scope | {"variables": types.object_of("kubernetes.variables", **variables)}


def _errors(source: str, scope: Mapping[str, Type]) -> list[str]:
    """The checker stops at an error. So the node that failed is replaced by one of any type, and it runs again."""
    found: list[CompileError] = []
    with contextlib.suppress(CompileError, RecursionError):  # validation has refused what cannot be parsed
        tree = parse(source, bindings=False)
        while len(found) < MOST_ERRORS:
            try:
                checker.check(tree, scope)
                break
            except CompileError as error:
                found.append(error)
                failed = next((node for node in nodes_of(tree) if node.position == error.position), None)
                if failed is None or failed.name == _FAILED:
                    break
                failed.kind, failed.name, failed.args = "name", _FAILED, ()
    return [error.shown_in(source) for error in sorted(found, key=lambda error: error.position)]
