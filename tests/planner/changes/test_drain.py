"""Drains, on clusters small enough to work out by hand."""

import pytest

from tests.support.dumps import (
    TWO,
    ZONE,
    apart,
    budget,
    entries,
    names,
    node,
    obj,
    outcomes,
    owned_by,
    pod,
    pod_spec,
    running,
    warns,
)


def test_a_drain_lists_each_evicted_pod_and_its_replacement(plan):
    report = plan(TWO, running("web", ["n1", "n1", "n2"]), running("agent", ["n1", "n2"], "DaemonSet"), drain="n1")
    assert report["ok"] and report["fit"] is None
    assert [(each["outcome"], each["node"]) for each in report["pods"]] == [("evicted", "n1")] * 2 + [
        ("placed", "n2")
    ] * 2
    assert {each["workload"] for each in report["pods"]} == {"Deployment/web"}
    assert [(each["state"], each["before"]["cpu"], each["after"]["cpu"]) for each in report["nodes"]] == [
        ("drained", 3000, 1000),
        ("ready", 2000, 4000),
    ]


def test_evictions_are_retried_as_replacements_become_ready(plan):
    gated = running("web", ["n1"] * 4, readinessGates=[{"conditionType": "example.com/balanced"}])
    assert outcomes(plan(TWO, gated, budget("web", maxUnavailable=1), drain="n1")) == {"evicted": 4, "placed": 4}


def test_a_budget_blocks_once_a_replacement_finds_no_room(plan):
    report = plan(
        node("n1"), node("n2", cpu="1"), running("web", ["n1"] * 4), budget("web", minAvailable=3), drain="n1"
    )
    assert outcomes(report) == {"blocked": 2, "pending": 1, "evicted": 2, "placed": 1} and not report["ok"]
    assert "web needs 3 healthy pods and has 3" in entries(report, "blocked")[0]["message"]
    assert entries(report, "pending")[0]["node"] is None
    assert "1 Insufficient cpu" in entries(report, "pending")[0]["message"]


def test_two_budgets_for_one_pod_block_it(plan):
    budgets = [budget("web", name, maxUnavailable=1) for name in "ab"]
    report = plan(TWO, running("web", ["n1"]), budgets, drain="n1")
    assert "more than one PodDisruptionBudget" in entries(report, "blocked")[0]["message"]


def test_a_drain_says_what_kubectl_would_need_flags_for(plan):
    report = plan(TWO, pod("bare", "n1", volumes=[{"name": "tmp", "emptyDir": {}}]), drain=f"{ZONE}=a")
    assert outcomes(report) == {"evicted": 1}
    assert warns(report, "--force", "default/bare") and warns(report, "--delete-emptydir-data")


def test_one_by_one_returns_each_node_before_the_next(plan):
    cluster = TWO, running("web", ["n1", "n2"]), budget("web", maxUnavailable=1)
    assert not plan(*cluster, drain=["n1", "n2"])["ok"]
    report = plan(*cluster, drain=["n1", "n2"], one_by_one=True)
    assert outcomes(report) == {"evicted": 3, "placed": 2}
    assert {each["node"] for each in entries(report, "placed")} == {"n1"}


def test_one_by_one_tells_of_downtime_and_stops_where_it_is_stuck(plan):
    web = running("web", ["n1", "n2"], affinity=apart("web"))
    report = plan(TWO, web, drain="n1,n2", one_by_one=True)
    assert report["ok"] and warns(report, "Pending until the drained node came back")
    report = plan(TWO, web, budget("web", minAvailable=2), drain="n1,n2", one_by_one=True)
    assert names(report, "blocked") == ["web-0"] and warns(report, "stuck at n1", "n2")


@pytest.mark.parametrize("question", ["drain", "fail"])
def test_a_job_replaces_its_pod_after_its_backoff(plan, question):
    spec = {"activeDeadlineSeconds": 5, "template": {"spec": pod_spec(restartPolicy="Never")}}
    metadata = owned_by("Job", "etl", "batch/v1") | {"finalizers": ["batch.kubernetes.io/job-tracking"]}
    job = obj("batch/v1", "Job", "etl", {"uid": "uid-etl"}, spec=spec)
    report = plan(TWO, job, pod("etl-x", "n1", metadata, restartPolicy="Never"), **{question: "n1"})
    assert [each["node"] for each in report["pods"]] == ["n1", "n2"]
