"""Follows the pods of the agent's nodes, steps their workers, and writes what came of it.

A simulated pod at rest has no worker: its status says all, and a new worker carries on from there when needed.
"""

from __future__ import annotations

import asyncio
import contextlib
import math
from collections import defaultdict
from collections.abc import Callable

from kubette.api.client import Client
from kubette.api.errors import NotFound
from kubette.api.objects import EMPTY, Obj, annotations_of, dig, is_terminating, key_of, revision_of, uid_of
from kubette.api.pods import is_active, is_finished, is_ready, node_name_of
from kubette.api.resources import PODS
from kubette.api.types import Pod
from kubette.client.events import EventRecorder
from kubette.client.informer import Informer, Informers
from kubette.client.workqueue import WorkQueue
from kubette.node.kubelet.admission import Allocations
from kubette.node.kubelet.nodes import Nodes
from kubette.node.kubelet.pod_worker import PodKey, PodWorker, WorkerContext, was_admitted
from kubette.node.kubelet.runtime import ContainerRuntime
from kubette.node.kubelet.security import forbidden_sysctl
from kubette.node.kubelet.sources import ObjectWatcher
from kubette.node.kubelet.status import pod_status
from kubette.node.network.addresses import PodAddresses
from kubette.node.runtimes.cri import ContainerWaiting
from kubette.node.settings import NodeSettings
from kubette.tasks import Scope

WORKERS = 64  # durable writes wait for a commit, so many must be in flight to share one


class Pods:
    def __init__(
        self,
        client: Client,
        scope: Scope,
        settings: NodeSettings,
        informers: Informers,
        nodes: Nodes,
        containers: ContainerRuntime,
    ) -> None:
        self._client, self._scope, self._nodes, self._containers = client, scope, nodes, containers
        self._queue: WorkQueue[PodKey] = WorkQueue(scope, "kubelet", self._sync, workers=WORKERS)
        events = EventRecorder(client, scope, "kubelet") if settings.events else None
        self._context = WorkerContext(settings, containers, ObjectWatcher(client, informers), events, self._queue.add)
        self._workers: dict[PodKey, PodWorker] = {}
        self._unreported: dict[PodKey, Obj] = {}  # adopted pods, each with the status that would mean no news
        self._allocations: defaultdict[str, Allocations] = defaultdict(Allocations)
        self._deferred: dict[str, dict[PodKey, None]] = {}  # resizes that wait for room, by node
        self._addresses = PodAddresses(settings.node_name)
        fields = f"spec.nodeName={settings.node_name}" if settings.node_name else "spec.nodeName!="
        self._informer: Informer[Pod] = Informer(client, scope, PODS, fields=fields)
        self.on_node = self._informer.index(lambda pod: (node_name_of(pod),))
        self._informer.subscribe(self._changed)
        nodes.on_up = self._node_came_up

    async def start(self) -> None:
        await self._informer.synced()
        await self._containers.prune({uid_of(pod) for pod in self._informer.list()})
        self._queue.start()

    def revisit(self, affected: Callable[[Pod], bool]) -> None:
        """For when the runtime would now treat some pods differently."""
        for pod in self._informer.list():
            if not is_finished(pod) and affected(pod):
                self._queue.add(_key(pod))

    def _node_came_up(self, name: str, recovered: bool) -> None:
        for pod in self.on_node[name]:
            if recovered and not is_finished(pod):
                self._worker_for(pod)
                self._unreported.pop(_key(pod), None)
            if recovered or self._needs_attention(pod):
                self._queue.add(_key(pod))

    def _changed(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        assert pod
        key, worker = _key(pod), self._workers.get(_key(pod))
        if new is None or is_finished(new):
            self._release(pod, worker)
        elif was_admitted(new) and not (worker and worker.admitted) and not (old and was_admitted(old)):
            self._allocations[node_name_of(new)].add(new)
            self._addresses.claim(new["status"].get("podIP", ""), key[2])
        self._containers.changed(pod, deleted=new is None and not worker)
        if worker is None:
            if new is None or not (_matters(old, new) if old else self._needs_attention(new)):
                return
            # The last version has the spec that its containers were started with.
            if old and was_admitted(old) and not is_finished(new) and (worker := self._worker_for(old)):
                worker.pod = new
        elif new is None:
            worker.pod, worker.gone = pod, True
        elif revision_of(new) <= revision_of(worker.pod):
            self._rest(worker)
            return
        else:
            if _matters(worker.pod, new):
                self._unreported.pop(key, None)
            worker.pod = new
        if worker:
            worker.reported = False
        self._queue.add(key)

    def _needs_attention(self, pod: Pod) -> bool:
        if is_terminating(pod) or is_finished(pod):
            return is_terminating(pod)
        return not is_ready(pod) or "activeDeadlineSeconds" in pod["spec"] or not self._containers.leaves_alone(pod)

    def _release(self, pod: Pod, worker: PodWorker | None) -> None:
        if allocations := self._allocations.get(node_name_of(pod)):
            allocations.release(pod)
        self._addresses.release(worker.ip if worker else dig(pod, "status", "podIP"), uid_of(pod))
        self._retry_resizes(node_name_of(pod))

    def _retry_resizes(self, node_name: str) -> None:
        for key in self._deferred.pop(node_name, ()):
            self._queue.add(key)

    def _worker_for(self, pod: Pod) -> PodWorker | None:
        key = _key(pod)
        if key not in self._workers and (node := self._nodes.get(node_name_of(pod))):
            self._workers[key] = PodWorker(key, pod, node, self._context, self._scope.now())
        return self._workers.get(key)

    async def _sync(self, key: PodKey) -> None:
        if (worker := self._workers.get(key) or self._take_up(key)) is None:
            return
        node_name = node_name_of(worker.pod)
        if not worker.gone and not self._nodes.is_up(node_name):
            return
        worker.node, worker.stepping = self._nodes.get(node_name) or worker.node, True
        try:
            await self._step(worker)
        finally:
            worker.stepping = False
            self._set_timer(worker)
        if worker.gone and worker.stopped:
            self._release(worker.pod, worker)
            self._dismiss(worker)
            self._containers.changed(worker.pod, deleted=True)
        else:
            self._rest(worker)

    def _take_up(self, key: PodKey) -> PodWorker | None:
        pod = self._informer.get(key[0], key[1])
        if pod is None or uid_of(pod) != key[2] or (is_finished(pod) and not is_terminating(pod)):
            return None
        if not self._nodes.is_up(node_name_of(pod)):
            return None
        if (worker := self._worker_for(pod)) and (is_ready(pod) or worker.is_foreign) and worker.admitted:
            self._unreported[key] = pod_status(worker, worker.start_time)
        return worker

    async def _step(self, worker: PodWorker) -> None:
        if not worker.admitted:
            await asyncio.sleep(0)  # the scheduler learns of its binding in this same turn, and its event comes first
        worker.reported, seen = False, worker.pod
        if not (worker.admitted or worker.failure or worker.gone) and is_active(worker.pod):
            await self._admit(worker)
        worker.follow_spec(self._scope.now())
        self._resize(worker)
        if worker.admitted and not worker.ip and worker.stop_by is None and worker.key not in self._unreported:
            on_host = worker.pod["spec"].get("hostNetwork")
            worker.ip = worker.host_ip if on_host else self._addresses.allocate(worker.node, worker.key[2])
        await worker.step(self._scope.now())
        with contextlib.suppress(NotFound):
            # A version that came during the step has a step of its own coming, which reports for both.
            if not worker.gone and not is_finished(worker.pod) and worker.pod is seen:
                seen = await self._report(worker) or seen
            awaited = not worker.gone and dig(worker.pod, "metadata", "deletionGracePeriodSeconds")
            if awaited and worker.stopped and is_finished(worker.pod):
                await self._client.delete(PODS, *worker.key[:2], uid=worker.key[2], grace_seconds=0)
        worker.reported = revision_of(seen) >= revision_of(worker.pod)

    async def _admit(self, worker: PodWorker) -> None:
        node_name = node_name_of(worker.pod)
        allocations = self._allocations[node_name]
        if refusal := allocations.refusal(worker.pod, worker.node):
            # The scheduler may have seen a newer node than we have.
            worker.node = await self._nodes.refreshed(node_name) or worker.node
            refusal = allocations.refusal(worker.pod, worker.node)
        if self._context.settings.check_prerequisites and (forbidden := forbidden_sysctl(worker.pod)):
            refusal = "SysctlForbidden", forbidden
        try:
            if refusal:
                raise ContainerWaiting(*refusal)
            worker.sandbox.admit()
        except ContainerWaiting as waiting:
            worker.failure = waiting.reason, f"Pod was rejected: {waiting.message}"
            worker.record("Warning", waiting.reason, waiting.message)
        else:
            worker.admitted = True
            allocations.add(worker.pod)

    def _resize(self, worker: PodWorker) -> None:
        resized = [
            each
            for each in worker.containers.values()
            if each.spec.get("resources", EMPTY) != each.resources and each.role != "ephemeral"
        ]
        worker.resize_pending = None
        if not resized or worker.stop_by is not None or worker.key in self._unreported:
            return
        node_name = node_name_of(worker.pod)
        worker.resize_pending = self._allocations[node_name].resize(worker.pod, worker.node)
        if worker.resize_pending:
            self._deferred.setdefault(node_name, {})[worker.key] = None
        else:
            for container in resized:
                container.resize(self._scope.now())
            self._retry_resizes(node_name)

    async def _report(self, worker: PodWorker) -> Pod | None:
        """Returns the pod if it was written."""
        if (unchanged := self._unreported.get(worker.key)) is not None:
            if pod_status(worker, worker.start_time) == unchanged:
                return None
            del self._unreported[worker.key]
        pod, node_name = worker.pod, node_name_of(worker.pod)
        if (status := pod_status(worker, self._scope.now())) == pod.get("status"):
            return None
        if worker.was_ready and not is_ready(pod):
            # A controller took Ready away, so it may know of a failure of the node that we have not seen yet.
            await self._nodes.refreshed(node_name)
        if not self._nodes.is_up(node_name):
            return None
        written = await self._client.update(PODS, {**pod, "status": status}, subresource="status")
        worker.was_ready = is_ready(written)
        if not worker.gone and revision_of(written) > revision_of(worker.pod):
            worker.pod = written
        return written

    def _set_timer(self, worker: PodWorker) -> None:
        if worker.timer and (worker.timer.when != worker.next_wake or not worker.timer.pending):
            worker.timer.cancel()
            worker.timer = None
        if worker.timer is None and worker.next_wake < math.inf:
            worker.timer = self._scope.call_at(worker.next_wake, worker.wake, "deadline")

    def _rest(self, worker: PodWorker) -> None:
        """Let go of a worker that knows nothing that the cached pod does not say."""
        cached = self._informer.get(*worker.key[:2])
        if worker.stepping or not worker.reported or worker.gone or worker.timer or cached is None:
            return
        if revision_of(cached) < revision_of(worker.pod):
            return
        if worker.stopped or (worker.sandbox.stateless and (worker.key in self._unreported or worker.is_settled)):
            self._dismiss(worker)

    def _dismiss(self, worker: PodWorker | None) -> None:
        if worker and self._workers.pop(worker.key, None):
            self._unreported.pop(worker.key, None)
            worker.dispose()


def _key(pod: Pod) -> PodKey:
    return *key_of(pod), uid_of(pod)


def _matters(old: Pod, new: Pod) -> bool:
    """Whether a pod at rest has to be looked at again."""
    if is_terminating(new) or is_finished(new):
        return is_terminating(new)
    return (
        old["spec"] != new["spec"]
        or annotations_of(old) != annotations_of(new)
        or dig(old, "status", "conditions") != dig(new, "status", "conditions")
        or not was_admitted(new)
    )
