"""Read-only object types such as `Pod`. mypy reads them from `types.pyi`; at run time each is just `dict`."""

from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return dict
