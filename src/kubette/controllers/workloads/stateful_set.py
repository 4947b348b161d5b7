"""StatefulSets: pods with fixed names and PVCs, which are made, updated and removed in order."""

from __future__ import annotations

import heapq
from collections.abc import Awaitable, Callable
from functools import partial

from kubette.api.errors import AlreadyExists, ApiError
from kubette.api.objects import EMPTY, Obj, dig, is_terminating, key_of, labels_of, name_of, namespace_of, with_metadata
from kubette.api.pods import is_finished
from kubette.api.resources import PERSISTENT_VOLUME_CLAIMS, STATEFUL_SETS
from kubette.api.types import ControllerRevision, PersistentVolumeClaim, StatefulSet
from kubette.controllers.base import Context
from kubette.controllers.edits import present
from kubette.controllers.workloads import stateful_identity as identity
from kubette.controllers.workloads.base import Workload
from kubette.controllers.workloads.expectations import Expectations
from kubette.controllers.workloads.history import REVISION_LABEL, Revisions, template_in
from kubette.controllers.workloads.owned_pods import CountedPods
from kubette.controllers.workloads.pods import BURST, in_batches, phase_of
from kubette.controllers.workloads.stateful_ordinals import Ordinals

Step = Callable[[], Awaitable[object]]


class StatefulSetController(Workload[StatefulSet]):
    component = "statefulset-controller"
    resource = STATEFUL_SETS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.pods: CountedPods[Ordinals] = CountedPods(self)
        self.revisions = Revisions(self, "controller.kubernetes.io/hash", max_prefix=223)
        self.pvcs = Expectations(self.watch(PERSISTENT_VOLUME_CLAIMS, self._pvc_changed), self.queue.add)
        self.expected.append(self.pvcs)

    def _pvc_changed(self, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None) -> None:
        """A PVC is named TEMPLATE-SET-ORDINAL, and either name may hold hyphens."""
        if pvc := new or old:
            *words, ordinal = name_of(pvc).split("-")
            for start in range(1, len(words)):
                if (key := (namespace_of(pvc), "-".join(words[start:]))) in self.owners.cache.objects:
                    self.pods.mark_stale(key, f"{key[1]}-{ordinal}")
                    self.queue.add(key)

    async def sync(self, owner: StatefulSet) -> None:
        old, latest = await self.revisions.history(owner)
        if not latest:
            return
        named, status = {name_of(each): each for each in (*old, *latest)}, owner.get("status", EMPTY)
        update = next((each for each in latest if name_of(each) == status.get("updateRevision")), latest[-1])
        current = named.get(status.get("currentRevision", ""), update)
        ordinals = await self.pods.refresh(
            owner,
            (owner["metadata"].get("generation"), name_of(update)),
            lambda: Ordinals(owner, name_of(update), self.pvcs.cache),
            belongs=lambda pod: identity.ordinal_of(owner, name_of(pod)) >= 0,
        )
        unused = [each for each in old if each is not current and not ordinals.groups["uses", name_of(each)]]
        sync = _Sync(self, owner, ordinals, current if template_in(current) else update, update)
        error = None if is_terminating(owner) else await sync.act()
        await self.write_status(owner, sync.status())
        self.wake_at(key_of(owner), ordinals.availability.next_change)
        if error:
            raise error
        await self.revisions.trim(owner, unused)
        await self.yield_after(ordinals.examined)


class _Sync:
    """One sync of one StatefulSet. `ordinals` follows its writes."""

    def __init__(
        self,
        controller: StatefulSetController,
        owner: StatefulSet,
        ordinals: Ordinals,
        current: ControllerRevision,
        update: ControllerRevision,
    ) -> None:
        self.controller, self.owner, self.current, self.update = controller, owner, current, update
        self.ordinals, self.pods, self.groups, self.wanted = ordinals, ordinals.pods, ordinals.groups, ordinals.wanted
        self.ordered = owner["spec"].get("podManagementPolicy") != "Parallel"
        self.rolling = owner["spec"]["updateStrategy"]["type"] == "RollingUpdate"
        self.partition: int | None = dig(owner, "spec", "updateStrategy", "rollingUpdate", "partition")

    async def act(self) -> ApiError | None:
        for stage in (self._ensure_replicas, self._scale_down, self._roll):
            steps, blocked = stage()
            _, error = await in_batches(self.controller.scope, steps, lambda step: step())
            if error or blocked:
                return error
        return None

    def _ensure_replicas(self) -> tuple[list[Step], bool]:
        """What the wanted ordinals need, and whether later stages must wait."""
        unhealthy = next(self.ordinals.outside("healthy"), None) if self.ordered else None
        steps: list[Step] = []
        for ordinal in heapq.merge(self.ordinals.outside("present"), self.groups["broken"]):
            if len(steps) >= BURST or (unhealthy is not None and ordinal > unhealthy):
                return steps, True
            if (pod := self.pods.get(ordinal)) is not None:
                steps.append(partial(self._delete if is_finished(pod) else self._repair, ordinal))
            elif self._may_create(ordinal):
                steps.append(partial(self._create, ordinal))
        return steps, unhealthy is not None

    def _may_create(self, ordinal: int) -> bool:
        return self.controller.pods.backoff.allows(self.owner) and not any(
            identity.is_owned_by_earlier_pod(pvc, self.owner, ordinal) for pvc in self.ordinals.pvcs_of(ordinal)
        )

    def _scale_down(self) -> tuple[list[Step], bool]:
        condemned, to_delete = self.groups["condemned"], self.groups["condemned, staying"]
        if self.ordered and condemned:
            highest, unhealthy = condemned[-1], self.groups["condemned, unhealthy"]
            # The highest goes when it is healthy, or is the only one that is not.
            may_go = highest in to_delete[-1:] and (highest not in unhealthy[-1:] or len(unhealthy) == 1)
            to_delete = [highest] if may_go else []
        steps: list[Step] = [partial(self._delete_condemned, ordinal) for ordinal in reversed(to_delete)]
        return steps, self.ordered and bool(condemned)

    def _roll(self) -> tuple[list[Step], bool]:
        ordinal = self.ordinals.highest_outside("done")
        pod = self.pods.get(ordinal) if self.rolling and ordinal in self.wanted[self.partition or 0 :] else None
        if pod and not is_terminating(pod) and labels_of(pod).get(REVISION_LABEL) != name_of(self.update):
            return [partial(self._delete, ordinal)], True
        return [], False

    async def _create(self, ordinal: int) -> None:
        held_back = self.partition
        if held_back is None:
            held_back = (dig(self.owner, "status", "currentReplicas") or 0) if self.rolling else 0
        revision = self.current if ordinal < self.wanted.start + held_back else self.update
        template = self.owner["spec"]["template"] if revision is self.update else template_in(revision)

        async def create() -> None:
            await self._create_pvcs(ordinal)
            draft = identity.new_pod(self.owner, ordinal, name_of(revision), template)
            self.ordinals.wrote(name_of(draft), await self.controller.pods.create(self.owner, draft))

        await self._reported("create", ordinal, create())

    async def _create_pvcs(self, ordinal: int) -> None:
        controller = self.controller
        for name, template in identity.pvc_templates(self.owner, ordinal).items():
            if (pvc := controller.pvcs.cache.get(namespace_of(self.owner), name)) is None:
                call = controller.client.create(PERSISTENT_VOLUME_CLAIMS, identity.new_pvc(self.owner, name, template))
                await self._reported("create", ordinal, controller.pvcs.write(key_of(self.owner), call), name)
            elif is_terminating(pvc):
                raise ApiError(409, "Conflict", f"pvc {name} is being deleted")

    async def _repair(self, ordinal: int) -> None:
        pod, labels = self.pods[ordinal], identity.identity_labels(self.owner, ordinal)
        if phase_of(pod) == "Pending":
            await self._create_pvcs(ordinal)
        await self._update_pvc_owners(ordinal)
        if not identity.has_identity(pod):
            call = self.controller.pods.patch_metadata(self.owner, pod, {"labels": labels})
            await self._reported("update", ordinal, call)

    async def _update_pvc_owners(self, ordinal: int) -> None:
        controller, pod = self.controller, self.pods[ordinal]
        deletes = any(identity.deletes_pvcs(self.owner, occasion) for occasion in ("whenDeleted", "whenScaled"))
        for pvc in self.ordinals.pvcs_of(ordinal):
            if deletes and identity.has_other_controller(pvc, self.owner, pod):
                message = f"PersistentVolumeClaim {name_of(pvc)} has another controller, so no retention policy applies"
                controller.events.warning(self.owner, "ConflictingController", message)
            if (updated := identity.with_owners(pvc, self.owner, pod)) is not pvc:
                call = controller.client.update(PERSISTENT_VOLUME_CLAIMS, updated)
                await controller.pvcs.write(key_of(self.owner), call)

    async def _delete_condemned(self, ordinal: int) -> None:
        await self._update_pvc_owners(ordinal)
        await self._delete(ordinal)

    async def _delete(self, ordinal: int) -> None:
        pod = self.pods[ordinal]
        await self._reported("delete", ordinal, self.controller.pods.delete(self.owner, pod))
        self.ordinals.wrote(name_of(pod), with_metadata(pod, deletionTimestamp=""))

    async def _reported(self, verb: str, ordinal: int, call: Awaitable[object], pvc: str = "") -> None:
        subject = f"Pod {identity.pod_name(self.owner, ordinal)} in StatefulSet {name_of(self.owner)}"
        try:
            await call
        except ApiError as error:
            if not isinstance(error, AlreadyExists):
                message = f"{verb} {f'Claim {pvc} for ' if pvc else ''}{subject} failed error: {error}"
                self.controller.events.warning(self.owner, f"Failed{verb.title()}", message)
            raise
        message = f"{verb} Claim {pvc} {subject} success" if pvc else f"{verb} {subject} successful"
        self.controller.events.normal(self.owner, f"Successful{verb.title()}", message)

    def status(self) -> Obj:
        groups, current, update = self.groups, name_of(self.current), name_of(self.update)
        if self.rolling and len(groups["runs", update]) == len(groups["ready"]) == len(self.pods) == len(self.wanted):
            current = update
        return present(
            observedGeneration=self.owner["metadata"].get("generation"),
            readyReplicas=len(groups["ready"]),
            currentReplicas=len(groups["runs", current]),
            updatedReplicas=len(groups["runs", update]),
            currentRevision=current,
            updateRevision=update,
            conditions=dig(self.owner, "status", "conditions"),
        ) | {
            "replicas": len(self.pods),
            "availableReplicas": len(groups["available"]),
            "collisionCount": dig(self.owner, "status", "collisionCount") or 0,
        }
