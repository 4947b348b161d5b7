"""Registers defaults that are plain values."""

import functools
from collections.abc import Mapping
from typing import Any

from kubette.api.objects import Obj
from kubette.registry.defaults import defaults_for


def fill_defaults(values_by_type: Mapping[str, Obj]) -> None:
    for type_name, values in values_by_type.items():
        defaults_for(type_name)(functools.partial(_fill, values))


def _fill(values: Obj, target: dict[str, Any]) -> None:
    for key, value in values.items():
        if target.get(key) is None:
            target[key] = value
