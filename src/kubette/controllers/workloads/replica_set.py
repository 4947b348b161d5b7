"""ReplicaSets and ReplicationControllers: keep a number of like pods alive."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kubette.api.errors import ApiError
from kubette.api.objects import EMPTY, Obj, controller_of, dig, is_terminating, key_of, labels_of, name_of, uid_of
from kubette.api.pods import is_active, is_ready, node_name_of
from kubette.api.resources import REPLICA_SETS, REPLICATION_CONTROLLERS
from kubette.api.selectors import Selector
from kubette.api.times import timestamp
from kubette.api.types import Pod, ReplicaSet
from kubette.controllers.base import Context
from kubette.controllers.edits import present
from kubette.controllers.indexes import by_controller
from kubette.controllers.workloads.base import Workload
from kubette.controllers.workloads.deletion_order import DeletionOrder
from kubette.controllers.workloads.owned_pods import CountedPods, Groups, OwnedPods
from kubette.controllers.workloads.pods import BURST, pod_from


class _Replicas(OwnedPods):
    """A ReplicaSet's active pods, in groups that are named for the fields of its status."""

    def __init__(self, template_labels: Mapping[str, str]) -> None:
        super().__init__()
        self._template_labels = template_labels.items()
        self._groups: Groups[str] = Groups()
        self.deletion_order = DeletionOrder()

    def __len__(self) -> int:
        return len(self._groups["replicas"])

    def put(self, name: str, pod: Pod | None) -> None:
        groups = []
        if pod and is_active(pod):
            groups.append("replicas")
            if self._template_labels <= labels_of(pod).items():
                groups.append("fullyLabeledReplicas")
            if is_ready(pod):
                groups += ("readyReplicas", "availableReplicas") if self.is_available(pod) else ("readyReplicas",)
        self._groups.put(name, groups)
        self.deletion_order.put(name, pod if groups else None)

    def counts(self) -> dict[str, int]:
        optional = ("fullyLabeledReplicas", "readyReplicas", "availableReplicas")
        return {"replicas": len(self)} | present(**{field: len(self._groups[field]) for field in optional})


class ReplicaSetController(Workload[ReplicaSet]):
    component = "replicaset-controller"
    resource = REPLICA_SETS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.pods: CountedPods[_Replicas] = CountedPods(self)

    async def sync(self, owner: ReplicaSet) -> None:
        labels = dig(owner, "spec", "template", "metadata", "labels") or EMPTY
        pods = await self.pods.refresh(owner, (owner["spec"].get("selector"), labels), lambda: _Replicas(labels))
        missing = 0 if is_terminating(owner) else owner["spec"].get("replicas", 1) - len(pods)
        error = None
        if missing > 0 and self.pods.backoff.allows(owner):
            wanted = [pod_from(owner, owner["spec"]["template"])] * min(missing, BURST)
            created, error = await self.pods.create_all(owner, wanted)
            for pod in created:
                pods.wrote(name_of(pod), pod)
        elif missing < 0:
            surplus = pods.deletion_order.first(min(-missing, BURST), self.scope.now(), self._related_pods(owner))
            deleted, error = await self.pods.delete_all(owner, surplus)
            for pod in deleted:
                pods.wrote(name_of(pod), None)
        conditions = _conditions(owner, error, "FailedCreate" if missing > 0 else "FailedDelete", self.scope.now())
        observed = present(observedGeneration=owner["metadata"].get("generation"), conditions=conditions)
        await self.write_status(owner, pods.counts() | observed)
        self.wake_at(key_of(owner), pods.availability.next_change)
        if error:
            raise error
        await self.yield_after(pods.examined)

    def _related_pods(self, owner: ReplicaSet) -> Callable[[str], int]:
        """Counts a node's active pods of every set that has the same controller, such as those of one Deployment."""
        if (parent := controller_of(owner)) is None:
            return lambda node: 0
        siblings = map(uid_of, self.owners.cache.index(by_controller)[parent["uid"]])
        uids = [uid for uid in siblings if uid in self.pods.cache.index(by_controller)]
        index = self.pods.cache.index(_active_by_controller_and_node)
        return lambda node: sum(index.count((uid, node)) for uid in uids)


class ReplicationController(ReplicaSetController):
    component = "replication-controller"
    resource: Any = REPLICATION_CONTROLLERS  # the same fields, but for the selector

    def selector_of(self, owner: Obj) -> Selector:
        return Selector.from_labels(owner["spec"].get("selector", EMPTY))


def _active_by_controller_and_node(pod: Pod) -> Sequence[tuple[str, str]]:
    owner = controller_of(pod)
    return ((owner["uid"], node_name_of(pod)),) if owner and is_active(pod) else ()


def _conditions(owner: ReplicaSet, error: ApiError | None, reason: str, now: float) -> list[Obj]:
    conditions = list(dig(owner, "status", "conditions") or ())
    others = [condition for condition in conditions if condition["type"] != "ReplicaFailure"]
    if error is None:
        return others
    if others != conditions:
        return conditions  # each refusal names another pod, and rewriting the message would wake us for ever
    failure = {"type": "ReplicaFailure", "status": "True", "lastTransitionTime": timestamp(now)}
    return [*others, failure | {"reason": reason, "message": error.message}]
