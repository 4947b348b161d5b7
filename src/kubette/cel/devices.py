"""The CEL environment of device selectors, which see one variable: `device`."""

import functools
import re
from dataclasses import replace
from typing import Any

from kubette.api.types import Device, DeviceAttribute
from kubette.cel import types
from kubette.cel.estimate import estimate
from kubette.cel.libraries.versions import parse_quantity, parse_semver
from kubette.cel.program import Budget, InvalidExpression, OutOfBudget, Program
from kubette.cel.types import Type
from kubette.cel.values import CostExceeded, EvalError, MapOfMaps, type_name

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


def evaluate_selector(expression: str, driver: str, device: Device) -> tuple[bool | str, int]:
    """Whether the device matches, or else the text of the error; and what the evaluation cost."""
    budget = Budget(MAX_COST)
    try:
        result = compile_selector(expression).evaluate({"device": _device_value(driver, device)}, budget)
        if not isinstance(result, bool):
            found = type_name(type(result))
            cause = f"unsupported native conversion from {found} to 'bool'"
            raise EvalError(f"CEL result of type {found} could not be converted to bool: {cause}")
    except InvalidExpression as error:
        result = f"CEL compile error: {error}"
    except (CostExceeded, OutOfBudget):
        result = f"CEL runtime error: {CostExceeded()}"
    except EvalError as error:
        result = f"CEL runtime error: {error}"
    return result, MAX_COST - budget.remaining


def _device_value(driver: str, device: Device) -> dict[str, Any]:
    def by_domain(values: dict[str, Any]) -> MapOfMaps:
        domains = MapOfMaps()
        for qualified_name, value in values.items():
            domain, _, name = qualified_name.rpartition("/")
            domains.setdefault(domain or driver, {})[name] = value
        return domains

    attributes = {name: _attribute_value(each) for name, each in device.get("attributes", {}).items()}
    capacity = {name: parse_quantity(each["value"]) for name, each in device.get("capacity", {}).items()}
    return {"driver": driver, "attributes": by_domain(attributes), "capacity": by_domain(capacity)}


def _attribute_value(attribute: DeviceAttribute) -> object:
    return parse_semver(attribute["version"]) if "version" in attribute else next(iter(attribute.values()))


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
