"""StatefulSets: pods with fixed names and PVCs, which are made, updated and removed in order."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from kubette.api.errors import AlreadyExists, ApiError
from kubette.api.objects import EMPTY, Obj, dig, is_terminating, key_of, labels_of, name_of, namespace_of, with_metadata
from kubette.api.pods import is_finished, is_ready
from kubette.api.resources import PERSISTENT_VOLUME_CLAIMS, STATEFUL_SETS
from kubette.api.types import ControllerRevision, PersistentVolumeClaim, Pod, StatefulSet
from kubette.controllers.base import Context
from kubette.controllers.edits import present
from kubette.controllers.workloads import stateful_identity as identity
from kubette.controllers.workloads.base import Workload
from kubette.controllers.workloads.expectations import Expectations
from kubette.controllers.workloads.history import REVISION_LABEL, Revisions, template_in
from kubette.controllers.workloads.pods import BURST, Availability, Pods, in_batches, phase_of

Step = Callable[[], Awaitable[object]]


class StatefulSetController(Workload[StatefulSet]):
    component = "statefulset-controller"
    resource = STATEFUL_SETS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.pods = Pods(self)
        self.revisions = Revisions(self, "controller.kubernetes.io/hash", max_prefix=223)
        self.pvcs = Expectations(self.watch(PERSISTENT_VOLUME_CLAIMS, self._pvc_changed), self.queue.add)
        self.expected.append(self.pvcs)

    def _pvc_changed(self, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None) -> None:
        """A PVC is named TEMPLATE-SET-ORDINAL, and either name may hold hyphens."""
        if pvc := new or old:
            words = name_of(pvc).split("-")[:-1]
            for start in range(1, len(words)):
                if (key := (namespace_of(pvc), "-".join(words[start:]))) in self.owners.cache.objects:
                    self.queue.add(key)

    async def sync(self, owner: StatefulSet) -> None:
        pods = await self.pods.claim(owner, belongs=lambda pod: identity.ordinal_of(owner, pod) >= 0)
        old, latest = await self.revisions.history(owner)
        if not latest:
            return
        named, status = {name_of(each): each for each in (*old, *latest)}, owner.get("status", EMPTY)
        update = next((each for each in latest if name_of(each) == status.get("updateRevision")), latest[-1])
        current = named.get(status.get("currentRevision", ""), update)
        sync = _Sync(self, owner, pods, current if template_in(current) else update, update)
        error = None if is_terminating(owner) else await sync.act()
        await self.write_status(owner, sync.status())
        self.wake_at(key_of(owner), sync.is_available.next_change)
        if error:
            raise error
        used = {name_of(current), *(labels_of(pod).get(REVISION_LABEL) for pod in pods)}
        await self.revisions.trim(owner, [each for each in old if name_of(each) not in used])
        await self.yield_after(len(pods))


class _Sync:
    """One sync of one StatefulSet. `pods`, by ordinal, follows its writes."""

    def __init__(
        self,
        controller: StatefulSetController,
        owner: StatefulSet,
        pods: Sequence[Pod],
        current: ControllerRevision,
        update: ControllerRevision,
    ) -> None:
        self.controller, self.owner, self.current, self.update = controller, owner, current, update
        self.pods = {identity.ordinal_of(owner, pod): pod for pod in pods}
        self.ordinals = identity.ordinals_of(owner)
        self.is_available = Availability(owner, controller.scope.now())
        self.ordered = owner["spec"].get("podManagementPolicy") != "Parallel"
        self.rolling = owner["spec"]["updateStrategy"]["type"] == "RollingUpdate"
        self.partition: int | None = dig(owner, "spec", "updateStrategy", "rollingUpdate", "partition")

    def _is_healthy(self, pod: Pod | None) -> bool:
        return pod is not None and phase_of(pod) == "Running" and not is_terminating(pod) and self.is_available(pod)

    async def act(self) -> ApiError | None:
        for stage in (self._ensure_replicas, self._scale_down, self._roll):
            steps, blocked = stage()
            _, error = await in_batches(self.controller.scope, steps, lambda step: step())
            if error or blocked:
                return error
        return None

    def _ensure_replicas(self) -> tuple[list[Step], bool]:
        """What the wanted ordinals need, and whether later stages must wait."""
        steps: list[Step] = []
        for ordinal in self.ordinals:
            pod = self.pods.get(ordinal)
            if pod is None:
                if not any(identity.is_owned_by_earlier_pod(pvc, self.owner, ordinal) for pvc in self._pvcs(ordinal)):
                    steps.append(partial(self._create, ordinal))
            elif is_finished(pod) and not is_terminating(pod):
                steps.append(partial(self._delete, ordinal))
            elif not is_terminating(pod) and self._needs_repair(ordinal, pod):
                steps.append(partial(self._repair, ordinal))
            if len(steps) >= BURST or (self.ordered and not self._is_healthy(pod)):
                return steps, True
        return steps, False

    def _scale_down(self) -> tuple[list[Step], bool]:
        condemned = sorted((ordinal for ordinal in self.pods if ordinal not in self.ordinals), reverse=True)
        to_delete = [ordinal for ordinal in condemned if not is_terminating(self.pods[ordinal])]
        if self.ordered and condemned:
            unhealthy = [ordinal for ordinal in condemned if not self._is_healthy(self.pods[ordinal])]
            # The highest goes when it is healthy, or is the only one that is not.
            may_go = condemned[0] in to_delete and (condemned[0] not in unhealthy or len(unhealthy) == 1)
            to_delete = condemned[:1] if may_go else []
        steps: list[Step] = [partial(self._delete_condemned, ordinal) for ordinal in to_delete]
        return steps, self.ordered and bool(condemned)

    def _roll(self) -> tuple[list[Step], bool]:
        for ordinal in reversed(self.ordinals[self.partition or 0 :] if self.rolling else ()):
            pod = self.pods.get(ordinal)
            if pod and not is_terminating(pod) and labels_of(pod).get(REVISION_LABEL) != name_of(self.update):
                return [partial(self._delete, ordinal)], True
            if not self._is_healthy(pod):
                break
        return [], False

    def _pvcs(self, ordinal: int) -> list[PersistentVolumeClaim]:
        cache, namespace = self.controller.pvcs.cache, namespace_of(self.owner)
        return [pvc for name in identity.pvc_templates(self.owner, ordinal) if (pvc := cache.get(namespace, name))]

    def _needs_repair(self, ordinal: int, pod: Pod) -> bool:
        pvcs = self._pvcs(ordinal)
        return (
            not identity.has_identity(pod)
            or (phase_of(pod) == "Pending" and len(pvcs) < len(identity.pvc_templates(self.owner, ordinal)))
            or any(self._with_owners(pvc, pod) != pvc for pvc in pvcs)
        )

    def _with_owners(self, pvc: PersistentVolumeClaim, pod: Pod) -> PersistentVolumeClaim:
        owners = identity.pvc_owners(pvc, self.owner, pod)
        if owners == list(pvc["metadata"].get("ownerReferences", ())):
            return pvc
        return with_metadata(pvc, ownerReferences=owners or None)

    async def _create(self, ordinal: int) -> None:
        held_back = self.partition
        if held_back is None:
            held_back = (dig(self.owner, "status", "currentReplicas") or 0) if self.rolling else 0
        revision = self.current if ordinal < self.ordinals.start + held_back else self.update
        template = self.owner["spec"]["template"] if revision is self.update else template_in(revision)

        async def create() -> None:
            await self._create_pvcs(ordinal)
            draft = identity.new_pod(self.owner, ordinal, name_of(revision), template)
            self.pods[ordinal] = await self.controller.pods.create(self.owner, draft)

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
        for pvc in self._pvcs(ordinal):
            if deletes and identity.has_other_controller(pvc, self.owner, pod):
                message = f"PersistentVolumeClaim {name_of(pvc)} has another controller, so no retention policy applies"
                controller.events.warning(self.owner, "ConflictingController", message)
            if (updated := self._with_owners(pvc, pod)) is not pvc:
                call = controller.client.update(PERSISTENT_VOLUME_CLAIMS, updated)
                await controller.pvcs.write(key_of(self.owner), call)

    async def _delete_condemned(self, ordinal: int) -> None:
        await self._update_pvc_owners(ordinal)
        await self._delete(ordinal)

    async def _delete(self, ordinal: int) -> None:
        pod = self.pods[ordinal]
        await self._reported("delete", ordinal, self.controller.pods.delete(self.owner, pod))
        self.pods[ordinal] = with_metadata(pod, deletionTimestamp="")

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
        pods, current, update = self.pods.values(), name_of(self.current), name_of(self.update)
        ready = [pod for pod in pods if phase_of(pod) == "Running" and is_ready(pod)]
        revisions = [labels_of(pod).get(REVISION_LABEL) for pod in pods if not is_terminating(pod)]
        if self.rolling and revisions.count(update) == len(ready) == len(pods) == len(self.ordinals):
            current = update
        return present(
            observedGeneration=self.owner["metadata"].get("generation"),
            readyReplicas=len(ready),
            currentReplicas=revisions.count(current),
            updatedReplicas=revisions.count(update),
            currentRevision=current,
            updateRevision=update,
            conditions=dig(self.owner, "status", "conditions"),
        ) | {
            "replicas": len(pods),
            "availableReplicas": sum(map(self.is_available, ready)),
            "collisionCount": dig(self.owner, "status", "collisionCount") or 0,
        }
