"""Runs a kopf operator inside a run, as `kopf run` would.

Each start, after a crash too, executes the operator's own modules again. Their handlers register anew, and what they
kept in globals is lost, as it is when a process restarts.
"""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import inspect
import logging
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kubette.cluster.api.operators import Operator
from kubette.cluster.api.spawning import CURRENT_PROGRAM

# For each operator, the modules that registered its handlers. They may belong to other packages, such as plugins.
_handler_modules: defaultdict[Path | str, set[str]] = defaultdict(set)


def run_kopf(operator: Operator, undo: contextlib.ExitStack) -> None:
    import kopf

    logging.getLogger("kopf._core.reactor.running").addFilter(_is_not_about_signals)
    namespace = operator.namespace
    kopf.run(
        registry=_load(operator.source, undo),
        clusterwide=namespace is None,
        namespaces=[] if namespace is None else [namespace],
        peering_name=operator.peering,
        priority=operator.priority,
    )
    raise RuntimeError("kopf has stopped")


def _is_not_about_signals(record: logging.LogRecord) -> bool:
    return not (CURRENT_PROGRAM.get() and str(record.msg).startswith("OS signals are ignored"))


def _load(source: Path | str, undo: contextlib.ExitStack) -> Any:
    import kopf

    usual = kopf.get_default_registry()
    forgotten = {name: sys.modules.pop(name) for name in _modules_of(source)}
    undo.callback(_restore, source, forgotten)
    kopf.set_default_registry(registry := type(usual)())
    try:
        if isinstance(source, Path):
            _execute(source, undo)
        else:
            importlib.import_module(source)
    finally:
        kopf.set_default_registry(usual)
    _handler_modules[source].update(_modules_with_handlers(registry))
    return registry


def _restore(source: Path | str, forgotten: dict[str, Any]) -> None:
    for name in _modules_of(source):
        del sys.modules[name]
    sys.modules.update(forgotten)


def _execute(path: Path, undo: contextlib.ExitStack) -> None:
    sys.path.insert(0, folder := str(path.parent))
    undo.callback(sys.path.remove, folder)
    name = f"__kopf_script__{path.stem}"  # a file called operator.py must not take the place of Python's module
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_loader(name, loader)
    assert spec is not None
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    undo.callback(sys.modules.pop, name, None)
    loader.exec_module(module)


def _modules_of(source: Path | str) -> list[str]:
    """The loaded modules of its package, or those that are imported from its file's folder."""
    if isinstance(source, Path):
        packages = {each.stem for each in source.parent.iterdir() if _is_loaded_from(each)} - {"kubette"}
    else:
        packages = {source.partition(".")[0]}
    prefixes, others = tuple(f"{name}." for name in packages), packages | _handler_modules[source]
    return [name for name in list(sys.modules) if name in others or name.startswith(prefixes)]


def _is_loaded_from(path: Path) -> bool:
    module = sys.modules.get(path.stem)
    places = getattr(module, "__path__", None) or [getattr(module, "__file__", None)]
    return str(path) in places


def _modules_with_handlers(registry: Any) -> Iterator[str]:
    for part in vars(registry).values():
        for handler in part.get_all_handlers():
            name = getattr(inspect.unwrap(handler.fn), "__module__", None) or ""
            if name.partition(".")[0] not in (*sys.stdlib_module_names, "kopf"):
                yield name
