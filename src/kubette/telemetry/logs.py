"""Structured logs: a constant message plus key/value pairs, as klog's text or as JSON.

Records pass through the standard `logging` module, under the logger `kubette`. Verbosity N is the level `INFO - N`, so
verbosity 10 is `DEBUG`. A command calls `configure`. In a user's program only errors are logged, and they go to
standard error unless that program has handlers of its own.
"""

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

_WORD = re.compile(r"[\w./-]+", re.ASCII)


class Stream(Protocol):
    def write(self, text: str, /) -> object: ...

    def flush(self) -> None: ...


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


@dataclass(frozen=True, slots=True)
class _Message:
    """The `msg` of our records. Any handler can print it, and ours can also write it as JSON."""

    text: str
    values: Mapping[str, object]

    def __str__(self) -> str:
        words, lines = [quoted(self.text)], list[str]()
        for key, value in self.values.items():
            if isinstance(value, Block):
                lines += map(_printable, value.lines)
            elif key != "v":
                words.append(f"{_word(key)}={quoted(_plain(value, as_json=False))}")
        return mask_text("\n".join((" ".join(words), *lines)))


class Logger:
    def __init__(self, name: str) -> None:
        self._logger = _root.getChild(name)

    def enabled(self, level: int) -> bool:
        return self._logger.isEnabledFor(logging.INFO - level)

    def info(self, level: int, message: str, /, **values: object) -> None:
        if self._logger.isEnabledFor(logging.INFO - level):
            self._logger.log(logging.INFO - level, _message(message, {"v": level, **values}), stacklevel=2)

    def error(self, message: str, error: BaseException | None = None, /, **values: object) -> None:
        """An exception given as `exc_info` is written with its traceback."""
        self._logger.error(_message(message, values if error is None else {"err": str(error), **values}), stacklevel=2)

    def crash(self, where: str, error: BaseException) -> None:
        """A bug of ours, with its traceback."""
        self.error("Unexpected error", where=where, exc_info=error)


def _message(text: str, values: Mapping[str, object]) -> _Message:
    known = {key: _computed(value) for key, value in values.items()}
    if isinstance(crash := known.pop("exc_info", None), BaseException):
        known["exception"] = Block([f"\t{line}" for line in "".join(traceback.format_exception(crash)).splitlines()])
    return _Message(text, known)


class _Output(logging.Handler):
    """Writes our records, and what asyncio, aiohttp and other libraries complain of in the same form."""

    as_json = False
    stream: Stream | None = None  # standard error by default
    is_fallback = True  # it then leaves records to the program's own handlers, if there are any

    def emit(self, record: logging.LogRecord) -> None:
        if self.is_fallback and (logging.root.handlers or len(_root.handlers) > 1):
            return
        message, severity = record.msg, "info" if record.levelno <= logging.INFO else "error"
        if not isinstance(message, _Message):
            values = {"err": record.getMessage(), "exc_info": record.exc_info and record.exc_info[1]}
            message = _message("A library reported a problem", values)
        now, name = datetime.fromtimestamp(record.created, UTC), record.name.removeprefix("kubette.")
        if self.as_json:
            header = {"ts": f"{now:%Y-%m-%dT%H:%M:%S.%fZ}", "level": severity, "logger": name, "msg": message.text}
            fields = {f"{key}_" if key in header else key: _plain(value) for key, value in message.values.items()}
            line = mask_text(quoted(header | fields))
        else:
            line = f"{severity[0].upper()}{now:%m%d %H:%M:%S.%f} {os.getpid():7} {_word(name)}] {message}"
        stream = self.stream or sys.stderr
        with contextlib.suppress(OSError, ValueError):  # a full disk or a closed pipe must not stop the work
            stream.write(line + "\n")
            stream.flush()


class LibraryHandler(logging.Handler):
    """For the root logger of a command: other libraries' records go where ours do."""

    def emit(self, record: logging.LogRecord) -> None:
        if not isinstance(record.msg, _Message):
            _output.handle(record)


_root, _output = logging.getLogger("kubette"), _Output()
_root.addHandler(_output)
_root.setLevel(_root.level or logging.ERROR)


def configure(verbosity: int | None = None, *, json: bool = False, stream: Stream | None = None) -> None:
    """For the whole process. With no verbosity, only errors are logged."""
    _root.setLevel(logging.ERROR if verbosity is None else max(logging.INFO - verbosity, 1))
    _output.as_json, _output.stream, _output.is_fallback = json, stream, verbosity is None and stream is None


def quoted(value: object) -> str:
    """As JSON, with nothing in it that could end a line or command a terminal."""
    return _printable(json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str, skipkeys=True))


def _printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() or each == "\t" else json.dumps(each)[1:-1] for each in text)


def _word(text: str) -> str:
    return text if _WORD.fullmatch(text) else quoted(text)


def _computed(value: object) -> object:
    try:
        return value.compute() if isinstance(value, Lazy) else value
    except Exception as error:
        return f"<failed: {type(error).__name__}>"


def _plain(value: object, *, as_json: bool = True) -> object:
    if isinstance(value, Ref):
        metadata = value.obj["metadata"]
        reference = {key: metadata[key] for key in ("namespace", "name") if key in metadata}
        return reference if as_json else "/".join(reference.values())
    if isinstance(value, Block):
        return "\n".join(line.removeprefix("\t") for line in value.lines)
    return [_plain(item, as_json=as_json) for item in value] if isinstance(value, list | tuple) else value


class AppendingFile:
    """A log's file. Each record is one write at its current end, so others may append, or truncate it in place."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._file = open(path, "ab", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
        self._torn = False

    def write(self, text: str, /) -> None:
        """Raises `OSError`. A record that a full disk cut short does not take the next one with it."""
        data = (b"\n" if self._torn else b"") + text.encode(errors="backslashreplace")
        while data:
            data = data[self._file.write(data) :]
            self._torn = bool(data)

    def flush(self) -> None:
        """Nothing is ever held back."""

    def close(self) -> None:
        self._file.close()
