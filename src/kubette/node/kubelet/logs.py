"""Writes a container's output to files that rotate by size, and reads it back."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import AsyncGenerator, Callable
from pathlib import Path
from typing import BinaryIO

from kubette.api.streams import STDERR, STDOUT, LogOptions
from kubette.node.kubelet.log_files import log_files, log_time, parse_record
from kubette.node.settings import NodeSettings
from kubette.telemetry.logs import Logger

LONGEST_PARTIAL = 16 << 10
READ_BYTES = 256 << 10
_STREAMS = {STDOUT: b"stdout", STDERR: b"stderr"}

log = Logger("node")


class LogWriter:
    def __init__(self, path: Path, settings: NodeSettings, now: Callable[[], float]) -> None:
        self.path, self._settings, self._now = path, settings, now
        self.rotations = 0
        self.closed = False
        self._partial = {STDOUT: b"", STDERR: b""}
        self._changed = asyncio.Event()
        self._failing = False
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open("wb", buffering=0)

    def write(self, channel: int, data: bytes) -> None:
        lines, newline, self._partial[channel] = (self._partial[channel] + data).rpartition(b"\n")
        if newline:
            self._append(channel, b"F", lines)
        if len(self._partial[channel]) >= LONGEST_PARTIAL:
            self._flush(channel)

    def close(self) -> None:
        if not self.closed:
            for channel in _STREAMS:
                self._flush(channel)
            self._file.close()
            self.closed = True
            self._changed.set()

    async def changed(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    def _flush(self, channel: int) -> None:
        text, self._partial[channel] = self._partial[channel], b""
        if text:
            self._append(channel, b"P", text)

    def _append(self, channel: int, tag: bytes, lines: bytes) -> None:
        prefix = b" ".join((log_time(self._now()), _STREAMS[channel], tag, b""))
        try:
            if self._file.tell() >= self._settings.log_file_bytes:
                self._rotate()
            self._file.write(prefix + lines.replace(b"\n", b"\n" + prefix) + b"\n")
            self._failing = False
        except OSError as error:  # a full disk must not stop the container
            if not self._failing:
                log.error("Container output was lost", error, file=str(self.path))
            self._failing = True
        self._changed.set()

    def _rotate(self) -> None:
        self.path.rename(self.path_of(self.rotations + 1))
        full, self._file = self._file, self.path.open("wb", buffering=0)
        full.close()
        self.rotations += 1
        self.path_of(self.rotations + 1 - self._settings.log_files).unlink(missing_ok=True)

    def path_of(self, rotation: int) -> Path:
        return self.path.with_name(f"{self.path.name}.{rotation}")

    def file_after(self, rotations: int) -> tuple[Path, int]:
        """The oldest file left that was begun after so many rotations, and the count when it was begun."""
        begun = max(rotations + 1, self.rotations + 1 - self._settings.log_files)
        return self.path if begun == self.rotations else self.path_of(begun + 1), begun


async def read_log(path: Path, writer: LogWriter | None, options: LogOptions) -> AsyncGenerator[bytes, None]:
    """Across all the files that rotation has left. With the writer, it can follow."""
    render, rotations = _Renderer(options), writer.rotations if writer else 0
    with contextlib.ExitStack() as stack:
        files: list[BinaryIO] = [
            stack.enter_context(each.open("rb")) for each in log_files(path.parent, int(path.stem))
        ]
        if options.tail_lines is not None:
            _seek_to_tail(files, options.tail_lines)
        for file, size in [(file, os.fstat(file.fileno()).st_size) for file in files]:
            while file.tell() < size and (lines := file.readlines(READ_BYTES)):
                if text := render(lines):
                    yield text
                await asyncio.sleep(0)
        while options.follow and writer and files:
            if lines := files[-1].readlines(READ_BYTES):
                if text := render(lines):
                    yield text
                await asyncio.sleep(0)
            elif rotations < writer.rotations:
                stack.close()
                following, rotations = writer.file_after(rotations)
                files = [stack.enter_context(following.open("rb"))] if following.exists() else []
            elif writer.closed:
                return
            else:
                await writer.changed()


def _seek_to_tail(files: list[BinaryIO], wanted: int) -> None:
    for file in reversed(files):
        content = file.read() if wanted else b""
        position = len(content) if wanted else file.seek(0, os.SEEK_END)
        while wanted and position:
            position, wanted = content.rfind(b"\n", 0, position - 1) + 1, wanted - 1
        file.seek(position)


class _Renderer:
    def __init__(self, options: LogOptions) -> None:
        self._since = b"" if options.since_time is None else log_time(max(options.since_time, 0))
        self._timestamps, self._at_line_start = options.timestamps, True

    def __call__(self, lines: list[bytes]) -> bytes:
        parts = []
        for line in lines:
            if (record := parse_record(line)) and record.time >= self._since:
                if self._timestamps and self._at_line_start:
                    parts.append(record.time + b" ")
                parts.append(record.text if record.partial else record.text + b"\n")
                self._at_line_start = not record.partial
        return b"".join(parts)
