"""The autoscaler, with the test as every metrics API."""

import pytest

from kubette.api import errors
from kubette.api.objects import condition_of, name_of, with_metadata
from kubette.api.requests import Reply
from kubette.api.times import timestamp
from tests.controllers.workloads import manifests as m
from tests.controllers.workloads.manifests import HALF_CPU, TEMPLATE


class Metrics:
    """`cpu` has the use of the first pods. `values` has custom and external metrics by the tail of their path."""

    def __init__(self, stage):
        self.stage, self.cpu, self.values = stage, [], {}
        stage.plane.registry.interceptors.append(self._answer)

    async def _answer(self, request, proceed):
        if not request.group.endswith("metrics.k8s.io"):
            return await proceed(request)
        pods = await self.stage.pods(request.options.get("labelSelector", ""))
        if request.group == "metrics.k8s.io":
            when = {"timestamp": timestamp(self.stage.scope.now()), "window": "10s"}
            usage = ([{"name": "main", "usage": {"cpu": cpu}}] for cpu in self.cpu)
            items = [
                {"metadata": pod["metadata"], "containers": each, **when}
                for pod, each in zip(pods, usage, strict=False)
            ]
            return Reply(200, {"items": items})
        path = "/".join(filter(None, (request.plural, request.name, request.subresource)))
        if path not in self.values:
            raise errors.no_such_resource()
        names = map(name_of, pods) if request.name == "*" else [request.name]
        return Reply(
            200, {"items": [{"describedObject": {"name": name}, "value": self.values[path]} for name in names]}
        )


@pytest.fixture
def metrics(stage):
    return Metrics(stage)


async def warm_deployment(stage, replicas):
    app = await stage.settled(m.deployment(replicas, template=TEMPLATE))
    await stage.converge()
    await stage.advance(600)
    return app


async def size(stage, app):
    return (await stage.current(app))["spec"]["replicas"]


NO_WINDOW = {"scaleDown": {"stabilizationWindowSeconds": 0}}


@pytest.mark.parametrize(
    ("cpu", "replicas"),
    [
        (["750m"] * 4, 6),
        (["540m"] * 4, 4),  # within the tolerance
        (["200m"] * 4, 2),
        (["900m"] * 2, 4),  # the silent pods may be idle
        (["100m"] * 3, 3),  # the silent pod may be busy
        (["9"] * 4, 8),  # no more than double at once
    ],
)
async def test_replicas_follow_cpu(stage, metrics, cpu, replicas):
    app, metrics.cpu = await warm_deployment(stage, 4), cpu
    await stage.settled(m.autoscaler(20, metrics=[HALF_CPU], behavior=NO_WINDOW))
    assert await size(stage, app) == replicas


async def test_status_tells_what_was_measured_and_done(stage, metrics):
    _, metrics.cpu = await warm_deployment(stage, 2), ["2", "1"]
    status = await stage.status(await stage.settled(m.autoscaler(3, metrics=[HALF_CPU])))
    current = {"averageValue": "1500m", "averageUtilization": 150}
    assert status["currentMetrics"] == [{"type": "Resource", "resource": {"name": "cpu", "current": current}}]
    assert (status["currentReplicas"], status["desiredReplicas"]) == (2, 3)
    assert [each["reason"] for each in status["conditions"]] == [
        "SucceededRescale",
        "ValidMetricFound",
        "TooManyReplicas",
    ]
    assert "SuccessfulRescale" in await stage.reasons()


async def test_the_cpu_of_starting_up_is_not_load(stage, metrics):
    app, metrics.cpu = await stage.settled(m.deployment(2, template=TEMPLATE)), ["1", "1"]
    await stage.converge()
    await stage.settled(m.autoscaler(9, metrics=[HALF_CPU]))
    assert await size(stage, app) == 2
    await stage.advance(15)
    assert await size(stage, app) == 4


async def test_shrinking_waits_five_minutes(stage, metrics):
    app, metrics.cpu = await warm_deployment(stage, 4), ["10m"] * 4
    scaler = await stage.settled(m.autoscaler(9, metrics=[HALF_CPU]))
    await stage.advance(299)
    assert condition_of(await stage.current(scaler), "AbleToScale")["reason"] == "ScaleDownStabilized"
    assert await size(stage, app) == 4
    await stage.advance(1)
    assert await size(stage, app) == 1


@pytest.mark.parametrize(("select", "sizes"), [("Max", [5, 5, 2]), ("Min", [9, 9, 8]), ("Disabled", [10, 10, 10])])
async def test_policies_limit_the_rate(stage, metrics, select, sizes):
    app, metrics.cpu = await warm_deployment(stage, 10), ["1m"] * 10
    policies = [
        {"type": "Pods", "value": 1, "periodSeconds": 60},
        {"type": "Percent", "value": 50, "periodSeconds": 60},
    ]
    behavior = {"scaleDown": {"stabilizationWindowSeconds": 0, "selectPolicy": select, "policies": policies}}
    await stage.settled(m.autoscaler(10, metrics=[HALF_CPU], behavior=behavior))
    for seconds, expected in zip((0, 45, 15), sizes, strict=True):
        await stage.advance(seconds)
        assert await size(stage, app) == expected


LOAD, EACH, WHOLE = {"name": "load"}, {"type": "AverageValue", "averageValue": "10"}, {"type": "Value", "value": "10"}
INGRESS = {"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "name": "door"}


@pytest.mark.parametrize(
    ("metric", "path", "replicas"),
    [
        ({"type": "Pods", "pods": {"metric": LOAD, "target": EACH}}, "pods/*/load", 6),
        (
            {"type": "Object", "object": {"describedObject": INGRESS, "metric": LOAD, "target": WHOLE}},
            "ingresses.networking.k8s.io/door/load",
            6,
        ),
        ({"type": "External", "external": {"metric": LOAD, "target": EACH}}, "load", 3),
        ({"type": "ContainerResource", "containerResource": HALF_CPU["resource"] | {"container": "main"}}, "", 4),
    ],
)
async def test_other_kinds_of_metric(stage, metrics, metric, path, replicas):
    app, metrics.cpu, metrics.values = await warm_deployment(stage, 2), ["1", "1"], {path: "30"}
    await stage.settled(m.autoscaler(9, metrics=[metric], behavior=NO_WINDOW))
    assert await size(stage, app) == replicas


async def test_with_a_metric_unknown_the_target_grows_but_does_not_shrink(stage, metrics):
    app, metrics.cpu = await warm_deployment(stage, 2), ["1m", "1m"]
    unknown = {"type": "External", "external": {"metric": LOAD, "target": EACH}}
    scaler = await stage.settled(m.autoscaler(9, metrics=[HALF_CPU, unknown], behavior=NO_WINDOW))
    assert await size(stage, app) == 2
    assert condition_of(await stage.current(scaler), "ScalingActive")["reason"] == "FailedGetExternalMetric"
    metrics.cpu = ["1", "1"]
    await stage.advance(15)
    assert await size(stage, app) == 4


async def test_two_autoscalers_of_one_target_stand_down_and_leave_no_timer(stage, metrics, plane):
    _, metrics.cpu = await warm_deployment(stage, 2), ["500m", "500m"]
    scalers = [await stage.settled(with_metadata(m.autoscaler(9, metrics=[HALF_CPU]), name=name)) for name in "ab"]
    await stage.advance(15)
    for scaler in scalers:
        assert condition_of(await stage.current(scaler), "ScalingActive")["reason"] == "AmbiguousSelector"
        await stage.delete(scaler)
    await stage.settle()
    assert plane.scope.clock.next_due() is None
