"""Structured logs: a constant message plus key/value pairs, gated by verbosity.

structlog is imported with the first record, since a quiet cluster writes none.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TextIO


@dataclass
class _Settings:
    verbosity: int = 0
    json: bool = False
    stream: TextIO | None = None  # standard error by default


_settings = _Settings()


def configure(verbosity: int = 0, *, json: bool = False, stream: TextIO | None = None) -> None:
    """For the whole process."""
    _settings.verbosity, _settings.json, _settings.stream = verbosity, json, stream


@dataclass(frozen=True, slots=True)
class Ref:
    """An object in a record: only its namespace and name are ever written."""

    obj: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Lazy:
    """A costly value, computed only if its record is written."""

    compute: Callable[[], object]


class Logger:
    def __init__(self, name: str) -> None:
        self._name = name

    def enabled(self, level: int) -> bool:
        return level <= _settings.verbosity

    def info(self, level: int, message: str, /, **values: object) -> None:
        if level <= _settings.verbosity:
            self._write("info", message, {"v": level, **values})

    def error(self, message: str, error: BaseException | None = None, /, **values: object) -> None:
        self._write("error", message, values if error is None else {"err": str(error), **values})

    def crash(self, where: str, error: BaseException) -> None:
        """A bug of ours, with its traceback."""
        self._write("error", "Unexpected error", {"where": where, "exc_info": error})

    def _write(self, severity: str, message: str, values: Mapping[str, object]) -> None:
        record: Any = {"level": severity, "logger": self._name, "msg": message}
        record |= {key: value if key == "exc_info" else _plain(value) for key, value in values.items()}
        for processor in _processors(_settings.json):
            record = processor(None, severity, record)
        stream = _settings.stream or sys.stderr
        stream.write(record + "\n")
        stream.flush()


def _plain(value: object) -> object:
    if isinstance(value, Lazy):
        return _plain(value.compute())
    if isinstance(value, Ref):
        metadata = value.obj["metadata"]
        reference = {key: metadata[key] for key in ("namespace", "name") if key in metadata}
        return reference if _settings.json else "/".join(reference.values())
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


@functools.cache
def _processors(json: bool) -> list[Callable[..., Any]]:
    from structlog import dev, processors

    stamp = processors.TimeStamper(fmt="iso", key="ts" if json else "timestamp")
    if json:
        return [stamp, processors.format_exc_info, processors.JSONRenderer(default=str)]
    return [stamp, dev.ConsoleRenderer(colors=False, event_key="msg", exception_formatter=dev.plain_traceback)]
