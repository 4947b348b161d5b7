"""Finds the objects of a dump in files, folders and archives.

A file that is named must hold Kubernetes objects. A folder or an archive, such as a support bundle or the output of
must-gather, also holds logs and other things, which are skipped and counted. Archives are read as streams, and nothing
is unpacked to disk.
"""

from __future__ import annotations

import gzip
import io
import itertools
import os
import re
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any, TextIO, cast

from kubette.api.errors import InputError
from kubette.api.resource import Resource
from kubette.api.resources import HORIZONTAL_POD_AUTOSCALERS
from kubette.formats import files
from kubette.formats.files import Document, FilePath
from kubette.planner.dumps import reading
from kubette.planner.dumps.dump import RELEVANT
from kubette.planner.dumps.origin import Origin

SUFFIXES = (*files.SUFFIXES, ".jsonl", ".ndjson")
MAX_ARCHIVE_BYTES, MAX_ARCHIVE_FILES = 16 << 30, 1_000_000  # unpacked
# Is told the step under way, and how far it has come out of how much. A total of 0 is unknown.
Progress = Callable[[str, int, int], object]

_KINDS = {each.kind for each in RELEVANT}
_NAMES_A_KIND = re.compile(
    rf"""^[ \t-]{{0,2}}kind: ["']?({"|".join(_KINDS)})(List)?\b|"kind": ?"({"|".join(_KINDS)})?(List)?\"""", re.M
)
# Support bundles and Insights archives leave out apiVersion and kind, and tell them by the name below these folders.
_KIND_FOLDERS = ("cluster-resources", "storage", "config")
_BY_FILE_NAME = {
    name: resource
    for resource in (*RELEVANT, HORIZONTAL_POD_AUTOSCALERS)
    for name in (resource.plural, resource.singular, *(f"{short}s" for short in resource.short_names))
}


def silent(step: str, done: int, total: int) -> None:
    """The `Progress` that shows nothing."""


def read_manifests(path: FilePath) -> Iterator[Document]:
    """Every object with its line, lists opened. Nothing is skipped. Raises `InputError`."""
    for file in files.files_under(path, SUFFIXES):
        source = files.source_name(file)
        with files.reading(source), files.open_bytes(file) as data, files.as_text(data) as text:
            for document in reading.documents(text, text.read(reading.CHUNK), source, Origin()):
                yield from _objects(document)


def read_dump(paths: Iterable[FilePath], origin: Origin, progress: Progress = silent) -> Iterator[Document]:
    """Every object with its line, lists opened. Raises `InputError`."""
    for path in paths:
        source = files.source_name(path)
        if path != "-" and Path(path).is_dir():
            yield from _in_folder(Path(path), origin, progress)
            continue
        with files.reading(source), files.open_bytes(path) as data:
            size = os.fstat(data.fileno()).st_size if data.seekable() else 0
            for count, document in enumerate(_in_file(data, source, origin)):
                if count % 1000 == 0:
                    progress("Reading the dump", data.tell() if size else 0, size)
                yield document


def _in_file(file: io.BufferedReader, source: str, origin: Origin) -> Iterator[Document]:
    data = cast(io.BufferedReader, gzip.GzipFile(fileobj=file)) if file.peek(2).startswith(b"\x1f\x8b") else file
    start = data.peek(tarfile.BLOCKSIZE)
    if start.startswith(b"PK\x03\x04"):
        yield from _in_archive(_zip_members(file, source), source, origin)
    elif start[257:262] == b"ustar":
        yield from _in_archive(_tar_members(data), source, origin)
    else:
        with files.as_text(data) as text:
            for document in reading.documents(text, text.read(reading.CHUNK), source, origin):
                yield from _objects(document)


def _objects(document: Document) -> Iterable[Document]:
    """An object of an unknown kind need not have a name."""
    value = document.value
    if type(value) is dict and "items" not in value and type(value.get("kind")) is type(value.get("apiVersion")) is str:
        return (document,)
    document.check_depth()  # the parser's own limit differs between versions of Python
    return files.objects_in([document])


def _in_folder(folder: Path, origin: Origin, progress: Progress) -> Iterator[Document]:
    origin.is_bundle = True
    found = [path for path in sorted(folder.rglob("*")) if path.is_file()]
    for count, path in enumerate(found):
        progress("Reading the dump", count, len(found))
        if not _may_hold_objects(relative := path.relative_to(folder).as_posix()):
            origin.skipped_files += 1
            continue
        with files.reading(str(path)), files.open_bytes(path) as data, files.as_text(data) as text:
            yield from _in_member(text, PurePosixPath(folder.resolve().name, relative), str(path), origin)


Member = tuple[str, int, Callable[[], IO[bytes] | None]]  # its name, its size, and what opens it


def _tar_members(data: io.BufferedReader) -> Iterator[Member]:
    with tarfile.open(fileobj=data, mode="r|") as archive:
        for member in archive:
            if member.isfile():
                yield member.name, member.size, lambda member=member: archive.extractfile(member)  # type: ignore[misc]
        # tarfile takes a damaged or missing header for the end, which really has a second block of zeros.
        if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("the archive is damaged or cut short")
    while data.read(reading.CHUNK):  # gzip finds damage only at its end
        pass


def _zip_members(file: io.BufferedReader, source: str) -> Iterator[Member]:
    if not file.seekable():
        raise InputError(f"cannot read {source}: a zip archive must be a file, not a pipe")
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            if member.flag_bits & 1:
                raise InputError(f"cannot read {source}: it is encrypted")
            if not member.is_dir():
                yield member.filename, member.file_size, lambda member=member: archive.open(member)  # type: ignore[misc]


class _Forward(io.RawIOBase):
    """A member of a streamed archive, which fails if it is so much as asked whether it can seek."""

    def __init__(self, member: IO[bytes]) -> None:
        self._member = member

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._member.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _in_archive(members: Iterator[Member], source: str, origin: Origin) -> Iterator[Document]:
    origin.is_bundle, total = True, 0
    try:
        for count, (name, size, opened) in enumerate(members, 1):
            if (total := total + size) > MAX_ARCHIVE_BYTES or count > MAX_ARCHIVE_FILES:
                limits = f"{MAX_ARCHIVE_BYTES >> 30} GiB and {MAX_ARCHIVE_FILES:,} files"
                raise InputError(f"cannot read {source}: an archive is limited to {limits}")
            if _may_hold_objects(name) and (member := opened()):
                data = cast(io.BufferedReader, io.BufferedReader(_Forward(member)))
                with member, data, files.as_text(data) as text:
                    yield from _in_member(text, PurePosixPath(name), f"{source}/{name}", origin)
            else:
                origin.skipped_files += 1
    except (tarfile.TarError, zipfile.BadZipFile, NotImplementedError) as error:
        raise InputError(f"cannot read {source}: {error}") from None


def _may_hold_objects(name: str) -> bool:
    is_hidden = any(part.startswith(".") and part != ".." for part in PurePosixPath(name).parts)
    return not is_hidden and name.lower().removesuffix(".gz").endswith(SUFFIXES)


def _implied_by(path: PurePosixPath) -> tuple[Resource[Any] | None, bool]:
    """What the path says that the file holds, and whether it only says why that could not be listed."""
    for folder, name in itertools.pairwise(path.parts):
        stem = name.partition(".")[0]
        if folder in _KIND_FOLDERS and (resource := _BY_FILE_NAME.get(re.sub("-errors$|[-_]", "", stem))):
            return resource, stem.endswith("-errors")
    return None, False


def _in_member(text: TextIO, path: PurePosixPath, source: str, origin: Origin) -> Iterator[Document]:
    implied, is_errors = _implied_by(path)
    lists_before, found = origin.lists.total(), False
    start = text.read(reading.CHUNK)
    if implied and is_errors:
        if start.strip() not in ("", "null", "[]", "{}"):
            origin.refused.add(implied.kind)
    elif implied or "apiVersion" in start:
        try:
            for document in reading.documents(text, start, source, origin):
                for each in _objects_among(document, implied):
                    found = True
                    yield each
        except InputError:
            # To skip a broken list of pods would make the cluster look empty.
            if implied or _NAMES_A_KIND.search(start):
                raise
        is_list = start.lstrip().startswith(("[", "null")) or '"items"' in start
        if implied and is_list and origin.lists.total() == lists_before:
            origin.lists.setdefault(implied.kind, 0)
            found = True
    origin.skipped_files += not found and origin.lists.total() == lists_before


def _objects_among(document: Document, implied: Resource[Any] | None) -> Iterator[Document]:
    value = document.value
    if type(value) is list:
        document.check_depth()
        for item in value:
            yield from _objects_among(document._replace(value=item), implied)
    elif type(value) is dict and type(value.get("items")) is list:
        yield from _objects_among(
            document._replace(value=[files.with_header(value, e) for e in value["items"]]), implied
        )
    elif type(value) is dict and "metadata" in value:
        if implied and not (value.get("kind") and value.get("apiVersion")):
            value = {**value, "apiVersion": value.get("apiVersion") or implied.api_version, "kind": implied.kind}
        if type(kind := value.get("kind")) is str and (kind in _KINDS or (kind and value.get("apiVersion"))):
            yield from _objects(document._replace(value=value))
