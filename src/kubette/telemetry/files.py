"""The file behind a log."""

from __future__ import annotations

import os


class AppendingFile:
    """Each record is one write at the file's current end, so others may append to it, or truncate it in place."""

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
