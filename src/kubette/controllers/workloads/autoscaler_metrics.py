"""Reads an autoscaler's metrics, and turns each into a number of replicas. Amounts are in thousandths."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from kubette.api import quantities
from kubette.api.client import Client, selector_options
from kubette.api.errors import ApiError, NotFound
from kubette.api.objects import Obj, condition_of, dig, is_terminating, name_of
from kubette.api.pods import is_ready, is_sidecar
from kubette.api.requests import Request
from kubette.api.resource import Resource
from kubette.api.selectors import Selector
from kubette.api.times import parse_duration, parse_time
from kubette.api.types import (
    ExternalMetricSource,
    MetricIdentifier,
    MetricTarget,
    ObjectMetricSource,
    Pod,
    PodsMetricSource,
    Scale,
)
from kubette.controllers.edits import present
from kubette.controllers.workloads.pods import phase_of

TOLERANCE = 0.1
CPU_WARM_UP, FIRST_READINESS = 300, 30  # seconds from a pod's start
_NO_SAMPLES = "did not receive metrics for targeted pods (pods might be unready)"


class MetricError(Exception):
    pass


class Sample(NamedTuple):
    amount: int
    since: float = 0  # the start of the time that it covers


class Proposal(NamedTuple):
    replicas: int
    description: str
    status: Obj


def _is_tolerable(ratio: float) -> bool:
    return 1 - TOLERANCE <= ratio <= 1 + TOLERANCE


def _is_warming_up(pod: Pod, sample: Sample, now: float) -> bool:
    """Whether its CPU use may still be that of starting."""
    ready, started = condition_of(pod, "Ready"), dig(pod, "status", "startTime")
    if ready is None or not started:
        return True
    changed = parse_time(ready.get("lastTransitionTime") or started)
    if now < parse_time(started) + CPU_WARM_UP:
        return ready["status"] == "False" or sample.since < changed
    return ready["status"] == "False" and changed < parse_time(started) + FIRST_READINESS


class Readings(NamedTuple):
    """By pod name."""

    amounts: dict[str, int]
    unready: list[str]
    missing: list[str]

    @classmethod
    def of(cls, pods: Sequence[Pod], samples: Mapping[str, Sample], now: float, *, cpu: bool) -> Readings:
        if not pods:
            raise MetricError("no pods returned by selector while calculating replica count")
        readings = cls({}, [], [])
        for pod in pods:
            name, phase = name_of(pod), phase_of(pod)
            if is_terminating(pod) or phase == "Failed":
                continue
            if phase == "Pending" or (cpu and name in samples and _is_warming_up(pod, samples[name], now)):
                readings.unready.append(name)
            elif name in samples:
                readings.amounts[name] = samples[name].amount
            else:
                readings.missing.append(name)
        if not readings.amounts:
            raise MetricError(_NO_SAMPLES)
        return readings

    def replicas(self, current: int, ratio_of: Callable[[Mapping[str, int]], float], busy: Callable[[str], int]) -> int:
        """Pods with no usable sample are assumed to resist the change: idle on the way up, `busy` on the way down."""
        ratio = ratio_of(self.amounts)
        if ratio > 1:
            assumed = dict.fromkeys((*self.missing, *self.unready), 0)
        else:
            assumed = {name: busy(name) for name in self.missing} if ratio < 1 else {}
        cautious = ratio_of(self.amounts | assumed)
        if _is_tolerable(cautious) or (ratio > 1) != (cautious > 1):
            return current
        wanted = math.ceil(cautious * (len(self.amounts) + len(assumed)))
        if not assumed:
            return wanted
        return max(wanted, current) if cautious > 1 else min(wanted, current)


def _average(amounts: Mapping[str, int]) -> int:
    return sum(amounts.values()) // len(amounts)


def _quantity(millis: int) -> str:
    return quantities.render(millis * 10**6)


def _request_of(pod: Pod, resource: str, only: str | None) -> int:
    if only is None and (whole := dig(pod, "spec", "resources", "requests", resource)):
        return quantities.millis(whole)
    total = 0
    for container in (*pod["spec"]["containers"], *filter(is_sidecar, pod["spec"].get("initContainers", ()))):
        if only in (None, container["name"]):
            if (request := dig(container, "resources", "requests", resource)) is None:
                raise MetricError(
                    f"missing request for {resource} in container {container['name']} of Pod {name_of(pod)}"
                )
            total += quantities.millis(request)
    return total


@dataclass
class ReplicaCalculator:
    """Proposes a number of replicas for each metric of one autoscaler, during one sync."""

    client: Client
    resolve: Callable[[Obj], Awaitable[Resource[Any]]]
    namespace: str
    selector: Selector
    pods: Sequence[Pod]
    scale: Scale
    now: float

    @property
    def _current(self) -> int:
        return int(dig(self.scale, "spec", "replicas") or 0)

    async def propose(self, metric: Obj) -> Proposal:
        """Raises `Unmeasurable`."""
        kind = metric["type"]
        field = kind[0].lower() + kind[1:]
        source = metric[field]
        measures: dict[str, Any] = {"Pods": self._pods, "Object": self._object, "External": self._external}
        replicas, description, current = await measures.get(kind, self._resource)(source)
        named = {key: value for key, value in source.items() if key != "target"}
        return Proposal(replicas, description, {"type": kind, field: named | {"current": current}})

    async def _resource(self, source: Obj) -> Proposal:
        name, container, target = source["name"], source.get("container"), source["target"]
        description = f"{name} container resource" if container else f"{name} resource"
        try:
            readings = Readings.of(self.pods, await self._usage(name, container), self.now, cpu=name == "cpu")
            if "averageValue" in target:
                return self._by_average(readings, target, description)
            requests = {name_of(pod): _request_of(pod, name, container) for pod in self.pods}
            if not sum(requests[pod] for pod in readings.amounts):
                raise MetricError("no metrics returned matched known pods")
        except MetricError as error:
            raise MetricError(
                f"failed to get {name} {'usage' if 'averageValue' in target else 'utilization'}: {error}"
            ) from None
        percent = target["averageUtilization"]

        def utilization(amounts: Mapping[str, int]) -> int:
            return sum(amounts.values()) * 100 // sum(requests[pod] for pod in amounts)

        replicas = readings.replicas(
            self._current,
            lambda amounts: utilization(amounts) / percent,
            lambda pod: requests[pod] * max(percent, 100) // 100,
        )
        current = {
            "averageValue": _quantity(_average(readings.amounts)),
            "averageUtilization": utilization(readings.amounts),
        }
        return Proposal(replicas, f"{description} utilization (percentage of request)", current)

    def _by_average(self, readings: Readings, target: MetricTarget, description: str) -> Proposal:
        goal = quantities.millis(target["averageValue"])
        replicas = readings.replicas(self._current, lambda amounts: _average(amounts) / goal, lambda _: goal)
        return Proposal(replicas, description, {"averageValue": _quantity(_average(readings.amounts))})

    async def _usage(self, resource: str, container: str | None) -> dict[str, Sample]:
        request = Request(
            "list", "metrics.k8s.io", "v1beta1", "pods", self.namespace, options=selector_options(str(self.selector))
        )
        samples = {}
        for item in await self._fetch(f"unable to get metrics for resource {resource}", "resource", request):
            used = [
                dig(each, "usage", resource)
                for each in item.get("containers") or ()
                if container in (None, each["name"])
            ]
            if used and None not in used:
                since = parse_time(item["timestamp"]) - parse_duration(item.get("window", "0"))
                samples[name_of(item)] = Sample(sum(map(quantities.millis, used)), since)
        return samples

    async def _pods(self, source: PodsMetricSource) -> Proposal:
        items = await self._custom(source["metric"], "pods", "*", str(self.selector))
        samples = {item["describedObject"]["name"]: Sample(quantities.millis(item["value"])) for item in items}
        readings = Readings.of(self.pods, samples, self.now, cpu=False)
        return self._by_average(readings, source["target"], f"pods metric {source['metric']['name']}")

    async def _object(self, source: ObjectMetricSource) -> Proposal:
        described, metric = source["describedObject"], source["metric"]
        if described["kind"] == "Namespace":
            items = await self._custom(metric, "metrics", "")
        else:
            items = await self._custom(metric, (await self.resolve(described)).qualified_name, described["name"])
        description = f"{described['kind']} metric {metric['name']}"
        return self._by_total(quantities.millis(items[0]["value"]), source["target"], description)

    async def _external(self, source: ExternalMetricSource) -> Proposal:
        name, labels = source["metric"]["name"], _selector_text(source["metric"])
        request = Request(
            "list", "external.metrics.k8s.io", "v1beta1", name, self.namespace, options=selector_options(labels)
        )
        items = await self._fetch(
            f"unable to get external metric {self.namespace}/{name}/{labels or 'nil'}", "external", request
        )
        total = sum(quantities.millis(item["value"]) for item in items)
        return self._by_total(total, source["target"], f"external metric {name}({labels or 'nil'})")

    def _by_total(self, total: int, target: MetricTarget, description: str) -> Proposal:
        if "averageValue" in target and (target["type"] == "AverageValue" or "value" not in target):
            goal, running = quantities.millis(target["averageValue"]), dig(self.scale, "status", "replicas") or 0
            replicas = running if running and _is_tolerable(total / (goal * running)) else math.ceil(total / goal)
            return Proposal(replicas, description, {"averageValue": _quantity(math.ceil(total / max(running, 1)))})
        ratio = total / quantities.millis(target["value"])
        if _is_tolerable(ratio):
            replicas = self._current
        elif self.pods:
            replicas = math.ceil(ratio * sum(phase_of(pod) == "Running" and is_ready(pod) for pod in self.pods))
        else:
            raise MetricError("unable to calculate ready pods: no pods returned by selector")
        return Proposal(replicas, description, {"value": _quantity(total)})

    async def _custom(self, metric: MetricIdentifier, plural: str, name: str, labels: str = "") -> Sequence[Obj]:
        options = selector_options(labels) | present(metricLabelSelector=_selector_text(metric))
        subject, subresource = (name, metric["name"]) if name else (metric["name"], "")
        requests = (
            Request(
                "get", "custom.metrics.k8s.io", version, plural, self.namespace, subject, subresource, options=options
            )
            for version in ("v1beta2", "v1beta1")
        )
        return await self._fetch(f"unable to get metric {metric['name']}", "custom", *requests)

    async def _fetch(self, failure: str, api: str, request: Request, *fallbacks: Request) -> Sequence[Obj]:
        try:
            items: Sequence[Obj] | None = (await self.client.send(request)).body.get("items")
        except ApiError as error:
            if fallbacks and isinstance(error, NotFound):
                return await self._fetch(failure, api, *fallbacks)
            unserved = isinstance(error, NotFound) and not error.details
            cause = f"{error} (get {request.plural}.{request.group})" if unserved else error.message
            raise MetricError(f"{failure}: unable to fetch metrics from {api} metrics API: {cause}") from None
        if not items:
            raise MetricError(f"{failure}: no metrics returned from {api} metrics API")
        return items


def _selector_text(metric: MetricIdentifier) -> str:
    return str(Selector.from_spec(metric.get("selector")))
