"""What both ends of the kubelet's HTTP API agree on: its queries, its summary, and how kubette's own agent registers.

kubette's agent has two additions, which no real kubelet is asked for. `POD_IP_PORT` reaches a pod's IP where
port-forward reaches its loopback, and `SUMMARIES_PATH` answers for many nodes at once, since one agent may serve many.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping

import msgspec

from kubette.api.errors import bad_request, quote
from kubette.api.streams import LogOptions, StreamOptions
from kubette.api.times import parse_time, timestamp
from kubette.api.usage import RESOLUTION_SECONDS, Usage

REGISTRATION_VERSION = 2  # an agent of version 1 spoke a protocol of its own
SERVER_NAME = "kubette-node"
POD_IP_PORT = "podIPPort"
SUMMARIES_PATH = "/stats/summaries"
_LOG_FLAGS = ("follow", "previous", "timestamps")
_LOG_NUMBERS = {"sinceSeconds": "since_seconds", "tailLines": "tail_lines", "limitBytes": "limit_bytes"}
_STREAM_FLAGS = {"input": "stdin", "output": "stdout", "error": "stderr", "tty": "tty"}


class Registration(msgspec.Struct, frozen=True):
    """The value of the annotation by which an agent claims its Node."""

    version: int
    address: str
    port: int
    certificate: str  # the only one that the API server accepts from it
    cluster: str  # the fingerprint of the CA that the agent trusts


def fingerprint(ca_certificate: str) -> str:
    return hashlib.sha256("".join(ca_certificate.split()).encode()).hexdigest()


def log_query(options: LogOptions) -> list[tuple[str, str]]:
    query = [(name, "true") for name in _LOG_FLAGS if getattr(options, name)]
    numbers = {name: getattr(options, field) for name, field in _LOG_NUMBERS.items()}
    query += [(name, str(number)) for name, number in numbers.items() if number is not None]
    return query if options.since_time is None else [*query, ("sinceTime", timestamp(options.since_time))]


def parse_log_query(query: Mapping[str, str]) -> LogOptions:
    numbers = {}
    for name, field in _LOG_NUMBERS.items():
        if text := query.get(name):
            if not (text.isascii() and text.isdigit() and len(text) < 20):
                raise bad_request(f"{name} must be a whole number, not {quote(text)}")
            numbers[field] = int(text)
    try:
        since = parse_time(query["sinceTime"]) if query.get("sinceTime") else None
    except ValueError as error:
        raise bad_request(str(error)) from None
    follow, previous, timestamps = (query.get(name) in ("true", "1") for name in _LOG_FLAGS)
    return LogOptions(follow, previous, timestamps, since_time=since, **numbers)


def stream_query(options: StreamOptions) -> list[tuple[str, str]]:
    return [(name, "1") for name, field in _STREAM_FLAGS.items() if getattr(options, field)]


def parse_stream_query(query: Mapping[str, str]) -> StreamOptions:
    flags = {field: query.get(name) == "1" for name, field in _STREAM_FLAGS.items()}
    return StreamOptions(**flags | {"stderr": flags["stderr"] and not flags["tty"]})


class _Part(msgspec.Struct, rename="camel", omit_defaults=True, kw_only=True):
    pass


class CpuStats(_Part):
    time: str
    usage_nano_cores: int | None = None


class MemoryStats(_Part):
    time: str
    working_set_bytes: int | None = None


class Stats(_Part, kw_only=True):
    cpu: CpuStats | None = None
    memory: MemoryStats | None = None

    def set_usage(self, usage: Usage | None) -> None:
        if usage:
            self.cpu = CpuStats(timestamp(usage.at), usage.cpu)
            self.memory = MemoryStats(timestamp(usage.at), usage.memory)

    def usage(self) -> Usage | None:
        """Raises ValueError."""
        cpu, memory = self.cpu, self.memory
        if not cpu or not memory or cpu.usage_nano_cores is None or memory.working_set_bytes is None:
            return None
        return Usage(cpu.usage_nano_cores, memory.working_set_bytes, parse_time(cpu.time), RESOLUTION_SECONDS)


class NodeStats(Stats):
    node_name: str


class ContainerStats(Stats):
    name: str


class PodReference(_Part):
    name: str
    namespace: str
    uid: str


class PodStats(Stats):
    pod_ref: PodReference
    containers: list[ContainerStats] | None = None


class Summary(_Part):
    """The part of /stats/summary that is about CPU and memory."""

    node: NodeStats
    pods: list[PodStats] | None = None
