"""Dumps that are partial, from other versions, or caught in the middle of something."""

import json

import pytest

import kubette
from tests.support.dumps import (
    EXAMPLE,
    TWO,
    budget,
    entries,
    names,
    node,
    obj,
    outcomes,
    owned_by,
    pod,
    running,
    warns,
    workload,
)

OBJECTS = json.loads(EXAMPLE.read_text())["items"]


@pytest.mark.parametrize("absent", sorted({each["kind"] for each in OBJECTS} - {"Node", "Pod"}))
def test_nothing_moves_whichever_kind_is_absent(plan, absent):
    assert plan([each for each in OBJECTS if each["kind"] != absent])["pods"] == []


def test_nodes_pods_and_budgets_alone_predict_what_the_whole_dump_does(plan):
    def gist(report):
        return [(each["outcome"], each["name"].split("-")[0]) for each in report["pods"]]

    partial = plan([each for each in OBJECTS if each["kind"] in ("Node", "Pod", "PodDisruptionBudget")], drain="node-2")
    assert gist(partial) == gist(kubette.what_if(EXAMPLE, drain="node-2"))
    assert warns(partial, "copy", "ReplicaSet shop/web")


def test_what_a_cluster_was_in_the_middle_of_stays_as_it_is(plan):
    leaving = pod(
        "leaving", "n1", {"deletionTimestamp": "2020-01-01T00:00:00Z", "deletionGracePeriodSeconds": 30}, cpu="3"
    )
    surplus = [workload("web", 1), *running("web", ["n2", "n2"])[1:]]
    tainted = node("n3", taints=[{"key": "gone", "effect": "NoExecute"}])
    mirror = pod("etcd-n2", "n2", {"annotations": {"kubernetes.io/config.mirror": "x"}})
    urgent = pod("urgent", cpu="4", priority=1000)
    report = plan(TWO, tainted, leaving, surplus, pod("doomed", "n3"), pod("far", "n9"), mirror, urgent)
    assert [(each["name"], each["outcome"]) for each in report["pods"]] == [("urgent", "pending")]
    assert [each["after"]["cpu"] for each in report["nodes"]] == [3000, 3000, 1000]
    assert warns(report, "Kept from preempting", "urgent") and warns(report, "Kept as dumped", "doomed")
    assert names(plan(TWO, leaving, mirror, drain=["n1", "n2"]), "evicted") == ["leaving"]


def test_a_rollout_that_was_under_way_goes_no_further(plan):
    def replica_set(digest, count, cpu):
        made = workload("web", count, "ReplicaSet", cpu=cpu)
        labels = {"app": "web", "pod-template-hash": digest}
        made["spec"]["selector"]["matchLabels"] = made["spec"]["template"]["metadata"]["labels"] = labels
        owner = owned_by("ReplicaSet", f"web-{digest}") | {"labels": labels}
        pods = [pod(f"web-{digest}-{index}", "n1", owner, cpu=cpu) for index in range(count)]
        return [made | {"metadata": {"name": f"web-{digest}", "uid": f"uid-web-{digest}", "labels": labels}}, *pods]

    cluster = node("n1"), workload("web", 4, cpu="600m"), replica_set("old", 4, "500m"), replica_set("new", 1, "600m")
    report = plan(*cluster)
    assert report["pods"] == [] and report["nodes"][0]["after"]["pods"] == 5 and warns(report, "shrink", "web-old")
    assert outcomes(plan(*cluster, scale="deployment/web=3"))["deleted"] == 4


def test_an_owner_is_found_by_its_name_when_uids_were_made_up(plan):
    for kind in ("Deployment", "ReplicaSet", "StatefulSet"):
        unlabelled = pod("web-0", "n1", {"ownerReferences": [{"kind": kind, "name": "web", "uid": "1"}]})
        report = plan(TWO, workload("web", 1, kind), unlabelled, drain="n1")
        assert outcomes(report) == {"evicted": 1, "placed": 1} and not warns(report, "Short of pods")


def test_what_this_version_would_refuse_or_does_not_know_is_taken(plan):
    newer = running(
        "web", ["n1"], workloadRef={"name": "x"}, tolerations=[{"key": "sla", "operator": "Gt", "value": "9"}]
    )
    older = budget("web", maxUnavailable=1) | {"apiVersion": "policy/v1beta1"}
    hooks = obj("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "mesh")
    report = plan(TWO, newer, older, hooks, {"apiVersion": "x.io/v1", "kind": "Thing"}, drain="n1")
    assert outcomes(report) == {"evicted": 1, "placed": 1}
    assert warns(report, "1 of kind Thing") and warns(report, "Webhooks are not called", "mesh")


def test_a_custom_controller_is_assumed_to_replace_its_pods(plan):
    pods = [pod(f"kafka-{index}", "n1", owned_by("PodSet", "kafka", "x.io/v1")) for index in range(2)]
    report = plan(TWO, pods, budget("kafka", maxUnavailable=1), drain="n1")
    assert names(report, "evicted") == names(report, "placed") == ["kafka-0", "kafka-1"]


def test_another_schedulers_pods_hold_room_and_are_left_to_it(plan):
    cluster = TWO, running("spark", ["n1"], schedulerName="volcano")
    assert plan(*cluster)["pods"] == []
    assert "'volcano'" in entries(plan(*cluster, drain="n1"), "pending")[0]["message"]


def test_a_pod_that_is_not_ready_stays_so_for_its_budget(plan):
    web = running("web", ["n1", "n2"])
    web[2]["status"] = {"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]}
    assert names(plan(TWO, web, budget("web", minAvailable=1), drain="n1"), "blocked") == ["web-0"]


def test_finished_pods_hold_no_room(plan, saved):
    done = pod("done", "n1", cpu="4") | {"status": {"phase": "Succeeded"}}
    assert plan(TWO, done, fit=saved(pod("copy")))["fit"] == 8
