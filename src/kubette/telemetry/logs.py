"""Structured logs: a constant message plus key/value pairs, gated by verbosity, as klog's text or as JSON."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import re
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Protocol

from kubette.telemetry.masking import mask_text

ONLY_ERRORS = -1  # until a command says otherwise, so that a cluster inside a user's program is quiet
_WORD = re.compile(r"[\w./-]+", re.ASCII)


class Stream(Protocol):
    def write(self, text: str, /) -> object: ...

    def flush(self) -> None: ...


@dataclass
class _Settings:
    verbosity: int = ONLY_ERRORS
    json: bool = False
    stream: Stream | None = None  # standard error by default


_settings = _Settings()


def configure(verbosity: int = ONLY_ERRORS, *, json: bool = False, stream: Stream | None = None) -> None:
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


@dataclass(frozen=True, slots=True)
class Block:
    """Lines that follow their record in a text log. None may begin with a user's text."""

    lines: Sequence[str]


class Logger:
    def __init__(self, name: str) -> None:
        self._name = name

    def enabled(self, level: int) -> bool:
        return level <= _settings.verbosity

    def info(self, level: int, message: str, /, **values: object) -> None:
        if level <= _settings.verbosity:
            self._write("info", message, {"v": level, **values})

    def error(self, message: str, error: BaseException | None = None, /, **values: object) -> None:
        """An exception given as `exc_info` is written with its traceback."""
        if isinstance(crash := values.pop("exc_info", None), BaseException):
            lines = "".join(traceback.format_exception(crash)).splitlines()
            values["exception"] = Block([f"\t{line}" for line in lines])
        self._write("error", message, values if error is None else {"err": str(error), **values})

    def crash(self, where: str, error: BaseException) -> None:
        """A bug of ours, with its traceback."""
        self.error("Unexpected error", where=where, exc_info=error)

    def _write(self, severity: str, message: str, values: Mapping[str, object]) -> None:
        render = _as_json if _settings.json else _as_text
        record = mask_text(render(datetime.now(UTC), severity, self._name, message, values))
        stream = _settings.stream or sys.stderr
        with contextlib.suppress(OSError, ValueError):  # a full disk or a closed pipe must not stop the work
            stream.write(record + "\n")
            stream.flush()


def _as_json(now: datetime, severity: str, logger: str, message: str, values: Mapping[str, object]) -> str:
    header = {"ts": f"{now:%Y-%m-%dT%H:%M:%S.%fZ}", "level": severity, "logger": logger, "msg": message}
    return quoted(header | {f"{key}_" if key in header else key: _plain(value) for key, value in values.items()})


def _as_text(now: datetime, severity: str, logger: str, message: str, values: Mapping[str, object]) -> str:
    words = [f"{severity[0].upper()}{now:%m%d %H:%M:%S.%f} {os.getpid():7} {_word(logger)}] {quoted(message)}"]
    lines: list[str] = []
    for key, value in values.items():
        if isinstance(value, Block):
            lines += map(_printable, value.lines)
        elif key != "v":
            words.append(f"{_word(key)}={quoted(_plain(value))}")
    return "\n".join((" ".join(words), *lines))


def quoted(value: object) -> str:
    """As JSON, with nothing in it that could end a line or command a terminal."""
    return _printable(json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str, skipkeys=True))


def _printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() or each == "\t" else json.dumps(each)[1:-1] for each in text)


def _word(text: str) -> str:
    return text if _WORD.fullmatch(text) else quoted(text)


def _plain(value: object) -> object:
    if isinstance(value, Lazy):
        try:
            return _plain(value.compute())
        except Exception as error:
            return f"<failed: {type(error).__name__}>"
    if isinstance(value, Ref):
        metadata = value.obj["metadata"]
        reference = {key: metadata[key] for key in ("namespace", "name") if key in metadata}
        return reference if _settings.json else "/".join(reference.values())
    if isinstance(value, Block):
        return "\n".join(line.removeprefix("\t") for line in value.lines)
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


class LibraryHandler(logging.Handler):
    """Writes what asyncio, aiohttp and other libraries complain of as records like ours."""

    def emit(self, record: logging.LogRecord) -> None:
        crash = record.exc_info[1] if record.exc_info else None
        Logger(record.name).error("A library reported a problem", err=record.getMessage(), exc_info=crash)
