"""ReplicaSets and ReplicationControllers: keep a number of like pods alive."""

from __future__ import annotations

from typing import Any

from kubette.api.errors import ApiError
from kubette.api.objects import EMPTY, Obj, controller_of, dig, is_terminating, key_of, labels_of, uid_of
from kubette.api.pods import is_active, is_ready
from kubette.api.resources import REPLICA_SETS, REPLICATION_CONTROLLERS
from kubette.api.selectors import Selector
from kubette.api.times import timestamp
from kubette.api.types import Pod, ReplicaSet
from kubette.controllers.base import Context
from kubette.controllers.edits import present
from kubette.controllers.indexes import by_controller
from kubette.controllers.workloads.base import Workload
from kubette.controllers.workloads.pods import BURST, Availability, Pods, deletion_order, pod_from


class ReplicaSetController(Workload[ReplicaSet]):
    component = "replicaset-controller"
    resource = REPLICA_SETS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.pods = Pods(self)

    async def sync(self, owner: ReplicaSet) -> None:
        claimed = await self.pods.claim(owner)
        pods = [pod for pod in claimed if is_active(pod)]
        missing = 0 if is_terminating(owner) else owner["spec"].get("replicas", 1) - len(pods)
        error = None
        if missing > 0:
            wanted = [pod_from(owner, owner["spec"]["template"])] * min(missing, BURST)
            created, error = await self.pods.create_all(owner, wanted)
            pods += created
        elif missing < 0:
            surplus = deletion_order(pods, self.scope.now(), self._related_pods(owner))[: min(-missing, BURST)]
            deleted, error = await self.pods.delete_all(owner, surplus)
            gone = set(map(uid_of, deleted))
            pods = [pod for pod in pods if uid_of(pod) not in gone]
        available = Availability(owner, self.scope.now())
        conditions = _conditions(owner, error, "FailedCreate" if missing > 0 else "FailedDelete", self.scope.now())
        await self.write_status(owner, _status(owner, pods, available, conditions))
        self.wake_at(key_of(owner), available.next_change)
        if error:
            raise error
        await self.yield_after(len(claimed))

    def _related_pods(self, owner: ReplicaSet) -> list[Pod]:
        """The active pods of every set that has the same controller, such as those of one Deployment."""
        parent = controller_of(owner)
        siblings = self.owners.cache.index(by_controller)[parent["uid"]] if parent else []
        return [pod for sibling in siblings for pod in self.pods.of(sibling) if is_active(pod)]


class ReplicationController(ReplicaSetController):
    component = "replication-controller"
    resource: Any = REPLICATION_CONTROLLERS  # the same fields, but for the selector

    def selector_of(self, owner: Obj) -> Selector:
        return Selector.from_labels(owner["spec"].get("selector", EMPTY))


def _status(owner: ReplicaSet, pods: list[Pod], available: Availability, conditions: list[Obj]) -> Obj:
    labels = (dig(owner, "spec", "template", "metadata", "labels") or EMPTY).items()
    ready = [pod for pod in pods if is_ready(pod)]
    return {"replicas": len(pods)} | present(
        fullyLabeledReplicas=sum(labels <= labels_of(pod).items() for pod in pods),
        readyReplicas=len(ready),
        availableReplicas=sum(map(available, ready)),
        observedGeneration=owner["metadata"].get("generation"),
        conditions=conditions,
    )


def _conditions(owner: ReplicaSet, error: ApiError | None, reason: str, now: float) -> list[Obj]:
    conditions = list(dig(owner, "status", "conditions") or ())
    others = [condition for condition in conditions if condition["type"] != "ReplicaFailure"]
    if error is None:
        return others
    if others != conditions:
        return conditions  # each refusal names another pod, and rewriting the message would wake us for ever
    failure = {"type": "ReplicaFailure", "status": "True", "lastTransitionTime": timestamp(now)}
    return [*others, failure | {"reason": reason, "message": error.message}]
