"""The backup file: gzip of JSON lines. The first is a header, and each other is [collection, object]."""

from __future__ import annotations

import contextlib
import gzip
import os
import tempfile
import zlib
from pathlib import Path
from typing import Any

import msgspec

from kubette.api.errors import InputError
from kubette.api.objects import Obj, key_of
from kubette.store.database import flush
from kubette.store.memory import MAX_OBJECT_BYTES, Snapshot

FORMAT, FORMAT_VERSION = "kubette-backup", 1


class _Header(msgspec.Struct):
    format: str
    version: int
    revision: int = 0
    objects: int = 0


class _Metadata(msgspec.Struct):
    name: str
    namespace: str = ""


def write_backup(path: Path, snapshot: Snapshot, revision: int) -> None:
    """The file is replaced atomically. Only its owner may read it, as it holds Secrets and the cluster's keys."""
    header = _Header(FORMAT, FORMAT_VERSION, revision, sum(map(len, snapshot.values())))
    try:
        _check_replaceable(path)
        descriptor, draft = tempfile.mkstemp(prefix="kubette-backup-", suffix=".partial", dir=path.parent)
        try:
            with open(descriptor, "wb") as file:
                with gzip.GzipFile("", "wb", 3, file, mtime=0) as packed:
                    packed.write(msgspec.json.encode(header) + b"\n")
                    for collection, objects in snapshot.items():
                        packed.writelines(msgspec.json.encode([collection, obj]) + b"\n" for obj in objects)
                file.flush()
                os.fsync(descriptor)
            os.replace(draft, path)
            flush(path.parent)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _check_replaceable(path: Path) -> None:
    if path.is_file() and not path.stat().st_size:
        return
    if path.exists() and not (path.is_file() and _begins_as_backup(path)):
        raise InputError(f"{path} is not a kubette backup, so it is kept: choose another path")


def _begins_as_backup(path: Path) -> bool:
    with contextlib.suppress(gzip.BadGzipFile, zlib.error, EOFError), gzip.open(path) as packed:
        return FORMAT.encode() in packed.readline(200)
    return False


def _entry(line: bytes) -> tuple[str, Obj]:
    collection, obj = msgspec.json.decode(line, type=tuple[str, dict[str, Any]])
    metadata = msgspec.convert(obj.get("metadata"), _Metadata)
    if not collection or "/" in collection + metadata.namespace:
        raise ValueError(f"invalid resource {collection!r} or namespace {metadata.namespace!r}")
    return collection, obj


def read_backup(path: Path) -> tuple[Snapshot, int]:
    """The objects, and the revision at which they were taken."""
    snapshot: dict[str, list[Obj]] = {}
    try:
        with gzip.open(path) as packed:
            lines = iter(lambda: packed.readline(2 * MAX_OBJECT_BYTES), b"")
            header = msgspec.json.decode(next(lines, b""), type=_Header)
            if header.format != FORMAT:
                raise ValueError("its header is another format's")
            if header.version > FORMAT_VERSION:
                raise InputError(f"{path} has format version {header.version}: upgrade kubette to restore it")
            for line in lines:
                collection, obj = _entry(line)
                snapshot.setdefault(collection, []).append(obj)
        if sum(len(set(map(key_of, objects))) for objects in snapshot.values()) != header.objects:
            raise ValueError("some of its objects are missing")
    except (gzip.BadGzipFile, zlib.error, EOFError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a whole kubette backup: {error}") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    return snapshot, header.revision
