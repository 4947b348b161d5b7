"""HorizontalPodAutoscalers: size any scalable object by its metrics."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from kubette.api import errors
from kubette.api.errors import ApiError, Conflict
from kubette.api.objects import EMPTY, Key, Obj, dig, key_of, key_text, labels_of, uid_of, with_condition, with_value
from kubette.api.resource import Resource, split_api_version
from kubette.api.resources import HORIZONTAL_POD_AUTOSCALERS, PODS
from kubette.api.selectors import Selector, parse_labels
from kubette.api.times import timestamp
from kubette.api.types import HorizontalPodAutoscaler, Pod, Scale
from kubette.controllers.base import Context, Controller
from kubette.controllers.indexes import label_keys, select_pods, selector_keys
from kubette.controllers.workloads.autoscaler_behavior import ScaleHistory
from kubette.controllers.workloads.autoscaler_metrics import MetricError, Proposal, ReplicaCalculator

PERIOD = 15.0


class HorizontalController(Controller):
    component = "horizontal-pod-autoscaler"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.autoscalers = self.watch(HORIZONTAL_POD_AUTOSCALERS, self._changed)
        self.pods = self.watch(PODS)
        self.histories: dict[Key, ScaleHistory] = {}
        self._selectors: dict[Key, Selector] = {}
        self._watchers: dict[Hashable, set[Key]] = {}  # autoscalers, by the index keys of their selectors
        self._resources: dict[tuple[str, str], Resource[Any]] = {}

    def _changed(self, old: HorizontalPodAutoscaler | None, new: HorizontalPodAutoscaler | None) -> None:
        if not old or not new or old["spec"] != new["spec"]:
            self.enqueue(old, new)

    async def reconcile(self, key: Key) -> None:
        self.queue.cancel_later(key)
        self._note_selector(key, None)
        if (autoscaler := self.autoscalers.get(*key)) is None:
            self.histories.pop(key, None)
            return
        self.queue.add_after(key, PERIOD, "periodic")
        sync = _Sync(self, autoscaler)
        await sync.run()
        if sync.status != autoscaler.get("status"):
            # Not retried as a whole, since a second look at the same samples could scale twice.
            try:
                await self._write_status(autoscaler, sync.status)
            except ApiError as error:
                self.events.warning(autoscaler, "FailedUpdateStatus", error.message)

    async def _write_status(self, autoscaler: HorizontalPodAutoscaler, status: Obj) -> None:
        try:
            await self.client.update_status(HORIZONTAL_POD_AUTOSCALERS, autoscaler, status)
        except Conflict:
            live = await self.client.find(HORIZONTAL_POD_AUTOSCALERS, *key_of(autoscaler))
            if live and uid_of(live) == uid_of(autoscaler):
                await self.client.update_status(HORIZONTAL_POD_AUTOSCALERS, live, status)

    async def resolve(self, reference: Obj) -> Resource[Any]:
        """In the group's preferred version."""
        group, kind = split_api_version(reference.get("apiVersion", ""))[0], reference["kind"]
        if (group, kind) not in self._resources:
            self._resources = {(each.group, each.kind): each for each in reversed(await self.client.discover())}
        if (group, kind) not in self._resources:
            raise errors.bad_request(f'no matches for kind "{kind}" in group "{group}"')
        return self._resources[group, kind]

    def forget_resources(self) -> None:
        self._resources = {}

    def select(self, key: Key, selector: Selector) -> tuple[list[Pod], list[Key]]:
        """The autoscaler's pods, and every autoscaler that is known to select one of them."""
        self._note_selector(key, selector)
        pods = select_pods(self.pods, key[0], selector)
        sharing = {
            other
            for pod in pods
            for index_key in label_keys(pod)
            for other in self._watchers.get(index_key, ())
            if self._selectors[other].matches(labels_of(pod))
        }
        return pods, sorted(sharing)

    def _note_selector(self, key: Key, selector: Selector | None) -> None:
        if before := self._selectors.pop(key, None):
            for index_key in selector_keys(key[0], before):
                self._watchers[index_key].discard(key)
                if not self._watchers[index_key]:
                    del self._watchers[index_key]
        if selector:
            self._selectors[key] = selector
            for index_key in selector_keys(key[0], selector):
                self._watchers.setdefault(index_key, set()).add(key)


class _Sync:
    """One sync of one autoscaler, which works out its next `status`."""

    def __init__(self, controller: HorizontalController, autoscaler: HorizontalPodAutoscaler) -> None:
        self.controller, self.autoscaler, self.spec = controller, autoscaler, autoscaler["spec"]
        self.key, self.now = key_of(autoscaler), controller.scope.now()
        self._status: dict[str, Any] = {"desiredReplicas": 0, "currentMetrics": None, **autoscaler.get("status", EMPTY)}

    @property
    def status(self) -> Obj:
        return {
            key: value for key, value in self._status.items() if value or key in ("desiredReplicas", "currentMetrics")
        }

    def _set(self, kind: str, holds: bool, reason: str, message: str) -> None:
        condition = {"type": kind, "status": str(holds), "reason": reason, "message": message}
        self._status["conditions"] = with_condition(self._status.get("conditions"), condition, timestamp(self.now))

    def _warn(self, reason: str, message: str) -> None:
        self.controller.events.warning(self.autoscaler, reason, message)

    async def run(self) -> None:
        controller, target = self.controller, self.spec["scaleTargetRef"]
        try:
            resource = await controller.resolve(target)
            scale = await controller.client.call("get", resource, self.key[0], target["name"], "scale")
        except ApiError as error:
            if not (error.details or EMPTY).get("name"):
                controller.forget_resources()  # its version may no longer be served
            self._warn("FailedGetScale", error.message)
            message = f"the HPA controller was unable to get the target's current scale: {error}"
            return self._set("AbleToScale", False, "FailedGetScale", message)
        self._set(
            "AbleToScale", True, "SucceededGetScale", "the HPA controller was able to get the target's current scale"
        )
        current = dig(scale, "spec", "replicas") or 0
        history = controller.histories.get(self.key)
        if history is None or history.uid != uid_of(self.autoscaler):
            history = controller.histories[self.key] = ScaleHistory(uid_of(self.autoscaler), self.now, current)
        self._status |= {"currentReplicas": current, "currentMetrics": None}
        if (choice := await self._choose(scale, current, history)) is None:
            return None
        desired, why = choice
        if desired != current:
            if not await self._rescale(resource, scale, desired, why):
                return None
            history.note_change(self.now, desired - current)
        self._status["desiredReplicas"] = desired
        return None

    async def _choose(self, scale: Scale, current: int, history: ScaleHistory) -> tuple[int, str] | None:
        fewest, most = self.spec.get("minReplicas", 1), self.spec["maxReplicas"]
        if current == 0:
            message = "scaling is disabled since the replica count of the target is zero"
            self._set("ScalingActive", False, "ScalingDisabled", message)
            return 0, ""
        if current > most:
            return most, "Current number of replicas above Spec.MaxReplicas"
        if current < fewest:
            return fewest, "Current number of replicas below Spec.MinReplicas"
        try:
            proposal = await self._measure(self._calculator(scale), current)
        except MetricError as error:
            self._warn("FailedComputeMetricsReplicas", str(error))
            return None
        message = f"the HPA was able to successfully calculate a replica count from {proposal.description}"
        self._set("ScalingActive", True, "ValidMetricFound", message)
        steady = history.stabilize(self.spec, self.now, current, proposal.replicas)
        self._set("AbleToScale", True, steady.reason, steady.message)
        limited = history.limit(self.spec, self.now, current, steady.replicas)
        self._set("ScalingLimited", limited.replicas != steady.replicas, limited.reason, limited.message)
        why = f"{proposal.description} above target" if limited.replicas > current else "All metrics below target"
        return limited.replicas, why

    def _calculator(self, scale: Scale) -> ReplicaCalculator:
        controller, text = self.controller, dig(scale, "status", "selector")
        if not text:
            self._warn("SelectorRequired", "selector is required")
            self._set("ScalingActive", False, "InvalidSelector", "the HPA target's scale is missing a selector")
            raise MetricError("selector is required")
        try:
            selector = parse_labels(text)
        except ValueError as error:
            message = f"couldn't convert selector into a corresponding internal selector object: {error}"
            raise self._refusal("InvalidSelector", message) from None
        pods, sharing = controller.select(self.key, selector)
        if len(sharing) > 1:
            message = f"pods by selector {text} are controlled by multiple HPAs: [{' '.join(map(key_text, sharing))}]"
            raise self._refusal("AmbiguousSelector", message)
        return ReplicaCalculator(controller.client, controller.resolve, self.key[0], selector, pods, scale, self.now)

    def _refusal(self, reason: str, message: str) -> MetricError:
        self._warn(reason, message)
        self._set("ScalingActive", False, reason, message)
        return MetricError(message)

    async def _measure(self, calculator: ReplicaCalculator, current: int) -> Proposal:
        """The largest proposal. While any metric is unknown, the target may grow but not shrink."""
        metrics = self.spec["metrics"]
        proposals, failures, statuses = [], [], []
        for metric in metrics:
            try:
                proposals.append(await calculator.propose(metric))
                statuses.append(proposals[-1].status)
            except (MetricError, ApiError, ValueError) as error:
                failures.append((f"FailedGet{metric['type']}Metric", str(error), _subject(metric)))
                statuses.append({"type": ""})
                self._warn(*failures[-1][:2])
        self._status["currentMetrics"] = statuses
        largest = max(proposals, key=lambda proposal: proposal.replicas, default=None)
        if largest and (not failures or largest.replicas >= current):
            return largest
        reason, cause, subject = failures[0]
        self._set("ScalingActive", False, reason, f"the HPA was unable to compute the replica count: {cause}")
        summary = f"invalid metrics ({len(failures)} invalid out of {len(metrics)})"
        raise MetricError(f"{summary}, first error is: failed to get {subject} metric value: {cause}")

    async def _rescale(self, resource: Resource[Any], scale: Scale, desired: int, why: str) -> bool:
        controller, summary = self.controller, f"New size: {desired}; reason: {why}"
        # Whatever its version now: a target's status changes all the time.
        resized = with_value(with_value(scale, ("metadata", "resourceVersion"), None), ("spec", "replicas"), desired)
        try:
            await controller.client.update(resource, resized, subresource="scale")
        except ApiError as error:
            self._warn("FailedRescale", f"{summary}; error: {error}")
            message = f"the HPA controller was unable to update the target scale: {error}"
            self._set("AbleToScale", False, "FailedUpdateScale", message)
            return False
        message = f"the HPA controller was able to update the target scale to {desired}"
        self._set("AbleToScale", True, "SucceededRescale", message)
        controller.events.normal(self.autoscaler, "SuccessfulRescale", summary)
        self._status["lastScaleTime"] = timestamp(self.now)
        return True


def _subject(metric: Obj) -> str:
    subjects = {
        "Resource": f"{dig(metric, 'resource', 'name')} resource",
        "ContainerResource": f"{dig(metric, 'containerResource', 'container')} container",
        "External": f"{dig(metric, 'external', 'metric', 'name')} external",
    }
    return subjects.get(metric["type"], str(metric["type"]).lower())
