"""Reads YAML as kubectl does: into JSON values, where dates and a bare `=` stay strings.

Values are built from the parser's events, because PyYAML's composer recurses in C without a limit.
"""

from __future__ import annotations

import base64
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from kubette.api.requests import Duplicate
from kubette.formats.json_text import MAX_DEPTH, TOO_DEEP

MAX_ALIASED_VALUES = 400_000
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS: dict[str, bool | None] = {
    spelling: value
    for words, value in (("y yes true on", True), ("n no false off", False), ("null ~", None))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]{1,16}|0[oO]?[0-7]{1,22}|0[bB][01]{1,64}|0|[1-9][0-9]{0,19})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_JSON = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_MERGE, _NO_KEY = object(), object()


class TextError(ValueError):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")
        self.line, self.problem = line, problem


@dataclass(slots=True)
class _Open:
    """A mapping or sequence whose end has not come yet."""

    value: Any
    anchor: str | None
    line: int
    key: Any = _NO_KEY
    size: int = 1  # in values, aliases expanded
    height: int = 0
    merged: frozenset[str] = frozenset()


def yaml_documents(text: str | bytes, duplicates: list[Duplicate] | None = None) -> Iterator[tuple[int, Any]]:
    """Each document that is not empty, with the line it starts on. Raises `TextError`."""
    loader = _Loader(text)
    try:
        while event := loader.get_event():
            if isinstance(event, yaml.DocumentStartEvent):
                line = loader.peek_event().start_mark.line + 1
                if (value := _document(loader, duplicates)) is not None:
                    yield line, value
    except yaml.MarkedYAMLError as error:
        raise TextError(error.problem_mark.line + 1 if error.problem_mark else 1, error.problem or "") from None
    except yaml.reader.ReaderError as error:
        data = text.encode() if isinstance(text, str) else text
        raise TextError(data.count(b"\n", 0, error.position) + 1, error.reason) from None
    finally:
        loader.dispose()


def parse_yaml(text: str | bytes, duplicates: list[Duplicate] | None = None) -> Any:
    """The first document, or None."""
    return next((value for _, value in yaml_documents(text, duplicates)), None)


def _document(loader: Any, duplicates: list[Duplicate] | None) -> Any:
    stack: list[_Open] = []
    anchors: dict[str, tuple[Any, int, int]] = {}
    aliased = 0
    while True:
        event = loader.get_event()
        kind, anchor, size, height = type(event), None, 1, 0
        line = event.start_mark.line + 1
        try:
            if kind is yaml.ScalarEvent:
                value, anchor = _scalar(event), event.anchor
            elif kind is yaml.AliasEvent:
                if event.anchor not in anchors:
                    raise ValueError(f"unknown anchor '{event.anchor}' referenced")
                value, size, height = anchors[event.anchor]
                if (aliased := aliased + size) > MAX_ALIASED_VALUES:
                    raise ValueError("document contains excessive aliasing")
                if len(stack) + height > MAX_DEPTH:
                    raise ValueError(TOO_DEEP)
            elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
                if len(stack) >= MAX_DEPTH:
                    raise ValueError(TOO_DEEP)
                stack.append(_Open({} if kind is yaml.MappingStartEvent else [], event.anchor, line))
                continue
            else:
                closed = stack.pop()
                value, anchor, size, height = closed.value, closed.anchor, closed.size, closed.height + 1
                line = closed.line
            if kind is yaml.ScalarEvent:
                size += len(event.value) // 64  # a long text costs as much as many values
            if anchor:
                anchors[anchor] = value, size, height
            if not stack:
                return "<<" if value is _MERGE else value
            _attach(stack[-1], value, line, duplicates)
        except ValueError as error:
            raise TextError(event.start_mark.line + 1, str(error)) from None
        parent = stack[-1]
        parent.size += size
        if height > parent.height:
            parent.height = height


def _attach(parent: _Open, value: Any, line: int, duplicates: list[Duplicate] | None) -> None:
    if type(parent.value) is dict and parent.key is _NO_KEY:
        parent.key = value if type(value) is str or value is _MERGE else _key_text(value)
        return
    if value is _MERGE:
        value = "<<"
    if type(parent.value) is list:
        parent.value.append(value)
    elif parent.key is _MERGE:
        for source in reversed(value) if isinstance(value, list) else [value]:
            if not isinstance(source, dict):
                raise ValueError("map merge requires map or sequence of maps as the value")
            parent.merged = parent.merged.union(source)
            parent.value.update(source)
    else:
        if duplicates is not None and parent.key in parent.value and parent.key not in parent.merged:
            duplicates.append(Duplicate(parent.key, line))
        parent.value[parent.key] = value
    parent.key = _NO_KEY


def _key_text(value: Any) -> str:
    if value is None or isinstance(value, dict | list):
        raise ValueError("a map key must be a string, number or boolean")
    return str(value).lower()


def _scalar(event: yaml.ScalarEvent) -> Any:
    text = event.value
    if event.tag == "tag:yaml.org,2002:binary":
        return base64.b64decode(text).decode(errors="replace")
    if not event.implicit[0] and not (event.tag or "").endswith((":int", ":float", ":bool", ":null")):
        return text
    if text in _WORDS:
        return _WORDS[text]
    if text[0] in "0123456789+-.":
        return _number(text)
    return _MERGE if text == "<<" else text


def _number(text: str) -> int | float | str:
    digits = text.replace("_", "")
    if match := _INTEGER.fullmatch(digits):
        return int(digits, 8 if match[1][0] == "0" and match[1].isdigit() else 0)
    if _NOT_JSON.fullmatch(text):
        raise ValueError(f"{text} has no JSON form")
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return int(number) if number.is_integer() and abs(number) < 1e21 else number
    return text
