"""Custom objects in a change."""

import pytest

from tests.support.dumps import TWO, hits, judged, node, obj, outcomes, owned_by, pod, pod_spec, workload


def rollout(replicas, **spec):
    return workload("web", replicas, **spec) | {"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout"}


def test_one_with_a_template_is_placed_under_its_own_kind(plan, saved):
    report = plan(TWO, apply=saved(rollout(10)))
    assert outcomes(report) == {"placed": 8, "pending": 2} and hits(report, "room") == ["Rollout/web"]
    assert plan(TWO, fit=saved(rollout(1)))["fit"] == 8


@pytest.mark.parametrize("shape", ["sets", "only pods", "pods of its own"])
def test_one_that_runs_already_replaces_its_pods_instead_of_adding_to_them(plan, saved, shape):
    owner, labels = (
        owned_by("Rollout", "web", "argoproj.io/v1alpha1"),
        {"app": "web", "rollouts-pod-template-hash": "x"},
    )
    between = workload("web", 3, "ReplicaSet") | {"metadata": {"name": "web-x", **owner}}
    between["spec"]["template"]["metadata"]["labels"] = labels
    metadata = owner if shape == "pods of its own" else owned_by("ReplicaSet", "web-x") | {"labels": labels}
    cluster = (
        node("n1"),
        rollout(3),
        [between] if shape == "sets" else [],
        [pod(f"web-{n}", "n1", metadata) for n in range(3)],
    )
    assert plan(*cluster, apply=saved(rollout(3)))["pods"] == []
    report = plan(*cluster, apply=saved(rollout(3, cpu="900m")))
    assert judged(report, "safe") and outcomes(report) == {"deleted": 3, "placed": 3}


@pytest.mark.parametrize(
    ("api_version", "spec", "verdict"),
    [
        ("kafka.strimzi.io/v1", {"kafka": {"resources": {"limits": {"memory": "8Gi"}}}}, "unknown"),
        ("sparkoperator.k8s.io/v1", {"executor": {"cores": 4, "memory": "8g"}}, "unknown"),
        ("serving.knative.dev/v1", {"template": {"spec": pod_spec()}}, "unknown"),
        ("postgresql.cnpg.io/v1", {"instances": 3}, "unknown"),
        ("example.com/v1", rollout(1)["spec"] | {"proxy": {"resources": {"requests": {"cpu": 1}}}}, "unknown"),
        ("example.com/v1", rollout(1, restartPolicy="Never")["spec"], "unknown"),
        ("monitoring.coreos.com/v1", {"selector": {"matchLabels": {"app": "web"}}, "sampleLimit": 5}, "safe"),
        ("karpenter.sh/v1", {"limits": {"cpu": 100}}, "safe"),
        ("example.com/v1", {"rules": [{"resources": ["pods"], "limits": {"requests": 10}}]}, "safe"),
    ],
)
def test_others_cloud_the_answer_only_if_they_make_pods(plan, saved, api_version, spec, verdict):
    assert judged(plan(TWO, apply=saved(obj(api_version, "Thing", "x", spec=spec))), verdict)
