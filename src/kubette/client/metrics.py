"""The metrics of work queues, leader election and the HTTP client."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Protocol
from weakref import WeakKeyDictionary

from kubette.telemetry.metrics import Family, Histogram, Sample, exponential

_NAME = ("name",)
DEPTH = Family("workqueue_depth", "gauge", "Keys that are waiting.", _NAME)
ADDS = Family("workqueue_adds_total", "counter", "Keys added.", _NAME)
RETRIES = Family("workqueue_retries_total", "counter", "Keys that failed and will be tried again.", _NAME)
WAITING = Family("workqueue_queue_duration_seconds", "histogram", "How long a key waited.", _NAME)
WORKING = Family("workqueue_work_duration_seconds", "histogram", "How long a key took.", _NAME)
UNFINISHED = Family("workqueue_unfinished_work_seconds", "gauge", "The ages of running keys, added up.", _NAME)
LONGEST = Family("workqueue_longest_running_processor_seconds", "gauge", "The age of the oldest running key.", _NAME)
LEADING = Family("leader_election_master_status", "gauge", "1 while this process holds the lease.", _NAME)
REQUESTS = Family("rest_client_requests_total", "counter", "Requests sent.", ("host", "method", "code"))
LATENCY = Family("rest_client_request_duration_seconds", "histogram", "Time until a response began.", ("host", "verb"))
QUEUE_BUCKETS = exponential(1e-8, 10, 10)
LATENCY_BUCKETS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60)


class _Queue(Protocol):
    def backlog(self) -> tuple[int, Collection[float]]:
        """How many keys wait, and for how many seconds each of the others has been running."""


class QueueSeries:
    """Of all the queues of one name."""

    def __init__(self) -> None:
        self.adds = self.retries = 0
        self.waiting, self.working = Histogram(QUEUE_BUCKETS), Histogram(QUEUE_BUCKETS)
        self.queues: WeakKeyDictionary[_Queue, None] = WeakKeyDictionary()


class QueueMetrics:
    def __init__(self) -> None:
        self._series: dict[str, QueueSeries] = {}

    def register(self, name: str, queue: _Queue) -> QueueSeries:
        series = self._series.setdefault(name.replace("-", "_").replace(" ", "_"), QueueSeries())
        series.queues[queue] = None
        return series

    def samples(self) -> Iterator[Sample]:
        for name, series in self._series.items():
            backlogs = [queue.backlog() for queue in series.queues]
            ages = [age for _, running in backlogs for age in running]
            yield DEPTH, (name,), sum(waiting for waiting, _ in backlogs)
            yield ADDS, (name,), series.adds
            yield RETRIES, (name,), series.retries
            yield WAITING, (name,), series.waiting
            yield WORKING, (name,), series.working
            yield UNFINISHED, (name,), sum(ages)
            yield LONGEST, (name,), max(ages, default=0)


class ElectionMetrics:
    def __init__(self) -> None:
        self.leading: dict[str, bool] = {}  # by the Lease's name

    def samples(self) -> Iterator[Sample]:
        return ((LEADING, (name,), int(leading)) for name, leading in self.leading.items())


class HttpMetrics:
    def __init__(self) -> None:
        self._requests: dict[tuple[str, str, int], int] = {}
        self._latencies: dict[tuple[str, str], Histogram] = {}
        self._last_code: int | None = None

    def count(self, host: str, method: str, code: int, seconds: float) -> None:
        """The code is 0 if no response came."""
        self._last_code = code
        self._requests[host, method, code] = self._requests.get((host, method, code), 0) + 1
        if (histogram := self._latencies.get((host, method))) is None:
            histogram = self._latencies[host, method] = Histogram(LATENCY_BUCKETS)
        histogram.observe(seconds)

    def health(self) -> str | None:
        if self._last_code == 401:
            return "the API server refuses the credentials"
        return "the API server did not answer the last request" if self._last_code == 0 else None

    def samples(self) -> Iterator[Sample]:
        for (host, method, code), count in self._requests.items():
            yield REQUESTS, (host, method, str(code or "<error>")), count
        for labels, histogram in self._latencies.items():
            yield LATENCY, labels, histogram
