"""Applying, scaling and deleting."""

import pytest

import kubette
from tests.support.dumps import (
    TWO,
    ZONE,
    entries,
    judged,
    names,
    node,
    obj,
    outcomes,
    owned_by,
    pod,
    policy,
    priority_class,
    ready_counts,
    running,
    warns,
    workload,
)

CLASSES = [priority_class("high", 1000), priority_class("low", -5)]


def test_scaling_up_and_down(plan):
    cluster = TWO, running("web", ["n1", "n2"])
    assert outcomes(plan(*cluster, scale="deployment/web=10")) == {"pending": 2, "placed": 6}
    assert outcomes(plan(*cluster, scale={"deploy/default/web": 0})) == {"deleted": 2}


def test_preemption_names_the_victim_and_its_preemptor(plan, saved):
    cluster = [node("n1", cpu="2"), *CLASSES, *running("batch", ["n1"], priorityClassName="low"), pod("plain", "n1")]
    report = plan(cluster, apply=saved(pod("urgent", priorityClassName="high")))
    assert [(each["name"], each["message"]) for each in entries(report, "preempted")] == [
        ("batch-0", "preempted by default/urgent")
    ]
    assert names(report, "placed") == ["urgent"] and entries(report, "pending")[0]["workload"] == "Deployment/batch"


def test_pods_that_a_quota_refuses_are_pending(plan, saved):
    quota = obj("v1", "ResourceQuota", "small", spec={"hard": {"pods": "3"}})
    report = plan(TWO, quota, running("web", ["n1"]), scale="deployment/web=5")
    assert outcomes(report) == {"pending": 2, "placed": 2}
    assert "exceeded quota: small" in entries(report, "pending")[0]["message"]
    assert names(plan(TWO, quota, running("web", ["n1"] * 3), apply=saved(pod("more"))), "pending") == ["more"]


def test_applying_rolls_a_workload_out_and_drops_what_the_manifest_drops(plan, saved):
    cluster = TWO, running("web", ["n1"] * 3, nodeSelector={ZONE: "a"})
    assert plan(*cluster, apply=saved(cluster[1][0]))["pods"] == []
    newer = workload("web", cpu="2")
    del newer["spec"]["replicas"]
    newer["spec"] |= {"minReadySeconds": 3600, "progressDeadlineSeconds": 7200}
    report = plan(*cluster, apply=saved(newer))
    assert outcomes(report) == {"deleted": 3, "placed": 3} and "n2" in [
        each["node"] for each in entries(report, "placed")
    ]


def test_a_rollout_with_no_room_to_surge_is_stuck(plan, saved):
    report = plan(node("n1", cpu="2"), running("web", ["n1"] * 2), apply=saved(workload("web", 2, cpu="900m")))
    assert outcomes(report) == {"pending": 1}


def test_a_chart_applies_whatever_else_it_holds(plan, saved):
    test_hook = pod("smoke", metadata={"annotations": {"helm.sh/hook": "test"}})
    service = obj(
        "v1", "Service", "web", spec={"clusterIP": "172.20.0.9", "selector": {"app": "web"}, "ports": [{"port": 80}]}
    )
    web = workload("web", 2, serviceAccountName="web", volumes=[{"name": "key", "secret": {"secretName": "absent"}}])
    report = plan(TWO, apply=saved(web, service, test_hook, obj("example.com/v1", "Widget", "w")), namespace="shop")
    assert [(each["namespace"], each["outcome"]) for each in report["pods"]] == [("shop", "placed")] * 2
    assert warns(report, "Widget") and warns(report, "Helm hooks", "smoke")


def test_new_claims_are_provisioned_in_their_pods_zone(plan, saved):
    database = workload("db", 1, "StatefulSet")
    claim = {"accessModes": ["ReadWriteOnce"], "storageClassName": "gp3", "resources": {"requests": {"storage": "1Gi"}}}
    database["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": claim}]
    kind = obj(
        "storage.k8s.io/v1",
        "StorageClass",
        "gp3",
        provisioner="ebs.csi.aws.com",
        volumeBindingMode="WaitForFirstConsumer",
    )
    assert names(plan(TWO, kind, apply=saved(database)), "placed") == ["db-0"]
    report = plan(node("n1", cpu="8"), node("n2", zone="b"), kind, database, fail="n1")
    assert "PersistentVolume's node affinity" in entries(report, "pending")[0]["message"]
    assert plan(TWO, kind, fit=saved(database))["fit"] == 8


def test_an_applied_taint_evicts(plan, saved):
    tainted = obj("v1", "Node", "n1", spec={"taints": [{"key": "gone", "effect": "NoExecute"}]})
    assert outcomes(plan(TWO, running("web", ["n1"]), apply=saved(tainted))) == {"evicted": 1, "placed": 1}


def test_a_pod_that_names_its_node_must_still_fit(plan, saved):
    report = plan(TWO, apply=saved(pod("a", "n1", cpu="3"), pod("b", "n1", cpu="3")))
    assert names(report, "placed") == ["a"] and "enough resource: cpu" in entries(report, "pending")[0]["message"]


def test_deleting_by_name_or_by_file(plan, saved):
    cluster = node("n1", cpu="2"), running("web", ["n1", "n1"]), pod("waiting")
    for target in ("deployment/web", saved(workload("web"))):
        assert outcomes(plan(*cluster, delete=target)) == {"deleted": 2, "placed": 1}
    assert outcomes(plan(TWO, running("web", ["n1"]), delete="node/n1")) == {"lost": 1, "placed": 1}
    assert outcomes(plan(TWO, pod("a", "n1", {"namespace": "x"}), pod("b", "n1"), delete="ns/x")) == {"deleted": 1}


def test_pending_pods_hear_of_many_departures_at_once(plan):
    nodes = [node(name, cpu="6") for name in ("n1", "n2")]
    report = plan(nodes, running("small", ["n1", "n2"] * 60, cpu="100m"), pod("big", cpu="6"), delete="deploy/small")
    assert outcomes(report) == {"deleted": 120, "placed": 1}


def test_a_workload_whose_pods_are_evicted_at_birth_ends_pending(plan, saved):
    closed = node("n1", taints=[{"key": "gone", "effect": "NoExecute"}])
    report = plan(closed, apply=saved(workload("web", 20, nodeName="n1")))
    assert outcomes(report)["pending"] == 20 and "NoExecute" in entries(report, "pending")[0]["message"]


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_an_autoscalers_minimum_counts(plan, saved, version):
    spec = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
        "minReplicas": 9,
        "maxReplicas": 20,
    }
    autoscaler, web = (
        obj(f"autoscaling/{version}", "HorizontalPodAutoscaler", "web", spec=spec),
        running("web", ["n1", "n2"]),
    )
    for report in (plan(TWO, web, apply=saved(autoscaler)), plan(TWO, web, autoscaler, scale="deploy/web=3")):
        assert judged(report, "unsafe") and ready_counts(report) == {"web": [9, 2, 2, 8]}
    assert judged(plan(TWO, web, autoscaler, scale="deploy/web=0"), "safe")


def test_a_missing_account_counts_where_accounts_were_listed(plan, saved):
    web, accounts = (
        workload("web", serviceAccountName="web"),
        [obj("v1", "ServiceAccount", name) for name in ("default", "web")],
    )
    assert judged(plan(TWO, apply=saved(web)), "safe") and judged(
        plan(TWO, accounts[0], apply=saved(web, accounts[1])), "safe"
    )
    assert judged(plan(TWO, accounts[0], apply=saved(web)), "unsafe", "Admission refuses")
    assert plan(TWO, accounts[0], fit=saved(web, accounts[1]))["fit"] == 8
    copied = pod("k-0", "n1", owned_by("Broker", "k", "example.com/v1"), serviceAccountName="gone")
    assert judged(plan(TWO, accounts[0], copied, drain="n1"), "unsafe", "Admission refuses")


def test_a_workload_that_a_policy_denies_is_bad_input(plan, saved):
    with pytest.raises(kubette.InputError, match="ValidatingAdmissionPolicy 'rule'"):
        plan(TWO, policy("object.spec.replicas < 3", "deployments"), apply=saved(workload("web", 3)))
