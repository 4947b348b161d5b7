"""Upstream #65084: the log collector drains within its 60 s grace period."""

import json
from pathlib import Path

import pytest
from aiohttp import web

from kubette.api.errors import InputError
from kubette.api.streams import STDERR, STDOUT
from kubette.node.kubelet.logs import LogWriter
from kubette.node.settings import NodeSettings
from kubette.node.shipping.positions import load_positions
from kubette.node.shipping.shipper import Shipper, log_sink
from tests.node.support import collector, pod

FIXTURES = Path(__file__).parents[1] / "fixtures"


class SlowSink:
    def __init__(self, scope, seconds=0):
        self.scope, self.seconds, self.messages = scope, seconds, []

    def batches(self, records):
        return [records]

    async def send(self, records):
        await self.scope.sleep(self.seconds)
        self.messages += [record["message"] for record in records]


@pytest.fixture
def yard(plane, tmp_path):
    class Yard:
        writers = []

        def log(self, name="p", uid="uid", **settings):
            self.writers.append(
                LogWriter(tmp_path / f"default_{name}_{uid}/main/0.log", NodeSettings(**settings), lambda: 0)
            )
            return self.writers[-1]

        def start(self, sink, client=None):
            self.scope = plane.scope.child("shipper")
            self.shipper = Shipper(self.scope, tmp_path, tmp_path / "positions.json", sink, client)
            self.scope.spawn(self.shipper.run(), "shipper")
            return sink

        def drain(self):
            return self.scope.spawn(self.shipper.drain(59), "drain")

    yield Yard()
    for writer in Yard.writers:
        writer.close()


async def test_a_backlog_of_45_seconds_is_delivered(yard, plane):
    """Draining may take longer than the default grace period of 30 s (kubernetes#65084)."""
    for name in "abc":
        yard.log(name, name).write(STDOUT, f"{name}\n".encode())
    sink = yard.start(SlowSink(plane.scope, 15))
    draining = yard.drain()
    await plane.advance(30)
    assert not draining.done()
    await plane.advance(15)
    assert (draining.result(), sink.messages) == (True, ["a", "b", "c"])


async def test_what_a_silent_sink_never_acknowledged_is_sent_by_the_replacement(yard, plane):
    """Lines that were in flight at shutdown must not be lost (kubernetes#65084)."""
    log = yard.log()
    log.write(STDOUT, b"acknowledged\n")
    sink = yard.start(SlowSink(plane.scope))
    await plane.settle()
    sink.seconds = 10**6
    log.write(STDOUT, b"one\ntwo\n")
    draining = yard.drain()
    await plane.advance(59)
    assert draining.result() is False
    await yard.scope.stop()
    replacement = yard.start(SlowSink(plane.scope))
    await plane.settle()
    assert (sink.messages, replacement.messages) == (["acknowledged"], ["one", "two"])


async def test_with_nothing_to_send_it_ends_at_once(yard, plane):
    """A long grace period must not delay a shutdown that has nothing to drain (kubernetes#65084)."""
    yard.start(SlowSink(plane.scope))
    await plane.settle()
    draining = yard.drain()
    await plane.settle()
    assert draining.result() is True


async def test_rotation_neither_loses_nor_repeats_and_long_lines_are_joined(yard, plane):
    log, sink = yard.log(log_file_bytes=30_000), yard.start(SlowSink(plane.scope))
    log.write(STDOUT, b"x" * 20_000)
    log.write(STDERR, b"between\n")
    log.write(STDOUT, b"x" * 20_000 + b"\n")
    await plane.advance(1)
    log.write(STDOUT, b"after\n")
    await plane.advance(1)
    assert (log.rotations, sink.messages) == (1, ["x" * 40_000, "between", "after"])


async def test_a_file_gets_records_with_the_pods_metadata(yard, plane, tmp_path):
    uid = (await plane.create(pod(labels={"app": "a"})))["metadata"]["uid"]
    yard.log(uid=uid).write(STDOUT, b"hello\n")
    (tmp_path / "out").write_text('{"cut short')
    yard.start(log_sink(str(tmp_path / "out")), plane.client)
    await plane.settle()
    expected = json.loads((FIXTURES / "log-record-v1.json").read_text()) | {"pod_uid": uid}
    assert json.loads((tmp_path / "out").read_text().splitlines()[1]) == expected


def lines_of(requests):
    scopes = (request.body["resourceLogs"][0]["scopeLogs"][0] for request in requests)
    return [record["body"]["stringValue"] for scope in scopes for record in scope["logRecords"]]


async def shipped(yard, plane, *replies, seconds=5):
    async with collector("/v1/logs", *replies) as (url, requests):
        sink = yard.start(log_sink(url))
        await plane.advance(seconds)
        await yard.scope.stop()
        await sink.close()
    return requests


@pytest.mark.parametrize(
    ("status", "reply", "told"),
    [
        (400, {"message": "bad"}, "answered 400"),
        (413, {}, "answered 413"),
        (500, {}, "answered 500"),
        (
            200,
            {"partialSuccess": {"rejectedLogRecords": "1", "errorMessage": "too old"}},
            "rejected 1 of them: too old",
        ),
    ],
)
async def test_a_refusal_is_told_and_holds_up_no_other_pod(yard, plane, caplog, status, reply, told):
    for name in "ab":
        yard.log(name, name).write(STDOUT, f"{name}\n".encode())
    assert lines_of(await shipped(yard, plane, web.json_response(reply, status=status))) == ["a", "b"]
    assert told in caplog.text


@pytest.mark.parametrize(("seconds", "tries"), [(29, 1), (30, 2)])
async def test_retry_after_is_honoured(yard, plane, seconds, tries):
    yard.log().write(STDOUT, b"hello\n")
    busy = web.Response(status=429, headers={"Retry-After": "30"})
    assert len(await shipped(yard, plane, busy, seconds=seconds)) == tries


async def test_a_request_is_bounded_by_its_encoded_size(yard, plane):
    text = b"\1" * 300_000 + b"\n" + b"x\n" * 9000
    yard.log().write(STDOUT, text)
    requests = await shipped(yard, plane, seconds=0)
    assert max(request.size for request in requests) <= 1_000_000
    assert "".join(lines_of(requests)) == text.decode().replace("\n", "")


async def test_headers_come_from_the_environment(yard, plane, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Basic%20YQ==, tenant = a")
    yard.log().write(STDOUT, b"hello\n")
    (request,) = await shipped(yard, plane)
    assert (request.headers["Authorization"], request.headers["Tenant"]) == ("Basic YQ==", "a")
    for bad in ("secret", "a=b%0D%0Ac: d"):
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_LOGS_HEADERS", bad)
        with pytest.raises(InputError, match="cannot read OTEL_EXPORTER_OTLP_LOGS_HEADERS"):
            log_sink("http://127.0.0.1:1")


async def test_an_otlp_endpoint_is_tried_until_it_acknowledges(yard, plane):
    yard.log().write(STDERR, b"hello\n")
    first, second = (request.body for request in await shipped(yard, plane, web.Response(status=503)))
    (logs,) = second["resourceLogs"]
    assert first == second
    assert {"key": "k8s.pod.name", "value": {"stringValue": "p"}} in logs["resource"]["attributes"]
    assert logs["scopeLogs"][0]["logRecords"][0]["body"] == {"stringValue": "hello"}


def test_stored_positions(tmp_path):
    (path := tmp_path / "positions.json").write_bytes((FIXTURES / "positions-v1.json").read_bytes())
    assert load_positions(path) == {"uid/main/1234-0123456789abcdef": 42}
    for text, complaint in (('{"version": 2}', "newer kubette"), ("[", "cannot read the positions")):
        path.write_text(text)
        with pytest.raises(InputError, match=complaint):
            load_positions(path)
        assert path.read_text() == text


@pytest.mark.parametrize("target", ["ftp://127.0.0.1", "http://", "http://127.0.0.1:port"])
def test_a_bad_sink_is_refused(target):
    with pytest.raises(InputError, match="expected a file"):
        log_sink(target)
