"""Works out how many pods of each PodDisruptionBudget may be evicted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from kubette.api.errors import ApiError, NotFound
from kubette.api.objects import (
    EMPTY,
    Key,
    Obj,
    condition_of,
    controller_of,
    dig,
    is_terminating,
    key_of,
    key_text,
    labels_of,
    name_of,
    namespace_of,
    uid_of,
    with_condition,
)
from kubette.api.pods import is_finished, is_ready
from kubette.api.resource import Resource
from kubette.api.resources import (
    DEPLOYMENTS,
    POD_DISRUPTION_BUDGETS,
    PODS,
    REPLICA_SETS,
    REPLICATION_CONTROLLERS,
    STATEFUL_SETS,
)
from kubette.api.selectors import Selector
from kubette.api.times import parse_time, timestamp
from kubette.api.types import OwnerReference, Pod, PodDisruptionBudget, PodDisruptionBudgetSpec
from kubette.client.workqueue import Retry, WorkQueue
from kubette.controllers.base import Context, Controller, UpdateBatcher
from kubette.controllers.discovery import group_kind
from kubette.controllers.edits import conditions_with, patch_seen, scaled
from kubette.controllers.indexes import SelectorIndex, select_pods

DELETION_SECONDS = 120  # by when a pod that was chosen for disruption is expected to be deleted
_SCALED: Sequence[Resource[Any]] = (DEPLOYMENTS, REPLICA_SETS, REPLICATION_CONTROLLERS, STATEFUL_SETS)


class UnknownScale(Exception):
    """The number of pods to expect cannot be found."""


def selector_of(pdb: PodDisruptionBudget) -> Selector:
    return Selector.from_spec(dig(pdb, "spec", "selector"))


def needs_scale(spec: PodDisruptionBudgetSpec) -> bool:
    return "maxUnavailable" in spec or isinstance(spec.get("minAvailable"), str)


def desired_healthy(spec: PodDisruptionBudgetSpec, expected: int) -> int:
    if "maxUnavailable" in spec:
        return max(expected - scaled(spec["maxUnavailable"], expected, round_up=True), 0)
    return scaled(spec.get("minAvailable", 0), expected, round_up=True)


def pdb_status(
    pdb: PodDisruptionBudget, pods: Sequence[Pod], expected: int, disrupted: Mapping[str, str], now: str
) -> Obj:
    healthy = sum(is_ready(pod) and not is_terminating(pod) and name_of(pod) not in disrupted for pod in pods)
    desired = desired_healthy(pdb["spec"], expected)
    allowed = max(healthy - desired, 0) if expected > 0 else 0
    generation = pdb["metadata"].get("generation", 0)
    reason = "SufficientPods" if allowed else "InsufficientPods"
    return {
        "observedGeneration": generation,
        **({"disruptedPods": disrupted} if disrupted else {}),
        "disruptionsAllowed": allowed,
        "currentHealthy": healthy,
        "desiredHealthy": desired,
        "expectedPods": expected,
        "conditions": _conditions(pdb, allowed > 0, reason, "", generation, now),
    }


def _conditions(
    pdb: PodDisruptionBudget, allowed: bool, reason: str, message: str, generation: int, now: str
) -> list[Any]:
    condition: dict[str, Any] = {
        "type": "DisruptionAllowed",
        "status": str(allowed),
        "reason": reason,
        "message": message,
    }
    if generation:
        condition["observedGeneration"] = generation
    return with_condition(dig(pdb, "status", "conditions"), condition, now)


def _stale_at(pod: Pod) -> float | None:
    """When the pod's DisruptionTarget condition is withdrawn, if the pod has not been deleted by then."""
    condition = condition_of(pod, "DisruptionTarget")
    if not condition or condition["status"] != "True" or condition.get("reason") == "TerminationByKubelet":
        return None
    if is_terminating(pod) or is_finished(pod):
        return None
    return parse_time(condition.get("lastTransitionTime") or timestamp(0)) + DELETION_SECONDS


def _counted_fields(pod: Pod) -> object:
    return labels_of(pod), is_ready(pod), is_terminating(pod), controller_of(pod)


class DisruptionController(Controller):
    component = "controllermanager"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._stale: WorkQueue[Key] = WorkQueue(self.scope, "stale disruption", self._withdraw_condition)
        self._scaled_by: dict[str, dict[Key, None]] = {}  # the PDBs that read each workload's scale, by its UID
        self._batcher = UpdateBatcher(self.scope, self.queue)
        self.pdbs = self.watch(POD_DISRUPTION_BUDGETS, self._batcher.enqueue)
        self._selectors = SelectorIndex(self.pdbs, selector_of)
        self.pods = self.watch(PODS, self._pod_changed)
        self._workloads = {(each.group, each.kind): self.watch(each, self._workload_changed) for each in _SCALED}

    async def start(self) -> None:
        await super().start()
        self._stale.start()

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new and _stale_at(new) is not None:
            self._stale.add(key_of(new))
        if self._selectors and not (old and new and _counted_fields(old) == _counted_fields(new)):
            for pod in filter(None, (old, new)):
                for key in self._selectors.of(pod):
                    self._batcher.add(key)

    def _workload_changed(self, old: Obj | None, new: Obj | None) -> None:
        if old and dig(old, "spec", "replicas") != dig(new, "spec", "replicas"):
            for key in self._scaled_by.pop(uid_of(old), ()):
                self.queue.add(key)

    async def reconcile(self, key: Key) -> None:
        if (pdb := self.pdbs.get(*key)) is None:
            self._batcher.reconciling(key, 0)
            return
        pods, now = select_pods(self.pods, key[0], selector_of(pdb)), timestamp(self.scope.now())
        self._batcher.reconciling(key, len(pods))
        if not pods:
            self.events.normal(pdb, "NoPods", "No matching pods found")
        old, failure = pdb.get("status", {}), None
        try:
            expected = await self._expected(pdb, pods)
            status = pdb_status(pdb, pods, expected, self._disrupted(pdb, pods), now)
        except (UnknownScale, ApiError) as error:
            failure = str(error)
            message = f"Failed to calculate the number of expected pods: {failure}"
            self.events.warning(pdb, "CalculateExpectedPodCountFailed", message)
            conditions = _conditions(pdb, False, "SyncFailed", failure, old.get("observedGeneration", 0), now)
            status = {**old, "disruptionsAllowed": 0, "conditions": conditions}
        if status != old:
            self._batcher.wrote(await self.client.update_status(POD_DISRUPTION_BUDGETS, pdb, status))
        if failure:
            raise Retry(failure)

    def _disrupted(self, pdb: PodDisruptionBudget, pods: Sequence[Pod]) -> dict[str, str]:
        """The pods whose eviction was granted, and whose deletion is not seen yet."""
        granted, awaited = dig(pdb, "status", "disruptedPods") or EMPTY, {}
        for pod in pods if granted else ():
            if (since := granted.get(name_of(pod))) and not is_terminating(pod):
                if (left := parse_time(since) + DELETION_SECONDS - self.scope.now()) > 0:
                    awaited[name_of(pod)] = since
                    self.queue.add_after(key_of(pdb), left)
                else:
                    why = f"Pod was expected by PDB {key_text(key_of(pdb))} to be deleted but it wasn't"
                    self.events.warning(pod, "NotDeleted", why)
        return awaited

    async def _expected(self, pdb: PodDisruptionBudget, pods: Sequence[Pod]) -> int:
        if not needs_scale(pdb["spec"]):
            return len(pods) if "minAvailable" in pdb["spec"] else 0
        owners = {owner["uid"]: (owner, pod) for pod in pods if (owner := controller_of(pod))}
        scales = {}
        for owner, pod in owners.values():
            if (workload := await self._workload(owner, namespace_of(pod))) is None:
                raise UnknownScale(f'found no controllers for pod "{name_of(pod)}"')
            scales[uid_of(workload)] = dig(workload, "spec", "replicas") or 0
            self._scaled_by.setdefault(uid_of(workload), {})[key_of(pdb)] = None
        if unmanaged := [name_of(pod) for pod in pods if not controller_of(pod)]:
            message = f"These selected pods have no controller, and do not count: {unmanaged[:10]}"
            self.events.warning(pdb, "UnmanagedPods", message)
        return sum(scales.values())

    async def _workload(self, owner: OwnerReference, namespace: str) -> Obj | None:
        """What holds the replica count: the Deployment above a ReplicaSet, the owner itself, or its scale."""
        workload: Obj | None
        if informer := self._workloads.get(group_kind(owner)):
            workload = informer.get(namespace, owner["name"])
        else:
            workload = await self._scale(owner, namespace)
        if workload is None or uid_of(workload) != owner["uid"]:
            return None
        above = controller_of(workload) if owner["kind"] == "ReplicaSet" else None
        return await self._workload(above, namespace) if above and above["kind"] == "Deployment" else workload

    async def _scale(self, owner: OwnerReference, namespace: str) -> Obj | None:
        kinds = (each for each in await self.client.discover() if (each.group, each.kind) == group_kind(owner))
        if (resource := next(kinds, None)) is None:
            raise UnknownScale(f'no matches for kind "{owner["kind"]}" in version "{owner["apiVersion"]}"')
        if "scale" not in resource.subresources:
            raise UnknownScale(f"{resource.qualified_name} does not implement the scale subresource")
        try:
            scale: Obj = await self.client.call("get", resource, namespace, owner["name"], "scale")
        except NotFound:
            return None
        return scale

    async def _withdraw_condition(self, key: Key) -> None:
        pod, now = self.pods.get(*key), self.scope.now()
        if pod is None or (when := _stale_at(pod)) is None:
            return
        if when > now:
            self._stale.add_after(key, when - now)
        else:
            conditions = conditions_with(pod, {"type": "DisruptionTarget", "status": "False"}, now)
            await patch_seen(self.client, PODS, pod, {"status": {"conditions": conditions}}, "status")
