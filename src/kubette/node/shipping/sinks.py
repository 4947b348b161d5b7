"""Where log records and usage samples go: a JSON-lines file, or an OTLP/HTTP endpoint."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol
from urllib.parse import urlsplit

import msgspec

from kubette.api.errors import InputError
from kubette.api.objects import Obj

if TYPE_CHECKING:
    import aiohttp

REQUEST_SECONDS = 30


class SinkError(Exception):
    """The records were not acknowledged."""


class Sink(Protocol):
    async def send(self, records: Sequence[Obj]) -> None:
        """Returns once they are acknowledged. Raises `SinkError`."""

    async def close(self) -> None: ...


def open_sink(target: str, signal: str, as_otlp: Callable[[Sequence[Obj]], Obj]) -> Sink:
    """`signal` is "logs" or "metrics". A URL with no path gets OTLP's usual one. Raises `InputError`."""
    if "://" not in target:
        return FileSink(target)
    try:
        url = urlsplit(target)
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise InputError(f"cannot send {signal} to {target}: expected a file, or an http or https URL")
    return OtlpSink(target if url.path.strip("/") else url._replace(path=f"/v1/{signal}").geturl(), as_otlp)


class FileSink:
    def __init__(self, path: str) -> None:
        self._path = path
        try:
            self._append(b"")
        except OSError as error:
            raise InputError(f"cannot write to {path}: {error.strerror}") from None

    async def send(self, records: Sequence[Obj]) -> None:
        try:
            await asyncio.to_thread(self._append, msgspec.json.Encoder().encode_lines(records))
        except OSError as error:
            raise SinkError(f"cannot write to {self._path}: {error.strerror}") from None

    def _append(self, lines: bytes) -> None:
        with open(self._path, "ab") as file:
            if not os.path.isfile(self._path):  # a pipe or a terminal
                file.write(lines)
                return
            if file.tell() and not self._ends_a_line():
                lines = b"\n" + lines  # a crash cut the last record short; it will be sent again
            file.write(lines)
            file.flush()
            os.fsync(file.fileno())

    def _ends_a_line(self) -> bool:
        with open(self._path, "rb") as file:
            file.seek(-1, os.SEEK_END)
            return file.read() == b"\n"

    async def close(self) -> None:
        pass


class OtlpSink:
    def __init__(self, url: str, as_otlp: Callable[[Sequence[Obj]], Obj]) -> None:
        self._url, self._as_otlp = url, as_otlp
        self._session: aiohttp.ClientSession | None = None

    async def send(self, records: Sequence[Obj]) -> None:
        import aiohttp

        self._session = self._session or aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=REQUEST_SECONDS))
        body, headers = msgspec.json.encode(self._as_otlp(records)), {"Content-Type": "application/json"}
        try:
            async with self._session.post(self._url, data=body, headers=headers, allow_redirects=False) as response:
                if not 200 <= response.status < 300:
                    raise SinkError(f"the endpoint answered {response.status}")
        except (aiohttp.ClientError, TimeoutError) as error:
            raise SinkError(f"the endpoint did not answer: {str(error) or 'timed out'}") from None

    async def close(self) -> None:
        if self._session:
            await self._session.close()


def otlp_attributes(values: Mapping[str, str]) -> list[Obj]:
    return [{"key": key, "value": {"stringValue": value}} for key, value in values.items()]
