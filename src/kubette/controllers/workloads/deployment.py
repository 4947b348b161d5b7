"""Deployments: one ReplicaSet for each template, with pods moved from the old ones to the new."""

from __future__ import annotations

from kubette.api.errors import AlreadyExists, ApiError
from kubette.api.objects import (
    Obj,
    annotations_of,
    controller_of,
    dig,
    is_terminating,
    key_of,
    name_of,
    namespace_of,
    uid_of,
    with_metadata,
    with_value,
)
from kubette.api.pods import is_finished
from kubette.api.resources import DEPLOYMENTS, PODS, REPLICA_SETS
from kubette.api.types import Deployment, Pod, ReplicaSet
from kubette.controllers.base import Context
from kubette.controllers.edits import present
from kubette.controllers.indexes import by_controller
from kubette.controllers.workloads import deployment_sizes as sizes
from kubette.controllers.workloads.base import Workload, is_namespace_closing
from kubette.controllers.workloads.dependents import Dependents, dependent_of
from kubette.controllers.workloads.deployment_sizes import REVISION, revision_number, size_of
from kubette.controllers.workloads.deployment_status import StatusBuilder, is_complete
from kubette.controllers.workloads.history import HASH_LABEL, same_template, template_hash

HISTORY = "deployment.kubernetes.io/revision-history"
MAX_HISTORY_LENGTH = 2000
_NOT_INHERITED = {
    "kubectl.kubernetes.io/last-applied-configuration",
    "deprecated.deployment.rollback.to",
    REVISION,
    HISTORY,
    sizes.DESIRED_REPLICAS,
    sizes.MAX_REPLICAS,
}


class DeploymentController(Workload[Deployment]):
    component = "deployment-controller"
    resource = DEPLOYMENTS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.sets = Dependents(self, REPLICA_SETS)
        self.pods = self.watch(PODS, self._pod_changed)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        """A Deployment that recreates waits for its old pods to end."""
        if old and (new is None or is_finished(new) or controller_of(new) is None) and (owner := controller_of(old)):
            replica_set = self.sets.cache.get(namespace_of(old), owner["name"])
            if replica_set and (parent := controller_of(replica_set)):
                deployment = self.owners.cache.get(namespace_of(old), parent["name"])
                if deployment and not sizes.is_rolling(deployment):
                    self.queue.add(key_of(deployment))

    async def sync(self, owner: Deployment) -> None:
        await _Rollout(self, owner, await self.sets.claim(owner)).run()


class _Rollout:
    """One sync of one Deployment. `new` and `old` follow its writes."""

    def __init__(self, controller: DeploymentController, deployment: Deployment, sets: list[ReplicaSet]) -> None:
        self.controller, self.deployment, self.spec = controller, deployment, deployment["spec"]
        sets = sorted(sets, key=sizes.age_order)
        current = [each for each in sets if same_template(each["spec"]["template"], self.spec["template"])]
        # The choice must ignore revisions: the chosen set gets the highest, so two of one age would alternate.
        self.new = min(current, key=lambda each: (each["metadata"]["creationTimestamp"], name_of(each)), default=None)
        self.old = [each for each in sets if each is not self.new]
        self.report = StatusBuilder(deployment, controller.scope.now())

    async def run(self) -> None:
        deployment, report, paused = self.deployment, self.report, self.spec.get("paused")
        if is_terminating(deployment):
            report.count(self.new, self.old)
            return await self._write_report()
        report.note_pause()
        if self.new:
            await self._refresh_new(self.new)
        if paused or sizes.was_rescaled(deployment, [*self.old, self.new] if self.new else self.old):
            await self._resize(sizes.rescale(deployment, self.new, self.old))
            report.count(self.new, self.old)
        else:
            await (self._roll() if sizes.is_rolling(deployment) else self._recreate())
            report.count(self.new, self.old)
            report.update_progress(self.new, self.old)
            self.controller.wake_at(key_of(deployment), report.times_out_at)
        if paused or is_complete(deployment, report.status):
            await self._trim_history()
        await self._write_report()

    async def _roll(self) -> None:
        new = self.new or await self._create_new()
        size = sizes.next_size_of_new(self.deployment, size_of(new), self.old)
        await self._resize([(new, size)] if size != size_of(new) else sizes.shrink_old(self.deployment, new, self.old))

    async def _recreate(self) -> None:
        await self._resize([(each, 0) for each in self.old if size_of(each)])
        pods = self.controller.pods.index(by_controller)
        for each in self.old:
            if sizes.total([each], "replicas") or not sizes.is_observed(each):
                return
            if not all(map(is_finished, pods[uid_of(each)])):
                return
        new = self.new or await self._create_new()
        if size_of(new) != size_of(self.deployment):
            await self._resize([(new, size_of(self.deployment))])

    async def _resize(self, wanted: sizes.Sizes) -> None:
        for replica_set, size in wanted:
            annotations = {**annotations_of(replica_set), **sizes.size_annotations(self.deployment)}
            resized = with_value(with_metadata(replica_set, annotations=annotations), ("spec", "replicas"), size)
            await self._update(replica_set, resized)
            self._announce(replica_set, size_of(replica_set), size)

    def _announce(self, replica_set: ReplicaSet, before: int, after: int) -> None:
        if before != after:
            direction = "up" if after > before else "down"
            message = f"Scaled {direction} replica set {name_of(replica_set)} from {before} to {after}"
            self.controller.events.normal(self.deployment, "ScalingReplicaSet", message)

    async def _update(self, before: ReplicaSet, after: ReplicaSet) -> None:
        if after != before:
            written = await self.controller.sets.update(self.deployment, after)
            self.new = written if self.new is before else self.new
            self.old = [written if each is before else each for each in self.old]

    def _annotations_for_new(self, existing: Obj) -> dict[str, str]:
        """The Deployment's annotations, and the highest revision. A set that comes back notes the one it had."""
        inherited = {key: value for key, value in annotations_of(self.deployment).items() if key not in _NOT_INHERITED}
        annotations = {**existing, **inherited}
        revision = max(map(revision_number, self.old), default=0) + 1
        if self.new is None or revision_number(self.new) < revision:
            if REVISION in existing:
                history = ",".join(filter(None, (existing.get(HISTORY), existing[REVISION])))
                while len(history) > MAX_HISTORY_LENGTH:
                    history = history.partition(",")[2]
                annotations[HISTORY] = history
            annotations[REVISION] = str(revision)
        return annotations

    async def _refresh_new(self, new: ReplicaSet) -> None:
        annotated = with_metadata(new, annotations=self._annotations_for_new(annotations_of(new)))
        await self._update(new, with_value(annotated, ("spec", "minReadySeconds"), self.spec.get("minReadySeconds")))
        if self.report.progress_reason is None:
            self.report.progress("True", "FoundNewReplicaSet", f'Found new replica set "{name_of(new)}"')

    def _draft_new(self) -> Obj:
        deployment, template = self.deployment, self.spec["template"]
        digest = template_hash(template, self.report.collisions)
        labels = {**(dig(template, "metadata", "labels") or {}), HASH_LABEL: digest}
        metadata = {
            "name": f"{name_of(deployment)[: 252 - len(digest)]}-{digest}",
            "labels": labels,
            "annotations": self._annotations_for_new({}) | sizes.size_annotations(deployment),
        }
        spec = present(minReadySeconds=self.spec.get("minReadySeconds")) | {
            "replicas": sizes.next_size_of_new(deployment, 0, self.old),
            "selector": with_value(self.spec["selector"], ("matchLabels", HASH_LABEL), digest),
            "template": with_value(template, ("metadata", "labels"), labels),
        }
        return dependent_of(deployment, REPLICA_SETS, metadata, spec=spec)

    async def _create_new(self) -> ReplicaSet:
        controller, draft = self.controller, self._draft_new()
        try:
            self.new = await controller.sets.create(self.deployment, draft)
        except AlreadyExists:
            holder = await controller.client.get(REPLICA_SETS, *key_of(draft))
            is_ours = dig(controller_of(holder), "uid") == uid_of(self.deployment)
            if not is_ours or not same_template(holder["spec"]["template"], self.spec["template"]):
                self.report.collisions += 1
                await self._write_report()
            raise
        except ApiError as error:
            if not is_namespace_closing(error):
                message = f'Failed to create new replica set "{name_of(draft)}": {error}'
                controller.events.warning(self.deployment, "ReplicaSetCreateError", message)
                self.report.progress("False", "ReplicaSetCreateError", message)
                await self._write_report()
            raise
        self._announce(self.new, 0, size_of(self.new))
        self.report.progress("True", "NewReplicaSetCreated", f'Created new replica set "{name_of(draft)}"')
        return self.new

    async def _trim_history(self) -> None:
        history = sorted((each for each in self.old if not is_terminating(each)), key=revision_number)
        for each in history[: max(len(history) - self.spec.get("revisionHistoryLimit", len(history)), 0)]:
            if not size_of(each) and not sizes.total([each], "replicas") and sizes.is_observed(each):
                await self.controller.sets.delete(self.deployment, each)

    async def _write_report(self) -> None:
        """The revision annotation goes through the status subresource too, which leaves the generation alone."""
        controller, deployment = self.controller, self.deployment
        revision = annotations_of(self.new).get(REVISION) if self.new else None
        if revision in (None, annotations_of(deployment).get(REVISION)):
            await controller.write_status(deployment, self.report.status)
        else:
            annotated = with_value(deployment, ("metadata", "annotations", REVISION), revision)
            call = controller.client.update_status(DEPLOYMENTS, annotated, self.report.status)
            await controller.owners.write(key_of(deployment), call)
