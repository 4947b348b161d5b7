"""One stored autoscaler, read and written as v2 and as v1."""

import json

import pytest

from kubette.api.resources import AUTOSCALING_V1_HORIZONTAL_POD_AUTOSCALERS as V1
from kubette.api.resources import HORIZONTAL_POD_AUTOSCALERS as V2
from tests.support.refusals import causes, manifest, refusal

BASE = {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "a"}, "maxReplicas": 5}
CPU = {"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 50}}}
QUEUE = {"type": "External", "external": {"metric": {"name": "queue"}, "target": {"type": "Value", "value": "30"}}}
METRICS = "autoscaling.alpha.kubernetes.io/metrics"


def autoscaler(version, spec, **fields):
    return manifest("HorizontalPodAutoscaler", api_version=f"autoscaling/{version}", spec=BASE | spec, **fields)


async def test_a_write_through_v1_loses_nothing_that_only_v2_can_say(plane):
    status = {
        "desiredReplicas": 2,
        "currentMetrics": [{"type": "External", "external": {"metric": {"name": "queue"}, "current": {"value": "9"}}}],
        "conditions": [{"type": "AbleToScale", "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"}],
    }
    spec = {"metrics": [QUEUE, CPU], "behavior": {"scaleDown": {"selectPolicy": "Min"}}}
    stored = await plane.create(autoscaler("v2", spec, status=status))
    old_form = await plane.client.get(V1, "default", "a")
    assert old_form["spec"]["targetCPUUtilizationPercentage"] == 50
    carried = json.loads(old_form["metadata"]["annotations"][METRICS])
    assert carried == [{"type": "External", "external": {"metricName": "queue", "targetValue": "30"}}]
    await plane.patch(old_form, {"spec": {"maxReplicas": 9}})
    current = await plane.client.get(V2, "default", "a")
    assert (current["spec"], current["status"]) == ({**stored["spec"], "maxReplicas": 9}, stored["status"])
    assert "annotations" not in current["metadata"]


async def test_v1_errors_name_the_fields_of_v2(plane):
    refused = plane.create(autoscaler("v1", {"targetCPUUtilizationPercentage": 0}))
    assert await causes(refused) == {"Invalid spec.metrics[0].resource.target.averageUtilization"}


@pytest.mark.parametrize("text", ["", "{", "[1]", '[{"pods": 1}]', '[{"type": 1}]', "[" * 5000])
async def test_an_unreadable_annotation_is_ignored(plane, text):
    annotations = {METRICS: text, "autoscaling.alpha.kubernetes.io/behavior": text[:3]}
    created = await plane.create(autoscaler("v1", {}, metadata={"annotations": annotations}))
    assert created["spec"]["targetCPUUtilizationPercentage"] == 80
    assert "annotations" not in created["metadata"]


async def test_a_bad_quantity_fails_an_apply_that_must_be_converted(plane):
    await plane.client.apply(V1, autoscaler("v1", {}, metadata={"namespace": "default"}), manager="a")
    bad = {"type": "External", "external": {"metric": {"name": "queue"}, "target": {"type": "Value", "value": "x"}}}
    body = autoscaler("v2", {"metrics": [bad]}, metadata={"namespace": "default"})
    error = await refusal(plane.client.apply(V2, body, manager="b"))
    assert error.message.startswith("failed to convert new object: quantities must match")
