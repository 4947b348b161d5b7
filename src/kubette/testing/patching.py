"""Changes other modules for the length of a test, including those that are imported only during it."""

from __future__ import annotations

import contextlib
import importlib.util
import sys
from collections.abc import Callable, Iterator, Mapping
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Visit = Callable[[Any], None]
_ABSENT = object()


def replace(undo: contextlib.ExitStack, owner: object, name: str, value: object) -> None:
    """Sets an attribute until `undo` closes."""
    original = vars(owner).get(name, _ABSENT) if isinstance(owner, type) else getattr(owner, name, _ABSENT)
    setattr(owner, name, value)
    if original is _ABSENT:
        undo.callback(delattr, owner, name)
    else:
        undo.callback(setattr, owner, name, original)


@contextlib.contextmanager
def visiting(visits: Mapping[str, Visit]) -> Iterator[None]:
    """Calls each function with its module: now if that is loaded, or else as soon as something imports it."""
    finder = _Finder({name: visit for name, visit in visits.items() if name not in sys.modules})
    for name, visit in visits.items():
        if module := sys.modules.get(name):
            visit(module)
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


class _Finder(MetaPathFinder):
    def __init__(self, awaited: dict[str, Visit]) -> None:
        self._awaited = awaited

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if (visit := self._awaited.pop(name, None)) is None:
            return None
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._awaited[name] = visit  # this may be only a search, with the import yet to come
        if spec and spec.loader:
            spec.loader = _VisitingLoader(spec, spec.loader, visit)
        return spec


class _VisitingLoader(Loader):
    def __init__(self, spec: ModuleSpec, loader: Loader, visit: Visit) -> None:
        self._spec, self._loader, self._visit = spec, loader, visit

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        self._visit(module)
