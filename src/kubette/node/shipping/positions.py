"""How far each log file has been shipped, kept in a file so that another collector can carry on."""

from __future__ import annotations

import os
from pathlib import Path

import msgspec

from kubette.api.errors import InputError

FORMAT_VERSION = 1


class _Versioned(msgspec.Struct):
    version: int


class _Stored(_Versioned):
    offsets: dict[str, int]


def load_positions(path: Path) -> dict[str, int]:
    """Raises `InputError`, also if the file could not be written later."""
    advice = "delete it to ship every log again"
    try:
        content = path.read_bytes()
        if msgspec.json.decode(content, type=_Versioned).version > FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer kubette: upgrade, or {advice}")
        offsets = msgspec.json.decode(content, type=_Stored).offsets
    except FileNotFoundError:
        offsets = {}
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(f"cannot read the positions in {path} ({error}): {advice}") from None
    try:
        save_positions(path, offsets)
    except OSError as error:
        raise InputError(f"cannot write to {path}: {error.strerror}") from None
    return offsets


def save_positions(path: Path, offsets: dict[str, int]) -> None:
    staged = path.with_name(f"{path.name}.tmp")
    with staged.open("wb") as file:
        file.write(msgspec.json.encode(_Stored(FORMAT_VERSION, offsets)))
        file.flush()
        os.fsync(file.fileno())
    os.replace(staged, path)
