"""What makes a change unsafe, and what only looks as if it did."""

import pytest

from tests.support.dumps import (
    TWO,
    ZONE,
    annotated,
    budget,
    down,
    entries,
    hits,
    job,
    judged,
    names,
    node,
    owned_by,
    pod,
    priority_class,
    ready_counts,
    running,
    warns,
    workload,
)


def recreating(name, replicas):
    newer = workload(name, replicas, cpu="500m")
    newer["spec"]["strategy"] = {"type": "Recreate"}
    return newer


@pytest.mark.parametrize(
    "question", [{"drain": "n1"}, {"fail": "n1"}, {"delete": "node/n1"}, {"delete": ["pod/web-0", "pod/web-1"]}]
)
def test_losing_every_replica_at_once_is_an_outage(plan, question):
    report = plan(TWO, running("web", ["n1", "n1"]), **question)
    assert judged(report, "unsafe", "No replica is ready") and ready_counts(report) == {"web": [2, 2, 0, 2]}


def test_a_budget_turns_an_outage_into_turns(plan):
    report = plan(TWO, running("web", ["n1"] * 3), budget("web", maxUnavailable=1), drain="n1")
    assert judged(report, "safe") and ready_counts(report) == {"web": [3, 3, 2, 3]}


def test_a_replica_that_is_not_ready_does_not_save_a_workload(plan):
    assert judged(plan(node("n1"), down(node("n2")), node("n3"), running("web", ["n1", "n2"]), drain="n1"), "unsafe")


def test_the_sets_of_a_deployment_count_together_even_if_the_dump_has_only_pods(plan):
    def member(digest):
        return pod(
            f"web-{digest}-x", "n1", owned_by("ReplicaSet", f"web-{digest}") | {"labels": {"pod-template-hash": digest}}
        )

    assert hits(plan(TWO, member("old"), member("new"), drain="n1"), "No replica") == ["Deployment/web"]


def test_a_rollout_is_an_outage_only_if_it_recreates(plan, saved):
    cluster = TWO, running("web", ["n1", "n2"])
    assert judged(plan(*cluster, apply=saved(recreating("web", 2))), "unsafe", "No replica is ready")
    assert ready_counts(plan(*cluster, apply=saved(workload("web", 2, cpu="500m")))) == {"web": [2, 2, 2, 2]}


@pytest.mark.parametrize(
    "question", [{"scale": "deploy/web=0"}, {"delete": "deploy/web"}, {"delete": "pod/bare"}, {"drain": "n2"}]
)
def test_what_is_removed_on_purpose_and_a_single_replica_that_moves_are_safe(plan, question):
    cluster = node("n1", cpu="8"), node("n2"), running("web", ["n1", "n1"]), running("solo", ["n2"]), pod("bare", "n1")
    assert judged(report := plan(*cluster, **question), "safe")
    assert warns(report, "single replica", "solo") == ("drain" in question)


def test_the_daemons_of_lost_nodes_are_not_missed(plan):
    agent = running("agent", ["n1", "n3"], "DaemonSet", nodeSelector={ZONE: "a"})
    assert judged(plan(TWO, node("n3"), agent, fail=f"{ZONE}=a"), "safe")


def on_disruption(action):
    return {"rules": [{"action": action, "onPodConditions": [{"type": "DisruptionTarget"}]}]}


@pytest.mark.parametrize("question", ["drain", "fail"])
@pytest.mark.parametrize(
    ("spec", "verdict"),
    [
        ({"backoffLimit": 0}, "unsafe"),
        ({"backoffLimit": 0, "restart": "OnFailure"}, "unsafe"),
        ({"backoffLimit": 0, "podReplacementPolicy": "Failed"}, "unsafe"),
        ({"podFailurePolicy": on_disruption("FailJob")}, "unsafe"),
        ({"backoffLimit": 1}, "safe"),
        ({"backoffLimit": 0, "podFailurePolicy": on_disruption("Ignore")}, "safe"),
    ],
)
def test_a_job_fails_by_its_own_rules(plan, question, spec, verdict):
    report = plan(TWO, job("etl", "n1", **spec), **{question: "n1"})
    assert judged(report, verdict) and hits(report, "Job fails") == (["Job/etl"] if verdict == "unsafe" else [])


def test_earlier_failures_and_a_failed_index_count(plan):
    owner, worker = job("etl", "n1", backoffLimit=2)
    assert judged(plan(TWO, owner | {"status": {"failed": 2}}, worker, drain="n1"), "unsafe", "Job fails")
    owner, worker = job("etl", "n1", completionMode="Indexed", completions=2, backoffLimitPerIndex=0)
    worker = annotated(worker, "batch.kubernetes.io/job-completion-index", "0")
    assert judged(plan(TWO, owner, worker, drain="n1"), "unsafe", "Job fails")


def test_a_bare_pod_is_lost_to_a_drain_or_a_preemptor_but_a_finished_one_is_not(plan, saved):
    assert judged(plan(TWO, pod("bare", "n1"), drain="n1"), "unsafe", "no controller")
    urgent = saved(priority_class("high", 9), pod("urgent", cpu="4", priorityClassName="high"))
    assert judged(plan(node("n1"), pod("bare", "n1"), apply=urgent), "unsafe", "no controller")
    assert judged(plan(TWO, pod("done", "n1") | {"status": {"phase": "Succeeded"}}, drain="n1"), "safe")


def test_the_last_control_plane_node_and_the_quorum_of_etcd(plan):
    masters = [node(f"m{index}") for index in range(3)]
    for each in masters:
        each["metadata"]["labels"]["node-role.kubernetes.io/control-plane"] = ""
    static = {
        "namespace": "kube-system",
        "labels": {"component": "etcd"},
        "annotations": {"kubernetes.io/config.mirror": "x"},
    }
    etcd = [pod(f"etcd-m{index}", f"m{index}", static) for index in range(3)]
    assert judged(plan(TWO, masters[0], delete="node/m0"), "unsafe", "last control-plane node")
    assert judged(plan(TWO, masters[0], down(masters[1]), fail="m0"), "unsafe", "last control-plane node")
    assert judged(plan(TWO, masters, etcd, fail="m0,m1"), "unsafe", "quorum")
    assert judged(plan(TWO, masters, etcd, fail="m0"), "safe") and judged(plan(TWO, masters[0], drain="m0"), "safe")


def test_a_drain_never_ends_on_a_dead_node_or_a_stuck_finalizer(plan):
    web, dead = running("web", ["n1", "n2"]), [down(node("n1")), node("n2")]
    assert judged(plan(dead, web, drain="n1"), "unsafe", "never ends", "node is down")
    assert judged(plan(TWO, web, drain="n1", fail="n1"), "unsafe", "never ends")
    assert judged(plan(dead, running("agent", ["n1", "n2"], "DaemonSet"), drain="n1"), "safe")
    stuck = pod("stuck", "n1", {"deletionTimestamp": "2020-01-01T00:00:00Z", "finalizers": ["example.com/hold"]})
    assert judged(plan(TWO, stuck, drain="n1"), "unsafe", "example.com/hold")


def test_a_rollout_never_ends_behind_a_dead_node_or_a_pod_that_is_not_ready(plan, saved):
    agent = running("agent", ["n1", "n2"], "DaemonSet")
    newer = saved(workload("agent", kind="DaemonSet", cpu="2"))
    assert judged(plan(down(node("n1")), node("n2"), agent, apply=newer), "unsafe", "rollout never ends")
    database = running("db", ["n1", "n2"], "StatefulSet")
    database[1]["status"] = {"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]}
    assert judged(plan(TWO, database, scale="sts/db=3"), "unsafe", "does not make the pods")
    assert "db-0 is ready" in entries(plan(TWO, database, drain="n2"), "pending")[0]["message"]


def test_a_partition_or_a_pause_holds_a_rollout_on_purpose(plan, saved):
    staged, paused = workload("db", 2, "StatefulSet", cpu="500m"), workload("web", 2, cpu="500m")
    staged["spec"]["updateStrategy"], paused["spec"]["paused"] = {"rollingUpdate": {"partition": 1}}, True
    cluster = TWO, running("db", ["n1", "n2"], "StatefulSet"), running("web", ["n1", "n2"])
    assert judged(plan(*cluster, apply=saved(staged, paused)), "safe")


def test_stateful_pods_that_wait_their_turn_are_accounted_for(plan):
    report = plan(node("n1"), node("n2", cpu="1"), running("db", ["n1"] * 3, "StatefulSet"), fail="n1")
    assert (names(report, "lost"), names(report, "pending")) == (["db-0", "db-1", "db-2"], ["db-1", "db-2"])
    assert ready_counts(report) == {"db": [3, 3, 0, 1]}


def test_a_pod_that_was_pending_before_is_listed_apart_but_its_new_sibling_is_not(plan):
    cluster = TWO, running("web", ["n1", "n2"]), workload("big", 1, cpu="64")
    report = plan(*cluster, drain="n1")
    assert judged(report, "safe") and len(report["pending_before"]) == 1 and list(ready_counts(report)) == ["web"]
    assert judged(plan(*cluster, scale="deploy/big=2"), "unsafe", "large enough", "Insufficient cpu")
