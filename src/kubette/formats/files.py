"""Reads users' files however they were saved: gzip, a BOM, UTF-16, CRLF; YAML, JSON or JSON lines."""

from __future__ import annotations

import codecs
import json
import os
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from kubette.api.errors import InputError
from kubette.formats.json_text import TOO_DEEP, check_depth

MAX_FILE_BYTES = 256 << 20  # after decompression
SUFFIXES = (".yaml", ".yml", ".json")
FilePath = str | os.PathLike[str]
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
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


def read_text(path: FilePath) -> str:
    """With plain newlines. The path "-" is standard input. Raises `InputError`."""
    try:
        with open(sys.stdin.fileno(), "rb", closefd=False) if path == "-" else open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if data.startswith(b"\x1f\x8b"):
            data = _decompressed(data)
        if len(data) > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {MAX_FILE_BYTES >> 20} MiB")
        return decode_text(data)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"cannot read {source_name(path)}: {getattr(error, 'strerror', None) or error}") from None


def _decompressed(data: bytes) -> bytes:
    import gzip
    import io

    return gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_FILE_BYTES + 1)


def encoding_of(start: bytes) -> str:
    """From a file's first bytes. Without a BOM, UTF-16 shows by the zero in its first character."""
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    if len(start) > 1 and (start[0] == 0) != (start[1] == 0):
        return "utf-16-be" if start[0] == 0 else "utf-16-le"
    return "utf-8"


def decode_text(data: bytes) -> str:
    """Raises ValueError if the bytes are no text."""
    encoding = encoding_of(data[:4])
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        if encoding != "utf-8" or b"\0" in data:
            raise ValueError("it is not a text file") from None
        text = data.decode("cp1252", errors="replace")  # what Notepad calls ANSI
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    # Files that were joined have a BOM at the start of each part.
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
    """With lists opened, and each object's header checked."""
    for document in documents:
        value = document.value
        if type(value) is list:
            yield from objects_in(document._replace(value=item) for item in value)
        elif type(value) is not dict:
            raise document.error("expected a Kubernetes object, with apiVersion, kind and metadata")
        elif str(value.get("kind")).endswith("List") and "items" in value and type(value["items"] or []) is list:
            # The items of a typed list, such as a PodList, leave out their own header.
            header = {"apiVersion": value.get("apiVersion"), "kind": value["kind"].removesuffix("List")}
            items = (header | item if type(item) is dict else item for item in value["items"] or ())
            yield from objects_in(document._replace(value=item) for item in items)
        else:
            _check_header(document)
            yield document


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
