"""The one reader of users' files.

A file may be gzipped, is UTF-8 or UTF-16 with any line endings, and holds YAML, JSON or JSON lines. Bytes that are not
valid in its encoding are an error that names the line. They are never guessed at.
"""

from __future__ import annotations

import codecs
import contextlib
import io
import json
import os
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from kubette.api.errors import InputError
from kubette.formats.json_text import TOO_DEEP, check_depth

MAX_FILE_BYTES = 256 << 20  # after decompression
SUFFIXES = (".yaml", ".yml", ".json")
FilePath = str | os.PathLike[str]
# Stands for invalid bytes until `check_text` finds it. No valid text decodes to a lone surrogate.
INVALID = "\udcff"
codecs.register_error("kubette.mark", lambda error: (INVALID, error.end))
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*\{\s*")')
_SPACE = re.compile(r"\s*")


class Document(NamedTuple):
    source: str
    line: int  # 0 if it did not come from text
    value: Any

    def error(self, problem: object) -> InputError:
        return InputError(f"{self.source}:{self.line}: {problem}" if self.line else f"{self.source}: {problem}")

    def check_depth(self) -> None:
        try:
            check_depth(self.value)
        except ValueError as error:
            raise self.error(error) from None


def source_name(path: FilePath) -> str:
    return "standard input" if path == "-" else os.fspath(path)


@contextlib.contextmanager
def reading(source: str) -> Iterator[None]:
    """Turns a failure to read or unpack a file into an `InputError`."""
    try:
        yield
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise InputError(f"cannot read {source}: {getattr(error, 'strerror', None) or error}") from None


def open_bytes(path: FilePath) -> io.BufferedReader:
    """The path "-" is standard input."""
    if "\0" in os.fspath(path):
        raise InputError(f"cannot read {path!r}: a path has no null character")
    return open(sys.stdin.fileno(), "rb", closefd=False) if path == "-" else open(path, "rb")


def as_text(file: io.BufferedReader) -> TextIO:
    """The unpacked and decoded stream, with plain newlines. Pass whatever is used of it through `check_text`."""
    data: Any = file
    if file.peek(2).startswith(b"\x1f\x8b"):
        import gzip

        data = gzip.GzipFile(fileobj=file)
    return io.TextIOWrapper(data, json.detect_encoding(data.peek(4)[:4]), errors="kubette.mark")


def check_text(text: str, source: str, first_line: int = 1) -> None:
    if "\0" in text:
        raise InputError(f"cannot read {source}: it is not a text file")
    if (position := text.find(INVALID)) >= 0:
        line = first_line + text.count("\n", 0, position)
        raise InputError(f"{source}:{line}: this line has bytes that are not valid text: save the file as UTF-8")


def read_text(path: FilePath) -> str:
    """The whole text of a file. Raises `InputError`."""
    source = source_name(path)
    with reading(source), open_bytes(path) as file, as_text(file) as stream:
        text = stream.read(MAX_FILE_BYTES + 1)
    if len(text) > MAX_FILE_BYTES:
        raise InputError(f"cannot read {source}: it is larger than {MAX_FILE_BYTES >> 20} MiB")
    check_text(text, source)
    return without_marks(text)


def without_marks(text: str) -> str:
    """Files that were joined have a byte-order mark at the start of each part."""
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n")


def read_documents(path: FilePath) -> list[Document]:
    """Each document that is not empty."""
    return parse_documents(read_text(path), source_name(path))


def parse_documents(text: str, source: str) -> list[Document]:
    json_error = None
    if _JSON_START.match(text):
        try:
            return list(_json_documents(text, source))
        except InputError as error:
            json_error = error  # it may yet be YAML, with JSON for its documents
    from kubette.formats.yaml_text import TextError, yaml_documents

    try:
        return [Document(source, line, value) for line, value in yaml_documents(text)]
    except TextError as error:
        raise json_error or InputError(f"{source}:{error.line}: {error.problem}") from None


def _json_documents(text: str, source: str) -> Iterator[Document]:
    decoder, line, counted, position = json.JSONDecoder(), 1, 0, 0
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        line, counted = line + text.count("\n", counted, space.end()), space.end()
        try:
            value, position = decoder.raw_decode(text, counted)
            check_depth(value)
        except json.JSONDecodeError as error:
            raise InputError(f"{source}:{error.lineno}: {error.msg}") from None
        except (RecursionError, ValueError) as error:
            raise InputError(f"{source}:{line}: {TOO_DEEP if type(error) is RecursionError else error}") from None
        yield Document(source, line, value)


def read_objects(paths: Iterable[FilePath]) -> list[Document]:
    """The Kubernetes objects in these files, and in the manifests anywhere under these folders."""
    return [found for path in paths for file in files_under(path) for found in objects_in(read_documents(file))]


def files_under(path: FilePath, suffixes: tuple[str, ...] = SUFFIXES) -> list[FilePath]:
    if path == "-" or not (folder := Path(path)).is_dir():
        return [path]
    files: list[FilePath] = [
        file
        for file in sorted(folder.rglob("*"))
        if file.name.lower().removesuffix(".gz").endswith(suffixes)
        and not any(part.startswith(".") for part in file.relative_to(folder).parts)
        and file.is_file()
    ]
    if not files:
        raise InputError(f"{folder} holds no {', '.join(suffixes)} file")
    return files


def objects_in(documents: Iterable[Document]) -> Iterator[Document]:
    """The objects in these documents, with lists opened and each header checked."""
    for document in documents:
        value = document.value
        if type(value) is list:
            yield from objects_in(document._replace(value=item) for item in value)
        elif type(value) is not dict:
            raise document.error("expected a Kubernetes object, with apiVersion, kind and metadata")
        elif str(value.get("kind")).endswith("List") and "items" in value and type(value["items"] or []) is list:
            yield from objects_in(document._replace(value=with_header(value, item)) for item in value["items"] or ())
        else:
            _check_header(document)
            yield document


def with_header(listing: dict[str, Any], item: Any) -> Any:
    """The items of a typed list, such as a PodList, leave out their own apiVersion and kind."""
    if type(item) is not dict or ("kind" in item and "apiVersion" in item):
        return item
    return {"apiVersion": listing.get("apiVersion"), "kind": str(listing.get("kind", "")).removesuffix("List")} | item


def _check_header(document: Document) -> None:
    obj = document.value
    for key in ("apiVersion", "kind"):
        if not obj.get(key) or type(obj[key]) is not str:
            raise document.error(f"the object has no {key}")
    metadata = obj.get("metadata")
    if type(metadata) is not dict or not (metadata.get("name") or metadata.get("generateName")):
        raise document.error(f"the {obj['kind']} has no metadata.name")
    for key in ("name", "generateName", "namespace"):
        if type(metadata.get(key) or "") is not str:
            raise document.error(f"metadata.{key} of the {obj['kind']} must be a string: put {metadata[key]} in quotes")
