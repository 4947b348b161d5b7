"""Where log records and usage samples go: a JSON-lines file, or an OTLP/HTTP endpoint."""

from __future__ import annotations

import asyncio
import email.utils
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol
from urllib.parse import unquote

import msgspec

from kubette.api.errors import InputError
from kubette.api.objects import Obj
from kubette.formats.urls import http_url
from kubette.telemetry.logs import Logger

if TYPE_CHECKING:
    import aiohttp

REQUEST_SECONDS = 30
REQUEST_BYTES = 1_000_000  # below the megabyte that proxies commonly allow
REPLY_BYTES = 64 << 10
RETRYABLE = (429, 502, 503, 504)
_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+=[^\0\r\n]*", re.ASCII)

log = Logger("export")


class SinkError(Exception):
    """The records were not acknowledged, and may be sent again."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Rejected(Exception):
    """Some or all of the records were refused, and must not be sent again."""


class Sink(Protocol):
    def batches(self, records: Sequence[Obj]) -> Iterator[Sequence[Obj]]:
        """The records, in parts that are small enough to send."""

    async def send(self, records: Sequence[Obj]) -> None:
        """Returns once they are acknowledged. Raises `SinkError` or `Rejected`."""

    async def close(self) -> None: ...


def open_sink(target: str, signal: str, as_otlp: Callable[[Sequence[Obj]], Obj]) -> Sink:
    """`signal` is "logs" or "metrics". A URL with no path gets OTLP's usual one. Raises `InputError`."""
    if "://" not in target:
        return FileSink(target)
    if not (url := http_url(target)):
        raise InputError(f"cannot send {signal} to {target}: expected a file, or an http or https URL")
    endpoint = target if url.path.strip("/") else url._replace(path=f"/v1/{signal}").geturl()
    own = f"OTEL_EXPORTER_OTLP_{signal.upper()}_HEADERS"
    return OtlpSink(endpoint, _headers(own if os.environ.get(own) else "OTEL_EXPORTER_OTLP_HEADERS"), as_otlp)


def _headers(variable: str) -> dict[str, str]:
    headers = {}
    for pair in filter(str.strip, os.environ.get(variable, "").split(",")):
        name, equals, value = (unquote(part.strip()) for part in pair.partition("="))
        if not _HEADER.fullmatch(name + equals + value):  # the message leaves it out, since it may be a secret
            raise InputError(f"cannot read {variable}: expected NAME=VALUE pairs with commas between them")
        headers[name.lower()] = value
    return headers | {"content-type": "application/json"}


class FileSink:
    def __init__(self, path: str) -> None:
        self._path = path
        try:
            self._append(b"")
        except OSError as error:
            raise InputError(f"cannot write to {path}: {error.strerror}") from None

    def batches(self, records: Sequence[Obj]) -> Iterator[Sequence[Obj]]:
        yield records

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
    def __init__(self, url: str, headers: Mapping[str, str], as_otlp: Callable[[Sequence[Obj]], Obj]) -> None:
        self._url, self._headers, self._as_otlp = url, headers, as_otlp
        self._session: aiohttp.ClientSession | None = None

    def _encode(self, records: Sequence[Obj]) -> bytes:
        return msgspec.json.encode(self._as_otlp(records))

    def batches(self, records: Sequence[Obj]) -> Iterator[Sequence[Obj]]:
        """A log line that is too long for one request becomes several records."""
        if len(self._encode(records)) <= REQUEST_BYTES:
            yield records
        elif middle := len(records) // 2:
            yield from self.batches(records[:middle])
            yield from self.batches(records[middle:])
        elif len(line := records[0].get("message", "")) > REQUEST_BYTES // 100:
            for half in (line[: len(line) // 2], line[len(line) // 2 :]):
                yield from self.batches([{**records[0], "message": half}])
        else:
            yield records

    async def send(self, records: Sequence[Obj]) -> None:
        import aiohttp

        self._session = self._session or aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=REQUEST_SECONDS))
        body, reply = self._encode(records), b""
        try:
            async with self._session.post(self._url, data=body, headers=self._headers, allow_redirects=False) as answer:
                while part := await answer.content.read(REPLY_BYTES - len(reply)):
                    reply += part
        except (aiohttp.ClientError, TimeoutError) as error:
            raise SinkError(f"the endpoint did not answer: {str(error) or 'timed out'}") from None
        if answer.status in RETRYABLE:
            raise SinkError(f"the endpoint answered {answer.status}", _seconds(answer.headers.get("Retry-After", "")))
        if not 200 <= answer.status < 300:
            raise Rejected(f"the endpoint answered {answer.status}: {reply[:200].decode(errors='replace')}")
        _check_partial_success(reply)

    async def close(self) -> None:
        if self._session:
            await self._session.close()


def _seconds(retry_after: str) -> float:
    """The header holds either seconds or a date."""
    if retry_after.isdecimal():
        return float(retry_after[:9])
    try:
        return email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time()
    except ValueError:
        return 0


class _PartialSuccess(msgspec.Struct, rename="camel"):
    rejected_log_records: int = 0
    rejected_data_points: int = 0
    error_message: str = ""


class _Reply(msgspec.Struct, rename="camel"):
    partial_success: _PartialSuccess | None = None


def _check_partial_success(reply: bytes) -> None:
    try:
        partial = msgspec.json.decode(reply, type=_Reply, strict=False).partial_success  # a count may be text
    except ValueError:
        return
    if partial and (count := partial.rejected_log_records or partial.rejected_data_points):
        raise Rejected(f"the endpoint rejected {count} of them: {partial.error_message}")
    if partial and partial.error_message:
        log.error("The endpoint took all records, with a warning", warning=partial.error_message)


def otlp_attributes(values: Mapping[str, str]) -> list[Obj]:
    return [{"key": key, "value": {"stringValue": value}} for key, value in values.items()]
