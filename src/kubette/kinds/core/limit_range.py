"""LimitRange: bounds and defaults that must be in order among themselves."""

from fractions import Fraction
from random import Random
from typing import Any

from kubette.api import names, quantities
from kubette.api.errors import FieldError
from kubette.api.objects import EMPTY, Obj
from kubette.api.resource import Resource
from kubette.registry import checks
from kubette.registry.checks import Errors
from kubette.registry.decoding import Defaults
from kubette.registry.strategy import Context, Draft, Strategy
from kubette.tasks import new_uid

_RATIO = "maxLimitRequestRatio"
_LISTS = ("max", "min", "default", "defaultRequest", _RATIO)
# Each row has a lower amount, a higher one, the field that is reported if they are out of order, and the message.
_ORDER = (
    ("min", "max", "min", "min value {} is greater than max value {}"),
    ("min", "defaultRequest", "defaultRequest", "min value {} is greater than default request value {}"),
    ("defaultRequest", "max", "defaultRequest", "default request value {} is greater than max value {}"),
    ("defaultRequest", "default", "defaultRequest", "default request value {} is greater than default limit value {}"),
    ("min", "default", "default", "min value {} is greater than default value {}"),
    ("default", "max", "default", "default value {} is greater than max value {}"),
)
DEFAULTS = Defaults()


@DEFAULTS.of("core.v1.LimitRangeItem")
def _default_limit_range_item(item: dict[str, Any]) -> None:
    if item["type"] == "Container":
        for key, fallback in (("default", "max"), ("defaultRequest", "default"), ("defaultRequest", "min")):
            if fallback in item:
                item[key] = {**item[fallback], **item.get(key, EMPTY)}


class LimitRangeStrategy(Strategy):
    create_on_update = True
    defaults = DEFAULTS

    def __init__(self, resource: Resource[Any], random: Random) -> None:
        super().__init__(resource)
        self._random = random

    def prepare_create(self, context: Context, obj: Draft) -> None:
        if "name" not in obj["metadata"]:
            obj["metadata"]["name"] = new_uid(self._random)

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        seen: set[str] = set()
        for item, at in checks.items(obj["spec"], "limits", "spec"):
            yield from _validate_type(item["type"], f"{at}.type")
            yield from checks.unique(item["type"], seen, f"{at}.type")
            yield from _validate_item(item, at)


def _validate_type(name: str, path: str) -> Errors:
    if names.qualified_name(name):
        yield from checks.follows(names.qualified_name, name, path)
    elif "/" not in name and name not in ("Pod", "Container", "PersistentVolumeClaim"):
        yield FieldError.invalid(path, name, "must be a standard limit type or fully qualified")


def _validate_item(item: Obj, path: str) -> Errors:
    check_name = checks.container_resource_name if item["type"] in ("Pod", "Container") else checks.resource_name
    by_resource: dict[str, dict[str, str]] = {}
    for key in (key for key in _LISTS if key in item):
        if item["type"] == "Pod" and key.startswith("default"):
            yield FieldError.forbidden(f"{path}.{key}", "may not be specified when `type` is 'Pod'")
            continue
        for name, text in item[key].items():
            yield from check_name(name, f"{path}.{key}[{name}]")
            by_resource.setdefault(name, {})[key] = text
    if item["type"] == "PersistentVolumeClaim" and by_resource.get("storage", EMPTY).keys().isdisjoint(("min", "max")):
        why = "either minimum or maximum storage value is required, but neither was provided"
        yield FieldError.required(f"{path}.limits", why)
    for name, texts in by_resource.items():
        yield from _validate_order(name, texts, path)


def _validate_order(name: str, texts: Obj, path: str) -> Errors:
    amounts = {key: Fraction(quantities.parse(text).nanos, quantities.NANO) for key, text in texts.items()}

    def invalid(key: str, why: str) -> FieldError:
        return FieldError.invalid(f"{path}.{key}[{name}]", texts[key], why)

    for low, high, blamed, message in _ORDER:
        if low in amounts and high in amounts and amounts[low] > amounts[high]:
            yield invalid(blamed, message.format(texts[low], texts[high]))
    if (ratio := amounts.get(_RATIO)) is not None:
        if ratio < 1:
            yield invalid(_RATIO, f"ratio {texts[_RATIO]} is less than 1")
        if amounts.get("min") and "max" in amounts and ratio > (widest := amounts["max"] / amounts["min"]):
            yield invalid(_RATIO, f"ratio {texts[_RATIO]} is greater than max/min = {float(widest):f}")
    exact = not checks.is_native_resource(name) or name.startswith("hugepages-")
    if exact and "default" in amounts and amounts.get("defaultRequest", amounts["default"]) != amounts["default"]:
        why = f"default value {texts['default']} must equal to defaultRequest value {texts['defaultRequest']} in {name}"
        yield invalid("defaultRequest", why)
