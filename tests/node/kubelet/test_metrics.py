"""Resource metrics, labelled with the cluster's name and location."""

import json
from pathlib import Path

from kubette.api.resources import NODES, PODS
from kubette.api.usage import Usage
from kubette.node.kubelet.metrics import Sample, usage_between
from kubette.node.kubelet.node_templates import simulated_node
from tests.node.support import collector, container, pod


def test_cpu_is_the_rate_between_two_samples():
    assert usage_between(Sample(100, 10, 1), Sample(115, 13, 2)) == Usage(200_000_000, 2, 115, 15)


def test_one_sample_or_a_counter_that_went_down_gives_no_rate():
    assert usage_between(None, Sample(115, 13, 2)) is None
    assert usage_between(Sample(100, 10, 1), Sample(115, 1, 2)) is None


async def two_zones(rig, plane):
    rig.script(cpu="200m", memory="64Mi")
    for zone in "ab":
        await plane.client.create(NODES, simulated_node(zone, now=plane.scope.now(), zone=f"region-1-{zone}"))
        await rig.run(pod(zone, container("one"), container("two"), nodeName=zone))


async def test_an_unreachable_node_hides_no_other_and_deleted_pods_count_for_nothing(rig, plane):
    await two_zones(rig, plane)
    await plane.delete(await rig.run(pod("deleted", nodeName="a")))
    await rig.fail("b")
    await rig.settle()
    nodes = await rig.streams.node_metrics(await plane.client.list(NODES))
    assert {each["metadata"]["name"]: each["usage"] for each in nodes} == {
        "a": {"cpu": "400m", "memory": "128Mi"},
        "n": {"cpu": "0", "memory": "0"},
    }
    (metrics,) = await rig.streams.pod_metrics(await plane.client.list(PODS))
    assert (metrics["window"], metrics["containers"][0]["usage"]) == ("15s", {"cpu": "200m", "memory": "64Mi"})


async def test_samples_carry_the_configured_location_and_never_a_zone(rig, plane, tmp_path):
    await rig.start(metrics_sink=str(tmp_path / "usage"), cluster_name="prod", cluster_location="region-1")
    await two_zones(rig, plane)
    await rig.advance(60)
    samples = [json.loads(line) for line in (tmp_path / "usage").read_text().splitlines()]
    assert {(each["cluster_name"], each["cluster_location"]) for each in samples} == {("prod", "region-1")}
    assert {each["node"] for each in samples} == {"a", "b", "n"}
    assert json.loads((Path(__file__).parents[1] / "fixtures/usage-v1.json").read_text()) in samples


async def test_samples_go_over_otlp_too(rig, plane):
    async with collector("/v1/metrics") as (url, requests):
        await rig.start(metrics_sink=url, cluster_location="region-1")
        await two_zones(rig, plane)
        await rig.advance(60)
    resources = requests[0].body["resourceMetrics"]
    location = {"key": "cluster_location", "value": {"stringValue": "region-1"}}
    assert [location in each["resource"]["attributes"] for each in resources] == [True] * 7
    assert '"asDouble": 0.2' in json.dumps(resources)
