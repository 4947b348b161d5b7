"""Finds container logs under `<namespace>_<pod>_<uid>/<container>/`, and reads on from a position."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from kubette.node.kubelet.log_files import Record, log_files, parse_record

BATCH_BYTES = 512 << 10
_HEAD_BYTES = 256


class LogFile(NamedTuple):
    key: str  # stays the same when rotation renames the file
    file: BinaryIO
    size: int
    origin: dict[str, str]


def open_logs(root: Path) -> Iterator[LogFile]:
    """Each container's files, oldest first. One that vanishes or cannot be read hides no other."""
    for pod in _entries(root):
        if len(parts := pod.name.split("_")) == 3:
            for container in _entries(pod):
                origin = {"namespace": parts[0], "pod": parts[1], "pod_uid": parts[2], "container": container.name}
                with contextlib.ExitStack() as stack:
                    # All at once, so that a rotation while the first is being sent cannot hide one.
                    found = [_open(path, origin, stack) for path in log_files(container)]
                    yield from filter(None, found)


def _entries(folder: Path) -> list[Path]:
    try:
        return [folder / name for name in sorted(os.listdir(folder))]
    except OSError:
        return []


def _open(path: Path, origin: dict[str, str], stack: contextlib.ExitStack) -> LogFile | None:
    try:
        file = stack.enter_context(path.open("rb"))
        found, head = os.fstat(file.fileno()), file.readline(_HEAD_BYTES)
    except OSError:
        return None
    if len(head) < _HEAD_BYTES and not head.endswith(b"\n"):
        return None
    # An inode is used again once its file is gone, but hardly with the same first line.
    key = f"{origin['pod_uid']}/{origin['container']}/{found.st_ino}-{hashlib.sha256(head).hexdigest()[:16]}"
    return LogFile(key, file, found.st_size, origin)


def read_batch(log: LogFile, offset: int) -> tuple[list[Record], int]:
    """The next whole lines, with the parts of a long one joined, and the position after them."""
    log.file.seek(offset)
    records: list[Record] = []
    unfinished: dict[bytes, int] = {}  # by stream, the index of its partial record
    for line in log.file.readlines(BATCH_BYTES):
        if not line.endswith(b"\n"):
            break
        offset += len(line)
        if (record := parse_record(line)) is None:
            continue
        if (index := unfinished.pop(record.stream, len(records))) < len(records):
            records[index] = records[index]._replace(partial=record.partial, text=records[index].text + record.text)
        else:
            records.append(record)
        if record.partial:
            unfinished[record.stream] = index
    return records, offset
