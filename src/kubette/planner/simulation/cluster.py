"""A dump, running in the real API server, scheduler and controllers under a frozen clock."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from typing import Any

from kubette.api.objects import Obj, dig, key_of, revision_of, uid_of, with_metadata
from kubette.api.pods import is_finished, node_name_of
from kubette.api.resource import Resource
from kubette.api.resources import PODS, STORAGE_CLASSES
from kubette.api.times import timestamp
from kubette.cluster.options import Options
from kubette.cluster.wiring.identity import OWN_USERS
from kubette.cluster.wiring.parts import Parts
from kubette.controllers.names import CONTROLLERS
from kubette.controllers.settings import Settings
from kubette.node.settings import NodeSettings
from kubette.planner.changes.questions import Change
from kubette.planner.dumps.assumed_storage import topology_labels
from kubette.planner.dumps.dump import WORKLOADS, Dump, made_up_uid, template_of
from kubette.planner.dumps.notes import Gap
from kubette.planner.dumps.serving import starting_from
from kubette.planner.dumps.sources import Progress
from kubette.planner.simulation.controllers import controllers_for
from kubette.planner.simulation.existing_pods import ExistingPodGuard
from kubette.planner.simulation.inheritance import Inheritance
from kubette.planner.simulation.kubelet_watch import KubeletWatch
from kubette.planner.simulation.outcomes import Outcomes, PodResult
from kubette.planner.simulation.replacements import AbsentControllers
from kubette.planner.simulation.workloads import Workloads
from kubette.scheduler.engine import Engine
from kubette.scheduler.plugins.preemption.plugin import DefaultPreemption
from kubette.store import Change as StoreChange
from kubette.tasks import NotSettled

PATIENCE = 660  # seconds without news after which nothing more is expected: a Job's longest backoff, and a minute
MAX_SHORT_LIVED = 1000  # pods that come and go, beyond one for each pod there is
_NO_REST = Gap("The cluster never came to rest", "Look for controllers that undo each other's work.", is_in_dump=False)


class Simulation:
    engine: Engine

    def __init__(self, dump: Dump, change: Change, progress: Progress) -> None:
        self.dump, self.notes, self.progress = dump, dump.notes, progress
        self.node_states: dict[str, str] = {}  # what the change has made of nodes
        self.shrunk: dict[str, None] = {}  # the nodes that --shrink removes
        self.stranded: set[str] = set()  # the UIDs of pods that stay on a lost node
        self.never_leaving: dict[str, tuple[Obj, str]] = {}  # by UID: the pods that a drain waits for for ever, and why
        self._on_node: defaultdict[str, dict[tuple[str, str], None]] | None = None
        owners = [*(obj for kind in WORKLOADS for obj in dump.all(kind)), *(each.obj for each in change.apply)]
        self._patience = PATIENCE + max((dig(obj, "spec", "minReadySeconds") or 0 for obj in owners), default=0)
        needed = set(controllers_for(dump, change))
        self._awaits_replicas = bool(change.drain or change.shrink or "deployment" in needed)
        classes = [*dump.all(STORAGE_CLASSES), *(obj for obj in change.incoming if obj["kind"] == STORAGE_CLASSES.kind)]
        options = Options(
            disable=["scheduler", *(name for name in CONTROLLERS if name not in needed)],
            seed=change.question.seed,
            frozen_at=dump.time,
            serve=False,
            events=False,
            unvalidated_users=[OWN_USERS["cluster"][0]],
            controllers=Settings(provisions_for=topology_labels(dump, classes)),
            node=NodeSettings(events=False),
            scheduler_config=change.scheduling.config,
        )
        self.parts = Parts(starting_from(dump, options))

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Enters once the cluster has caught up with the dump, in which no pod is preempted."""
        self.progress("Starting the cluster", 0, 0)
        async with self.parts.running(self._prepare):
            self.parts.start("scheduler")
            assert self.parts.scheduler is not None
            self.engine = self.parts.scheduler.engine()
            with self.without_preemption():
                await self.engine.ready.wait()
                await self.rest()
            yield

    def _prepare(self, parts: Parts) -> None:
        self.cache, self.client = parts.store.cache, parts.client
        self.cache.keep_short_history()
        ExistingPodGuard(self.dump, parts.registry, self.notes)
        self.outcomes = Outcomes(self.dump, parts.registry, self.progress, self._preemptor_of)
        self.workloads = Workloads(self.dump, self.cache)
        self._inheritance = Inheritance(self.dump, parts.registry)
        self.kubelet = KubeletWatch(parts, self.pods_on, self._needs_start)
        self._absent_controllers = AbsentControllers(parts, self.dump, self.outcomes)

    def _needs_start(self, pod: Obj) -> bool:
        """To start a pod costs more than to place it. So a replica that nothing waits for only counts as ready.

        Evictions and rollouts wait for replicas. Other controllers wait for their own pods. And a node may refuse a
        pod that bypassed the scheduler or names an operating system.
        """
        if uid_of(pod) in self._inheritance.failing:
            return False
        owner = None if self._awaits_replicas else self.dump.controller(pod)
        if owner is None or owner["kind"] != "ReplicaSet" or {"nodeName", "os"} & template_of(owner)["spec"].keys():
            return True
        self.workloads.count_as_ready(pod)
        return False

    def begin_change(self) -> None:
        self.workloads.begin_change()
        self.outcomes.begin_change(self.workloads.label_of, self.kubelet.unstarted)

    def final_results(self) -> list[PodResult]:
        results = self.outcomes.final_results(self.workloads.label_of, self.engine.profiles, self.kubelet.unstarted)
        failing = self._inheritance.failing
        return [
            result._replace(message=failing[result.uid])
            if result.outcome == "placed" and result.uid in failing
            else result
            for result in results
        ]

    @contextlib.contextmanager
    def without_preemption(self) -> Iterator[None]:
        parts = self.engine.parts
        was_enabled, parts.preemption_enabled = parts.preemption_enabled, False
        try:
            yield
        finally:
            parts.preemption_enabled = was_enabled

    def _preemptor_of(self, victim: Obj) -> str:
        profiles = self.engine.profiles.values()
        for plugin in (each for profile in profiles for each in profile.post_filter):
            for eviction in plugin.evictions.current.values() if isinstance(plugin, DefaultPreemption) else ():
                if eviction.node_name == node_name_of(victim) and uid_of(victim) in (e.uid for e in eviction.victims):
                    return str(eviction.preemptor)
        return "a pod of higher priority"

    async def retry_pending(self) -> None:
        queue = self.engine.parts.queue
        for uid in list(queue.entries):
            queue.activate(uid)
        await self.rest()

    async def rest(self) -> None:
        """Run, and let time pass, until nothing more happens to any pod."""
        outcomes, clock = self.outcomes, self.parts.scope.clock
        limit = outcomes.short_lived + MAX_SHORT_LIVED + len(self.dump[PODS]) + outcomes.created
        waited_at = None
        while outcomes.short_lived <= limit:
            await self.settle()
            if self.engine.parts.queue.catch_up() or await self.kubelet.step() or await self._absent_controllers.step():
                continue
            if waited_at == outcomes.changes or not clock.awaits_more_than_routine():
                return
            waited_at = outcomes.changes
            clock.jump_to(clock.now() + self._patience)
        self.notes.add_gap(_NO_REST, "a controller keeps making pods that another removes")

    async def settle(self) -> None:
        try:
            await self.parts.scope.settle(None)
        except NotSettled as error:
            self.notes.add_gap(_NO_REST, str(error))
        if self.parts.crashes:
            raise self.parts.crashes[0]

    def pods_on(self, node_name: str) -> list[Obj]:
        """Those that have not finished."""
        if self._on_node is None:
            self._on_node = defaultdict(dict)
            for pod in self.cache.list("pods"):
                self._on_node[node_name_of(pod)][key_of(pod)] = None
            self.cache.observe("pods", self._index)
        found = (self.cache.get("pods", *key) for key in self._on_node[node_name])
        return [pod for pod in found if pod and node_name_of(pod) == node_name and not is_finished(pod)]

    def _index(self, change: StoreChange) -> None:
        if self._on_node is not None and (node_name := node_name_of(change.object)):
            self._on_node[node_name][change.key] = None

    async def put(self, resource: Resource[Any], obj: Obj) -> None:
        """Store it as it is, past admission, as the cloud or a kubelet would have left it."""
        if not (old := self.cache.get(resource.qualified_name, *key_of(obj))):
            created = timestamp(self.parts.scope.now())
            obj = with_metadata(obj, uid=made_up_uid(resource.kind, key_of(obj)), creationTimestamp=created)
        await self.parts.store.put(resource.qualified_name, obj, revision_of(old) if old else 0)
