"""The basic checks that the validation of every kind is built from.

A check takes a value and its path, and yields upstream's errors. None stands for an absent value, and passes.
"""

import re
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from typing import Any

from kubette.api import names, quantities
from kubette.api.errors import FieldError
from kubette.api.objects import Obj
from kubette.api.pods import is_extended_resource

Errors = Iterator[FieldError]
NOT_NEGATIVE = "must be greater than or equal to 0"
MAX_INT32 = 2**31 - 1
PROTOCOLS = ("SCTP", "TCP", "UDP")
TAINT_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
_COMPUTE = ("cpu", "memory", "ephemeral-storage")
COUNTED_RESOURCES = (
    *("pods", "resourcequotas", "services", "replicationcontrollers", "secrets", "configmaps"),
    *("persistentvolumeclaims", "services.nodeports", "services.loadbalancers"),
)
STANDARD_RESOURCES = (
    *COUNTED_RESOURCES,
    *(prefix + name for prefix in ("", "requests.", "limits.") for name in _COMPUTE),
    *("storage", "requests.storage"),
)
_PERCENT = re.compile("[0-9]+%")
_NO_LIMIT = 1 << 30

percentage = names.name_rule(
    "[0-9]+%", _NO_LIMIT, "a valid percent string must be a numeric string followed by an ending '%'", "1%", "93%"
)
_config_key = names.name_rule(
    "[-._a-zA-Z0-9]+",
    253,
    "a valid config key must consist of alphanumeric characters, '-', '_' or '.'",
    "key.name",
    "KEY_NAME",
    "key-name",
)
_condition_reason = names.name_rule(
    "[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?",
    _NO_LIMIT,
    "a condition reason must start with alphabetic character, optionally followed by a string of alphanumeric "
    "characters or '_,:', and must end with an alphanumeric character or '_'",
    *("my_name", "MY_NAME", "MyName", "ReasonA,ReasonB", "ReasonA:ReasonB"),
)


def items(parent: Obj, key: str, path: str) -> Iterator[tuple[Any, str]]:
    """Each item of the list `parent[key]`, with its path."""
    for index, item in enumerate(parent.get(key) or ()):
        yield item, f"{path}.{key}[{index}]"


def required(parent: Obj, path: str, *keys: str) -> Errors:
    """Each of these fields of the object at `path` must be set, and not empty."""
    for key in keys:
        if not parent.get(key):
            yield FieldError.required(f"{path}.{key}")


def follows(rule: Callable[[str], Sequence[str]], value: str | None, path: str) -> Errors:
    for problem in () if value is None else rule(value):
        yield FieldError.invalid(path, value, problem)


def required_name(rule: Callable[[str], Sequence[str]], value: str | None, path: str) -> Errors:
    if value:
        yield from follows(rule, value, path)
    else:
        yield FieldError.required(path)


def one_of(value: object, choices: Collection[str], path: str) -> Errors:
    if value is not None and value not in choices:
        yield FieldError.not_supported(path, value, choices)


def required_one_of(value: object, choices: Collection[str], path: str) -> Errors:
    if value:
        yield from one_of(value, choices, path)
    else:
        yield FieldError.required(path)


def in_range(value: int | None, low: int, high: int, path: str) -> Errors:
    if value is not None and not low <= value <= high:
        yield FieldError.invalid(path, value, f"must be between {low} and {high}, inclusive")


def non_negative(value: int | None, path: str) -> Errors:
    if value is not None and value < 0:
        yield FieldError.invalid(path, value, NOT_NEGATIVE)


def non_negative_fields(parent: Obj, path: str, *keys: str) -> Errors:
    for key in keys:
        if (parent.get(key) or 0) < 0:
            yield FieldError.invalid(f"{path}.{key}", parent[key], NOT_NEGATIVE)


def max_items(parent: Obj, key: str, limit: int, path: str) -> Errors:
    if (count := len(parent.get(key) or ())) > limit:
        yield FieldError.too_many(f"{path}.{key}", count, limit)


def max_bytes(value: str, limit: int, path: str) -> Errors:
    if len(value.encode()) > limit:
        yield FieldError.too_long(path, limit)


def immutable(value: object, old: object, path: str) -> Errors:
    if value is not old and value != old:
        yield FieldError.immutable(path, value)


def unique(value: Hashable, seen: set[Any], path: str) -> Errors:
    """Adds the value to `seen`."""
    if value in seen:
        yield FieldError.duplicate(path, value)
    seen.add(value)


def kind_name(kind: str, path: str) -> Errors:
    if problems := names.dns_1035_label(kind.lower()):
        yield FieldError.invalid(path, kind, f"may have mixed case, but should otherwise match: {','.join(problems)}")


def port_number(value: int | None, path: str) -> Errors:
    return in_range(value, 1, 65535, path)


def port_name(name: str) -> list[str]:
    """A name rule."""
    faults = (
        (len(name) > 15, "must be no more than 15 characters"),
        (
            not re.fullmatch("[-a-z0-9]+", name),
            "must contain only alpha-numeric characters (a-z, 0-9), and hyphens (-)",
        ),
        (not re.search("[a-z]", name), "must contain at least one letter (a-z)"),
        ("--" in name, "must not contain consecutive hyphens"),
        (name != name.strip("-"), "must not begin or end with a hyphen"),
    )
    return [text for found, text in faults if found]


def port_number_or_name(value: int | str | None, path: str) -> Errors:
    return follows(port_name, value, path) if isinstance(value, str) else port_number(value, path)


def config_key(key: str) -> tuple[str, ...]:
    """A name rule, for the keys of ConfigMaps and Secrets."""
    if key in (".", ".."):
        return (f"must not be '{key}'",)
    return (*_config_key(key), *(["must not start with '..'"] if key.startswith("..") else []))


def non_negative_quantity(text: str | None, path: str) -> Errors:
    if text is not None and quantities.parse(text).nanos < 0:
        yield FieldError.invalid(path, text, NOT_NEGATIVE)


def positive_quantity(text: str | None, path: str) -> Errors:
    if text is not None and quantities.parse(text).nanos <= 0:
        yield FieldError.invalid(path, text, "must be greater than zero")


def is_native_resource(name: str) -> bool:
    return "/" not in name or "kubernetes.io/" in name


def is_valid_extended_resource(name: str) -> bool:
    return is_extended_resource(name) and not names.qualified_name(f"requests.{name}")


def resource_quantity(name: str, text: str, path: str) -> Errors:
    """Not negative, and whole if the resource is counted."""
    yield from non_negative_quantity(text, path)
    if quantities.millis(text) % 1000 and (name in COUNTED_RESOURCES or is_valid_extended_resource(name)):
        yield FieldError.invalid(path, text, "must be an integer")


def resource_name(name: str, path: str) -> Errors:
    if names.qualified_name(name):
        yield from follows(names.qualified_name, name, path)
    elif not ("/" in name or name in STANDARD_RESOURCES or name.startswith(("hugepages-", "requests.hugepages-"))):
        yield FieldError.invalid(path, name, "must be a standard resource type or fully qualified")


def container_resource_name(name: str, path: str) -> Errors:
    yield from resource_name(name, path)
    if "/" not in name:
        if name not in _COMPUTE and not name.startswith("hugepages-"):
            yield FieldError.invalid(path, name, "must be a standard resource for containers")
    elif not is_native_resource(name) and not is_valid_extended_resource(name):
        yield FieldError.invalid(path, name, "doesn't follow extended resource name standard")


def int_or_percent(value: int | str | None, path: str, *, at_most_100: bool = False) -> Errors:
    if not isinstance(value, str):
        yield from non_negative(value, path)
    elif not _PERCENT.fullmatch(value):
        yield from follows(percentage, value, path)
    elif at_most_100 and amount_of(value) > 100:
        yield FieldError.invalid(path, value, "must not be greater than 100%")


def amount_of(value: int | str | None) -> int:
    """The number in an integer or a percentage; 0 for any other text."""
    if isinstance(value, str):
        return int(digits[1]) if (digits := re.fullmatch("([0-9]{1,18})%?", value)) else 0
    return value or 0


def conditions(entries: Iterable[Obj] | None, path: str) -> Errors:
    """For the standard Condition type of meta/v1."""
    seen: set[str] = set()
    for index, condition in enumerate(entries or ()):
        at, reason = f"{path}[{index}]", condition["reason"]
        yield from unique(condition["type"], seen, f"{at}.type")
        yield from follows(names.qualified_name, condition["type"], f"{at}.type")
        yield from one_of(condition["status"], ("False", "True", "Unknown"), f"{at}.status")
        if (generation := condition.get("observedGeneration", 0)) < 0:
            yield FieldError.invalid(f"{at}.observedGeneration", generation, "must be greater than or equal to zero")
        yield from required(condition, at, "lastTransitionTime")
        yield from required_name(_condition_reason, reason, f"{at}.reason")
        for key, limit in (("reason", 1024), ("message", 32 << 10)):
            yield from max_bytes(condition[key], limit, f"{at}.{key}")


def domain_prefixed_path(value: str, path: str) -> Errors:
    """Such as "example.com/controller"."""
    domain, _, rest = value.partition("/")
    if not value:
        yield FieldError.required(path)
    elif not domain or not rest:
        yield FieldError.invalid(path, value, 'must be a domain-prefixed path (such as "acme.io/foo")')
    else:
        yield from follows(names.dns_subdomain, domain, path)
        if not re.fullmatch(pattern := r"[A-Za-z0-9/\-._~%!$&'()*+,;=:]+", rest):
            yield FieldError.invalid(path, rest, f"Invalid path (regex used for validation is '{pattern}')")


def no_backsteps(value: str, path: str) -> Errors:
    if ".." in value.split("/"):
        yield FieldError.invalid(path, value, "must not contain '..'")


def descending_path(value: str, path: str) -> Errors:
    if value.startswith("/"):
        yield FieldError.invalid(path, value, "must be a relative path")
    yield from no_backsteps(value, path)
