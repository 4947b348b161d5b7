"""The metrics of scheduling and preemption. The gauges are read off the queue on a scrape."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from kubette.telemetry.metrics import Family, Histogram, Sample, exponential

if TYPE_CHECKING:
    from kubette.scheduler.parts import Parts
    from kubette.scheduler.queue import Entry

_OUTCOME = ("profile", "result")
ATTEMPTS = Family("scheduler_schedule_attempts_total", "counter", "Attempts to schedule a pod.", _OUTCOME)
ATTEMPT_TIME = Family("scheduler_scheduling_attempt_duration_seconds", "histogram", "Deciding and binding.", _OUTCOME)
DECISION_TIME = Family("scheduler_scheduling_algorithm_duration_seconds", "histogram", "Deciding alone.")
POD_ATTEMPTS = Family("scheduler_pod_scheduling_attempts", "histogram", "The attempts that a bound pod needed.")
POD_TIME = Family(
    "scheduler_pod_scheduling_sli_duration_seconds",
    "histogram",
    "From a pod's first attempt until bound.",
    ("attempts",),
)
PENDING = Family("scheduler_pending_pods", "gauge", "Pods in each part of the queue.", ("queue",))
REFUSED = Family("scheduler_unschedulable_pods", "gauge", "Pods that wait for each plugin.", ("plugin", "profile"))
PREEMPTIONS = Family("scheduler_preemption_attempts_total", "counter", "Attempts to make room for a pod.")
VICTIMS = Family("scheduler_preemption_victims", "histogram", "The victims of a preemption.")
TIME_BUCKETS, POD_TIME_BUCKETS = exponential(0.001, 2, 15), exponential(0.01, 2, 20)
MANY_ATTEMPTS = 15  # higher counts share one label


class SchedulerMetrics:
    def __init__(self) -> None:
        self.deciding = Histogram(TIME_BUCKETS)
        self.preemptions = 0
        self.victims = Histogram(exponential(1, 2, 7))
        self.parts: Callable[[], Parts | None] = lambda: None  # weakly, so that a stopped scheduler's cache is freed
        self._attempts: dict[tuple[str, str], Histogram] = defaultdict(lambda: Histogram(TIME_BUCKETS))
        self._pod_times: dict[int, Histogram] = defaultdict(lambda: Histogram(POD_TIME_BUCKETS))
        self._pod_attempts = Histogram(exponential(1, 2, 5))

    def attempt_ended(self, entry: Entry, profile: str, result: str, began: float, now: float) -> None:
        self._attempts[profile, result].observe(now - began)
        if not entry.attempts:
            entry.first_tried = began
        entry.attempts += 1
        if result == "scheduled":
            self._pod_attempts.observe(entry.attempts)
            self._pod_times[min(entry.attempts, MANY_ATTEMPTS)].observe(now - entry.first_tried)

    def samples(self) -> Iterator[Sample]:
        for outcome, histogram in self._attempts.items():
            yield ATTEMPTS, outcome, histogram.count
            yield ATTEMPT_TIME, outcome, histogram
        for attempts, histogram in self._pod_times.items():
            yield POD_TIME, (f"{attempts}+" if attempts == MANY_ATTEMPTS else str(attempts),), histogram
        yield DECISION_TIME, (), self.deciding
        yield POD_ATTEMPTS, (), self._pod_attempts
        yield PREEMPTIONS, (), self.preemptions
        yield VICTIMS, (), self.victims
        yield from self._pending()

    def _pending(self) -> Iterator[Sample]:
        parts = self.parts()
        queues, refused = Counter[str](), Counter[tuple[str, str]]()
        for entry in parts.queue.entries.values() if parts and not parts.scope.stopped else ():
            is_unschedulable = entry.place == "unschedulable"
            queues["gated" if is_unschedulable and entry.gated else entry.place.removeprefix("error ")] += 1
            if is_unschedulable:
                refused.update((plugin, entry.pod.obj["spec"]["schedulerName"]) for plugin in entry.waits_for)
        for name in ("active", "backoff", "unschedulable", "gated"):
            yield PENDING, (name,), queues[name]
        for labels, count in refused.items():
            if labels[0].isidentifier():  # "no nodes" is no plugin
                yield REFUSED, labels, count
