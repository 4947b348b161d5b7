"""The CEL environment of device selectors, which see one variable: `device`."""

import functools
import re
from dataclasses import replace

from kubette.cel import types
from kubette.cel.estimate import estimate
from kubette.cel.program import InvalidExpression, Program
from kubette.cel.types import Type

MAX_COST, _MAX_ENTRIES = 1_000_000, 32
_DOMAIN, _NAME = replace(types.STRING, max_size=63), replace(types.STRING, max_size=32)
_ATTRIBUTE = replace(types.DYN, max_size=64)


@functools.lru_cache(maxsize=256)
def compile_selector(expression: str) -> Program:
    """Raises `InvalidExpression`."""
    program = Program(expression, {"device": _device_type(None)}, bindings=True)
    if program.type != types.BOOL and not program.type.is_open:
        raise InvalidExpression(f"must evaluate to bool or the unknown type, not {program.type}")
    return program


@functools.lru_cache(maxsize=256)
def worst_cost(expression: str) -> float:
    return estimate(compile_selector(expression).tree, _device_type(re.findall(r"\w+", expression)))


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
