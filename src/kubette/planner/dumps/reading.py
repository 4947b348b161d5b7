"""Reads the objects of a dump one at a time, so that a JSON file is never in memory as a whole."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any, NoReturn, TextIO

from kubette.api.errors import InputError
from kubette.formats import files
from kubette.formats.files import Document
from kubette.formats.json_text import TOO_DEEP
from kubette.planner.dumps.origin import Origin

MAX_JSON_CHARACTERS = 16 << 30  # of one file, after decompression
MAX_OBJECT_CHARACTERS = 32 << 20
CHUNK, MARGIN = 1 << 20, 1 << 16

_LOGS_START, _LOGS_END = "==== START logs for ", "==== END logs for "  # in `kubectl cluster-info dump`
_CLOSING = "Cluster info dumped to "  # its last line, in older versions
_LOGS = re.compile(rf"^{_LOGS_START}.*?{_LOGS_END}[^\n]*|^{_CLOSING}[^\n]*", re.DOTALL | re.MULTILINE)
_JSON_START = re.compile(r'[\s\ufeff]*(\[\s*)?\{\s*["}]')
_SPACE = re.compile(r"[\s\ufeff]*")
_YAML_ITEMS = re.compile(r"items:\s*(#.*)?")


def documents(stream: TextIO, start: str, source: str, origin: Origin) -> Iterator[Document]:
    """Each document of a stream whose `start` has been read, and each item of a list. Raises `InputError`."""
    if _JSON_START.match(start):
        return _JsonReader(stream, start, source, origin).documents()
    if "\0" in start.partition(_LOGS_START)[0]:
        raise InputError(f"cannot read {source}: it is not a text file")
    text = start + stream.read(files.MAX_FILE_BYTES)
    if len(text) > files.MAX_FILE_BYTES:
        raise InputError(f"cannot read {source}: YAML is limited to {files.MAX_FILE_BYTES >> 20} MiB, so use -o json")
    return _yaml_documents(files.without_marks(text), source, origin)


def _yaml_documents(text: str, source: str, origin: Origin) -> Iterator[Document]:
    origin.is_cluster_info |= _LOGS_START in text or _CLOSING in text
    text = _LOGS.sub(lambda logs: "\n" * logs[0].count("\n"), text)
    files.check_text(text, source)  # only now, since container logs may hold any bytes
    lines = text.split("\n")
    for document in files.parse_documents(text, source):
        value = document.value
        if _is_list(value):
            origin.note_list(document)
            starts = _item_lines(lines, document.line)
            for item, line in zip(value.get("items") or (), starts, strict=False):
                yield Document(source, line, files.with_header(value, item))
        else:
            yield document


def _is_list(value: Any) -> bool:
    """Go prints an empty one's items as null."""
    is_named = type(value) is dict and str(value.get("kind")).endswith("List")
    return is_named and "items" in value and type(value["items"] or []) is list


def _item_lines(lines: list[str], first: int) -> Iterator[int]:
    """Where each item of the list on line `first` starts. If its layout hides that, the list's own line."""
    inside, marker = False, None
    for index in range(first - 1, len(lines)):
        line = lines[index]
        if line.startswith("---") and index >= first:
            break
        if not inside:
            inside = bool(_YAML_ITEMS.fullmatch(line))
        elif marker is None and line.lstrip().startswith("-"):
            marker = line[: line.index("-") + 1]
        if marker and line.startswith(marker):
            yield index + 1
    while True:
        yield first


def _is_end(error: json.JSONDecodeError) -> bool:
    return error.msg.startswith("Unterminated") or not error.doc[error.pos :].strip()


def _refuse_constant(text: str) -> NoReturn:
    raise ValueError(f"{text} is not a JSON number")


class _JsonReader:
    """Walks the outermost arrays and objects itself, and leaves each item to the standard parser."""

    def __init__(self, stream: TextIO, start: str, source: str, origin: Origin) -> None:
        self._stream, self._text, self._source, self._origin = stream, start, source, origin
        self._parse = json.JSONDecoder(parse_constant=_refuse_constant).raw_decode
        self._at = self._counted = 0
        self._line, self._total = 1, len(start)

    def documents(self) -> Iterator[Document]:
        while following := self._next():
            if following == "{":
                yield from self._object()
            elif following == "[":
                yield from self._items()
            elif self._text.startswith(_LOGS_START, self._at):
                self._origin.is_cluster_info = True
                self._skip_past(_LOGS_END)
                self._skip_past("\n")
            elif self._text.startswith(_CLOSING, self._at):
                self._origin.is_cluster_info = True
                self._skip_past("\n")
            elif self._text.startswith("---", self._at):  # YAML, with JSON for its documents
                self._at += 3
            elif following == "#":
                self._skip_past("\n")
            else:
                self._fail("expected a Kubernetes object")

    def _object(self) -> Iterator[Document]:
        line, is_list = self._line_here(), False
        fields: dict[str, Any] = {}
        waiting: list[Document] = []  # for the list's kind, which may come after them
        for _ in self._members("}"):
            if self._next() != '"':
                self._fail("expected a key in double quotes")
            key = self._value()
            self._take(":")
            if key == "items" and self._next() == "[" and str(fields.get("kind", "List")).endswith("List"):
                is_list = True
                for item in self._items():
                    if "kind" in fields and "apiVersion" in fields:
                        yield item._replace(value=files.with_header(fields, item.value))
                    elif files.with_header(fields, item.value) is item.value:
                        yield item
                    else:
                        waiting.append(item)
            else:
                fields[key] = self._value()
        if is_list or _is_list(fields):
            self._origin.note_list(Document(self._source, line, fields))
            yield from (item._replace(value=files.with_header(fields, item.value)) for item in waiting)
        else:
            yield Document(self._source, line, fields)

    def _items(self) -> Iterator[Document]:
        for _ in self._members("]"):
            self._next()
            yield Document(self._source, self._line_here(), self._value())

    def _members(self, end: str) -> Iterator[None]:
        """From an opening bracket to its end, stopping before each member."""
        self._at += 1
        if self._next() != end:
            yield
            while self._next() == ",":
                self._at += 1
                yield
        self._take(end)

    def _value(self) -> Any:
        self._next()
        while True:
            try:
                value, end = self._parse(self._text, self._at)
            except json.JSONDecodeError as error:
                held, offset = len(self._text) - self._at, error.pos - self._at
                is_cut_off = held - offset < 16 or error.msg.startswith("Unterminated")
                if is_cut_off and held > MAX_OBJECT_CHARACTERS:
                    self._fail(f"the object is larger than {MAX_OBJECT_CHARACTERS >> 20} MiB")
                if not (is_cut_off and self._read_more(max(held, CHUNK))):
                    self._at += offset
                    self._fail("the file ends in the middle of an object" if _is_end(error) else error.msg)
            except (RecursionError, ValueError) as error:
                self._fail(TOO_DEEP if type(error) is RecursionError else str(error))
            else:
                if self._text.find(files.INVALID, self._at, end) >= 0:
                    files.check_text(self._text[self._at : end], self._source, self._line_here())
                self._at = end
                return value

    def _next(self) -> str:
        """The next character that is no space, with a margin read beyond it. Empty at the end."""
        while True:
            space = _SPACE.match(self._text, self._at)
            self._at = space.end() if space else self._at
            if len(self._text) - self._at > MARGIN or not self._read_more(CHUNK):
                return self._text[self._at : self._at + 1]

    def _take(self, expected: str) -> None:
        if (found := self._next()) != expected:
            self._fail(f"expected {expected!r}, found {found!r}" if found else "the file ends in the middle of a list")
        self._at += 1

    def _skip_past(self, marker: str) -> None:
        while (found := self._text.find(marker, self._at)) < 0:
            self._at = max(self._at, len(self._text) - len(marker))
            if not self._read_more(CHUNK):
                self._at = len(self._text)
                return
        self._at = found + len(marker)

    def _read_more(self, count: int) -> bool:
        if not (more := self._stream.read(count)):
            return False
        self._line_here()
        self._text, self._at, self._counted = self._text[self._at :] + more, 0, 0
        self._total += len(more)
        if self._total > MAX_JSON_CHARACTERS:
            self._fail(f"the file is larger than {MAX_JSON_CHARACTERS >> 30} GiB")
        return True

    def _line_here(self) -> int:
        self._line += self._text.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._line

    def _fail(self, problem: str) -> NoReturn:
        raise InputError(f"{self._source}:{self._line_here()}: {problem}") from None
