"""FlexVolume-style drivers: the executable `<directory>/<vendor>~<name>/<name>` serves the driver `<vendor>/<name>`."""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal
import stat
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import msgspec

from kubette.telemetry.logs import Logger

SCAN_SECONDS = 1.0
CALL_SECONDS = 30
OUTPUT_BYTES = 10 << 10

log = Logger("volume-plugins")


class DriverError(Exception):
    pass


class _Answer(msgspec.Struct):
    status: str
    message: str = ""


class PluginDirectory:
    def __init__(self, directory: Path | None) -> None:
        self.drivers: dict[str, tuple[Path, int]] = {}  # each executable, and when it was last changed
        self._directory = directory
        self._initialized: set[tuple[Path, int]] = set()

    async def watch(self, changed: Callable[[], None]) -> None:
        """In real time, since drivers come from outside."""
        while True:
            if self.scan():
                changed()
            await asyncio.sleep(SCAN_SECONDS)

    def scan(self) -> bool:
        """Whether anything changed. Any entry may vanish or turn unreadable at any step; it hides no other."""
        before, self.drivers = self.drivers, {}
        if directory := self._directory:
            try:
                names = sorted(os.listdir(directory))
            except OSError as error:
                names = []
                log.info(2, "Directory cannot be listed", err=str(error))
            for name in names:
                self._inspect(directory / name)
        return self.drivers != before

    def _inspect(self, folder: Path) -> None:
        executable = folder / folder.name.rpartition("~")[2]
        try:
            found = os.stat(executable)
        except OSError as error:
            log.info(4, "Entry was skipped", entry=folder.name, err=str(error))
            return
        if not folder.name.startswith(".") and stat.S_ISREG(found.st_mode) and found.st_mode & 0o111:
            self.drivers[folder.name.replace("~", "/")] = executable, found.st_mtime_ns

    async def call(self, name: str, *arguments: str) -> None:
        """Raises `DriverError`."""
        if (driver := self.drivers.get(name)) is None:
            where = f"{self._directory} has no" if self._directory else "--volume-plugin-dir is not set, so there is no"
            raise DriverError(f"no volume plugin matched: {where} driver {name}")
        if driver not in self._initialized:
            await self._run(driver[0], "init")
            self._initialized.add(driver)
        await self._run(driver[0], *arguments)

    async def _run(self, executable: Path, operation: str, *arguments: str) -> None:
        try:
            code, output = await _output_of(str(executable), operation, *arguments)
            answer = msgspec.json.decode(output, type=_Answer)
        except OSError as error:
            raise DriverError(f"{operation} command failed: {str(error) or 'it timed out'}") from None
        except msgspec.DecodeError:
            raise DriverError(f"{operation} command exited with {code} and gave no JSON status: {output!r}") from None
        if answer.status != "Success":
            raise DriverError(f"{operation} command failed, status: {answer.status}, reason: {answer.message}")


async def _output_of(*command: str) -> tuple[int, str]:
    """Whatever the command leaves in its process group ends with it. Raises OSError."""
    env = {"PATH": os.environ.get("PATH", os.defpath)}
    with tempfile.TemporaryFile() as output:
        process = await asyncio.create_subprocess_exec(
            *command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.DEVNULL,
            env=env,
            start_new_session=True,
        )
        try:
            code = await asyncio.wait_for(process.wait(), CALL_SECONDS)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        output.seek(0)
        return code, output.read(OUTPUT_BYTES).decode(errors="replace")
