"""Ships container logs at least once: a position moves only after the sink has acknowledged what lies before it."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
from collections.abc import Sequence
from pathlib import Path

from kubette.api.client import Client
from kubette.api.errors import ApiError, InputError
from kubette.api.objects import EMPTY, Obj, labels_of, uid_of
from kubette.api.pods import node_name_of
from kubette.api.resources import PODS
from kubette.api.times import parse_time
from kubette.node.kubelet.log_files import Record
from kubette.node.shipping.positions import load_positions, save_positions
from kubette.node.shipping.sinks import Rejected, Sink, SinkError, open_sink, otlp_attributes
from kubette.node.shipping.tailing import LogFile, open_logs, read_batch
from kubette.tasks import Scope
from kubette.telemetry.logs import Logger

FORMAT_VERSION = 1
POLL_SECONDS = 0.5
FIRST_RETRY, LAST_RETRY = 0.25, 5.0
METADATA_SECONDS, LOOKUP_SECONDS = 60, 2
_ATTRIBUTES = {
    "namespace": "k8s.namespace.name",
    "pod": "k8s.pod.name",
    "pod_uid": "k8s.pod.uid",
    "container": "k8s.container.name",
    "node": "k8s.node.name",
}

log = Logger("ship-logs")


class Shipper:
    def __init__(self, scope: Scope, logs: Path, positions: Path, sink: Sink, client: Client | None = None) -> None:
        """With a client, records also have their pod's labels and node. Raises `InputError`."""
        if not logs.is_dir():
            raise InputError(f"there is no folder of pod logs at {logs}")
        self._scope, self._logs, self._positions, self._sink, self._client = scope, logs, positions, sink, client
        self._offsets = load_positions(positions)
        self._metadata: dict[str, tuple[float, Obj]] = {}  # by pod UID, with the time at which it was read
        self._draining = False
        self._wake, self._finished = scope.signal(), scope.signal()
        self._drained = False

    async def run(self) -> None:
        """Until `drain` is called, and all that was written by then is acknowledged."""
        try:
            while not self._drained:
                last_round = self._draining
                await self._ship_all()
                self._drained = last_round
                if not self._draining:
                    self._wake.clear()
                    await self._scope.wait(self._wake, POLL_SECONDS, "periodic")
        finally:
            self._finished.set()

    async def drain(self, seconds: float) -> bool:
        """False if the time ran out first."""
        self._draining = True
        self._wake.set()
        await self._scope.wait(self._finished, seconds)
        return self._drained

    async def _ship_all(self) -> None:
        present: dict[str, str] = {}
        for found in open_logs(self._logs):
            present[found.key] = found.origin["pod_uid"]
            while (offset := self._offsets.get(found.key, 0)) < found.size:
                records, end = read_batch(found, offset)
                if end == offset:
                    break
                if records:
                    origin = found.origin | dict(await self._metadata_of(found))
                    for batch in self._sink.batches([_entry(record, origin) for record in records]):
                        await self._deliver(batch)
                self._offsets[found.key] = end
                await self._save()
        self._offsets = {key: offset for key, offset in self._offsets.items() if key in present}
        self._metadata = {uid: self._metadata[uid] for uid in present.values() if uid in self._metadata}

    async def _deliver(self, entries: Sequence[Obj]) -> None:
        for attempt in itertools.count():
            try:
                return await self._sink.send(entries)
            except Rejected as error:
                return log.error("Records were refused", error, records=len(entries), pod=entries[0]["pod"])
            except SinkError as error:
                if not attempt:
                    log.error("Records were not acknowledged, will retry", error, records=len(entries))
                await self._scope.sleep(max(error.retry_after, min(FIRST_RETRY * 2 ** min(attempt, 10), LAST_RETRY)))

    async def _save(self) -> None:
        try:
            await asyncio.to_thread(save_positions, self._positions, dict(self._offsets))
        except OSError as error:
            log.error("Positions were not saved, so records may be sent again", error)

    async def _metadata_of(self, found: LogFile) -> Obj:
        """Logs never wait long for the API server: they go with what was last known."""
        origin, now = found.origin, self._scope.now()
        read_at, metadata = self._metadata.get(origin["pod_uid"], (None, EMPTY))
        if self._client and (read_at is None or now - read_at >= METADATA_SECONDS):
            with contextlib.suppress(ApiError, TimeoutError):
                async with asyncio.timeout(LOOKUP_SECONDS):
                    pod = await self._client.get(PODS, origin["namespace"], origin["pod"])
                if uid_of(pod) == origin["pod_uid"]:
                    metadata = {"node": node_name_of(pod), "labels": labels_of(pod)}
            self._metadata[origin["pod_uid"]] = now, metadata
        return metadata


def _entry(record: Record, origin: Obj) -> Obj:
    time, stream, message = (part.decode(errors="replace") for part in (record.time, record.stream, record.text))
    return {"version": FORMAT_VERSION, "time": time, "stream": stream, "message": message, **origin}


def log_sink(target: str) -> Sink:
    return open_sink(target, "logs", _as_otlp)


def _as_otlp(entries: Sequence[Obj]) -> Obj:
    """A batch is of one container."""
    origin = entries[0]
    attributes = {name: origin[key] for key, name in _ATTRIBUTES.items() if key in origin}
    attributes |= {f"k8s.pod.label.{key}": value for key, value in origin.get("labels", EMPTY).items()}
    records = [
        {
            "timeUnixNano": str(_nanoseconds(entry["time"])),
            "body": {"stringValue": entry["message"]},
            "attributes": otlp_attributes({"log.iostream": entry["stream"]}),
        }
        for entry in entries
    ]
    scope = {"scope": {"name": "kubette"}, "logRecords": records}
    return {"resourceLogs": [{"resource": {"attributes": otlp_attributes(attributes)}, "scopeLogs": [scope]}]}


def _nanoseconds(time: str) -> int:
    """Zero, which OTLP reads as unknown, if it is no time."""
    try:
        return round(parse_time(time) * 1_000_000) * 1000
    except ValueError:
        return 0
