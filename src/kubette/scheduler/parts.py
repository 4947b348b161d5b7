"""What the profiles and the built-in plugins of one scheduler share."""

from __future__ import annotations

import weakref
from collections import OrderedDict
from collections.abc import Hashable
from functools import cached_property
from typing import Any

from kubette.api.client import Client
from kubette.client.informer import Informer, Informers
from kubette.scheduler.config.loading import SchedulerConfig
from kubette.scheduler.cycle.permits import Permits
from kubette.scheduler.cycle.reports import Reporter
from kubette.scheduler.device_tracker import DeviceTracker
from kubette.scheduler.metrics import SchedulerMetrics
from kubette.scheduler.queue import Change, Queue
from kubette.scheduler.state.cache import Cache
from kubette.scheduler.state.columns import Columns
from kubette.scheduler.state.nominations import Nominations
from kubette.scheduler.state.pod_counts import PodCounts
from kubette.scheduler.state.pod_info import PodInfo
from kubette.tasks import Scope

MEMOS = 32


class Parts:
    def __init__(self, client: Client, scope: Scope, informers: Informers, config: SchedulerConfig) -> None:
        self.client, self.scope, self.informers = client, scope, informers
        self.watched: dict[str, Informer[Any]] = {}  # by the name that a plugin used
        self.cache = Cache()
        self.columns = Columns(self.cache)
        self.pod_counts = PodCounts(self.cache)
        self.nominations = Nominations(self.cache)
        self.queue = Queue(scope, config.first_backoff, config.max_backoff)
        self.permits = Permits(scope)
        self.reporter = Reporter(client, scope, events=config.events)
        self.preemption_enabled = True  # while this is false, a pod that fits nowhere only waits
        self.metrics = scope.metrics.get(SchedulerMetrics)
        self.metrics.parts = weakref.ref(self)
        self.rejection_numbers: dict[Any, int] = {}  # the built-in filters' few answers, so that a column can hold them
        self._memos: OrderedDict[Hashable, dict[int, tuple[int, Any]]] = OrderedDict()

    @cached_property
    def devices(self) -> DeviceTracker:
        return DeviceTracker(self.scope, self.informers, self.cache, self.queue)

    def memo(self, key: Hashable) -> dict[int, tuple[int, Any]]:
        """A cache of results by row. Each result is stored with the version of its node."""
        memo = self._memos[key] = self._memos.pop(key, {})
        if len(self._memos) > MEMOS:
            self._memos.popitem(last=False)
        return memo

    def nominate(self, pod: PodInfo, node_name: str) -> None:
        """Set or end a nomination. Ending one frees room, so the queue is told."""
        if self.nominations.set(pod, node_name):
            self.queue.notify(
                Change("pods", "delete", pod.obj, None),
                lambda other: other.priority <= pod.priority and other.uid != pod.uid,
            )

    def end_nomination(self, pod: PodInfo, placed_on: str) -> None:
        """A pod that takes the room set aside for it frees none."""
        if (nominated := self.nominations.node_of(pod)) == placed_on:
            self.nominations.set(pod, "")
        elif nominated:
            self.nominate(pod, "")
