"""Container logs on disk, in CRI's format: lines of `<time> <stream> <F or P> <text>`, where P is a partial line."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

from kubette.api.times import micro_timestamp

_LOG_NAME = re.compile(r"(\d+)\.log(?:\.(\d+))?")


class Record(NamedTuple):
    time: bytes
    stream: bytes
    partial: bool
    text: bytes


def log_time(seconds: float) -> bytes:
    """Of fixed width, so that times compare as text."""
    return f"{micro_timestamp(seconds)[:-1]}000Z".encode()


def parse_record(line: bytes) -> Record | None:
    fields = line.removesuffix(b"\n").split(b" ", 3)
    return Record(fields[0], fields[1], fields[2] == b"P", fields[3]) if len(fields) == 4 else None


def log_files(folder: Path, attempt: int | None = None) -> list[Path]:
    """A container's files, oldest first: 0.log.1, 0.log.2, 0.log, 1.log."""
    try:
        matches = [match for name in os.listdir(folder) if (match := _LOG_NAME.fullmatch(name))]
    except OSError:
        return []
    matches.sort(key=lambda match: (int(match[1]), float(match[2] or "inf")))
    return [folder / match[0] for match in matches if attempt in (None, int(match[1]))]
