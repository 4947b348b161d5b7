"""With the real scheduler, node agent and garbage collector, and real kubectl."""

import pytest

from tests.controllers.workloads import manifests as m
from tests.controllers.workloads.manifests import HALF_CPU, TEMPLATE
from tests.support.served import served


@pytest.fixture
def cluster():
    with served(nodes=2) as started:
        yield started


@pytest.mark.parametrize(
    "manifest", [m.deployment(2), m.stateful_set(2), m.daemon_set()], ids=lambda each: each["kind"]
)
def test_kubectl_shows_history_and_rolls_back(cluster, manifest):
    target = f"{manifest['kind'].lower()}/app"
    cluster.apply(manifest)
    cluster.settle()
    cluster.patch(manifest["kind"], "app", m.with_image("two"))
    cluster.advance(60)
    assert "one" in cluster.kubectl("rollout", "history", target, "--revision=1")
    assert "skipped rollback" in cluster.kubectl("rollout", "undo", target, "--to-revision=2")
    assert "rolled back" in cluster.kubectl("rollout", "undo", target)
    cluster.advance(60)
    cluster.kubectl("rollout", "status", target, "--timeout=10s")
    assert [pod["spec"]["containers"][0]["image"] for pod in cluster.list("pods")] == ["one", "one"]
    assert cluster.kubectl("rollout", "history", target).split()[-4:] == ["2", "<none>", "3", "<none>"]


def test_an_autoscaler_sizes_a_custom_resource_by_scripted_cpu(cluster):
    scale = {"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size", "labelSelectorPath": ".spec.pods"}
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1", "served": True, "storage": True, "schema": schema, "subresources": {"scale": scale}}
    spec = {
        "group": "example.com",
        "scope": "Namespaced",
        "names": {"plural": "pools", "kind": "Pool"},
        "versions": [version],
    }
    cluster.apply(
        m.workload("apiextensions.k8s.io/v1", "CustomResourceDefinition", spec)
        | {"metadata": {"name": "pools.example.com"}}
    )
    cluster.script(image="one", cpu="1")
    cluster.apply(m.replica_set(2, template=TEMPLATE))
    cluster.apply(m.workload("example.com/v1", "Pool", {"size": 2, "pods": "app=app"}))
    target = {"apiVersion": "example.com/v1", "kind": "Pool", "name": "app"}
    cluster.apply(m.autoscaler(9, scaleTargetRef=target, metrics=[HALF_CPU]))
    cluster.advance(120)
    assert cluster.get("pool", "app")["spec"]["size"] == 4


def test_finished_jobs_of_a_cron_job_take_their_pods_along(cluster):
    cluster.apply(m.cron_job("@every 1h"))
    cluster.advance(24 * 3600 + 60)
    assert [pod["status"]["phase"] for pod in cluster.list("pods")] == ["Succeeded"] * 3
