"""A device selector's CEL expression is type-checked and costed here. Nothing in kubette evaluates one."""

import functools
import re
from dataclasses import replace

from kubette.api.errors import FieldError
from kubette.api.objects import Obj
from kubette.cel import types
from kubette.cel.estimate import estimate
from kubette.cel.program import InvalidExpression, Program
from kubette.cel.types import Type
from kubette.registry.checks import Errors

_MAX_BYTES, _MAX_COST, _MAX_ENTRIES = 10 << 10, 1_000_000, 32
_DOMAIN, _NAME = replace(types.STRING, max_size=63), replace(types.STRING, max_size=32)
_ATTRIBUTE = replace(types.DYN, max_size=64)


def validate_selector(selector: Obj, path: str) -> Errors:
    if "cel" not in selector:
        yield FieldError.required(f"{path}.cel")
    elif len((expression := selector["cel"]["expression"]).encode()) > _MAX_BYTES:
        yield FieldError.too_long(f"{path}.cel.expression", _MAX_BYTES)
    elif problem := _problem(expression):
        yield problem._replace(field=f"{path}.cel.expression")


@functools.lru_cache(maxsize=256)
def _problem(expression: str) -> FieldError | None:
    try:
        program = Program(expression, {"device": _device_type(None)}, bindings=True)
    except InvalidExpression as error:
        return FieldError.invalid("", expression, str(error))
    if program.type != types.BOOL and not program.type.is_open:
        return FieldError.invalid("", expression, f"must evaluate to bool or the unknown type, not {program.type}")
    if estimate(program.tree, _device_type(re.findall(r"\w+", expression))) > _MAX_COST:
        return FieldError.forbidden("", "too complex, exceeds cost limit")
    return None


def _device_type(keys: list[str] | None) -> Type:
    """The estimator knows the size of `map.key` only if the key is a field, so `keys` are declared as such."""

    def map_of(key: Type, value: Type) -> Type:
        fields = None if keys is None else {name: (name, value) for name in keys}
        return replace(types.map_of(key, value), fields=fields, max_size=_MAX_ENTRIES)

    return types.object_of(
        "kubernetes.DRADevice",
        driver=_DOMAIN,
        attributes=map_of(_DOMAIN, map_of(_NAME, _ATTRIBUTE)),
        capacity=map_of(_DOMAIN, map_of(_NAME, types.parse_type("Quantity"))),
    )
