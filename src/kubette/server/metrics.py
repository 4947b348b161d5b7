"""The server's own metrics. They are read off the requests in flight, and so cost those nothing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from kubette.registry.metrics import TARGET_LABELS, RequestMetrics
from kubette.server.wire.exchange import Exchange
from kubette.telemetry.metrics import Family, Sample

IN_FLIGHT = Family("apiserver_current_inflight_requests", "gauge", "HTTP requests being served.", ("request_kind",))
LONG_RUNNING = Family("apiserver_longrunning_requests", "gauge", "Open HTTP watches and streams.", TARGET_LABELS)


@dataclass(frozen=True)
class ServerMetrics:
    running: Iterable[Exchange]
    requests: RequestMetrics

    def samples(self) -> Iterator[Sample]:
        requests = [exchange.request for exchange in self.running]
        reading = [each.verb in ("get", "list", "head") for each in requests if not each.is_long_running]
        yield IN_FLIGHT, ("readOnly",), reading.count(True)
        yield IN_FLIGHT, ("mutating",), reading.count(False)
        for labels, count in Counter(
            self.requests.target_of(each) for each in requests if each.is_long_running
        ).items():
            yield LONG_RUNNING, labels, count
