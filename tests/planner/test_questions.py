"""Each question, on clusters small enough to work out by hand."""

import pytest

import kubette
from tests.planner.sketches import (
    EXAMPLE,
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
    priority_class,
    running,
    warns,
    workload,
)
from tools.dumps import ONE_ZONE, write_dump

TWO = [node("n1"), node("n2", zone="b")]
CLASSES = [priority_class("high", 1000), priority_class("low", -5)]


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


def test_a_failure_ignores_budgets_and_replaces_what_it_can(plan):
    cluster = [
        running("web", ["n1"]),
        running("db", ["n1"], "StatefulSet"),
        running("agent", ["n1", "n2"], "DaemonSet"),
    ]
    report = plan(TWO, *cluster, budget("web", minAvailable=1), pod("bare", "n1"), fail="n1")
    assert names(report, "lost") == ["agent-0", "bare", "db-0", "web-0"]
    assert [each["workload"] for each in entries(report, "placed")] == ["StatefulSet/db", "Deployment/web"]
    assert report["ok"] and warns(report, "force-deleted", "db-0")


def test_a_lost_zone_still_counts_for_a_strict_spread(plan):
    spread = {
        "maxSkew": 1,
        "topologyKey": ZONE,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "web"}},
    }
    report = plan(TWO, running("web", ["n1", "n2"], topologySpreadConstraints=[spread]), fail=f"{ZONE}=a")
    assert outcomes(report) == {"pending": 1, "lost": 1}


def test_a_pod_that_tolerates_everything_is_lost_for_good(plan):
    report = plan(TWO, running("web", ["n1"], tolerations=[{"operator": "Exists"}]), fail="n1")
    assert outcomes(report) == {"lost": 1} and warns(report, "Never replaced")


@pytest.mark.parametrize("question", ["drain", "fail"])
def test_a_job_replaces_its_pod_after_its_backoff(plan, question):
    spec = {"activeDeadlineSeconds": 5, "template": {"spec": pod_spec(restartPolicy="Never")}}
    metadata = owned_by("Job", "etl", "batch/v1") | {"finalizers": ["batch.kubernetes.io/job-tracking"]}
    job = obj("batch/v1", "Job", "etl", {"uid": "uid-etl"}, spec=spec)
    report = plan(TWO, job, pod("etl-x", "n1", metadata, restartPolicy="Never"), **{question: "n1"})
    assert [each["node"] for each in report["pods"]] == ["n1", "n2"]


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
    service = obj("v1", "Service", "web", spec={"clusterIP": "172.20.0.9", "selector": {"app": "web"}})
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


def test_fit_never_preempts_and_names_what_runs_out(plan, saved):
    cluster = TWO, CLASSES, pod("small", "n1", cpu="1500m"), node("n3", taints=[{"key": "x", "effect": "NoSchedule"}])
    report = plan(*cluster, fit=saved(pod("copy", priorityClassName="high")))
    assert (report["fit"], report["ok"], report["pods"]) == (6, True, [])
    assert report["fit_limit"].startswith("cpu (")
    assert plan(*cluster, fit=saved(pod("a"), workload("b", cpu="500m")))["fit"] == 4
    assert plan(*cluster, fit=saved(workload("b", affinity=apart("b"))))["fit"] == 2
    assert plan(*cluster, fit=saved(pod("copy")), drain="n1")["fit"] == 4
    job = {"spec": {"template": {"spec": pod_spec("2", restartPolicy="Never", serviceAccountName="cron")}}}
    assert plan(*cluster, fit=saved(obj("batch/v1", "CronJob", "c", spec={"jobTemplate": job})))["fit"] == 3
    assert plan(*cluster, fit=saved(pod("huge", cpu="9")))["fit"] == 0


def test_fit_respects_defaults_and_quotas(plan, saved):
    bare = obj("v1", "Pod", "bare", spec={"containers": [{"name": "main", "image": "app"}]})
    report = plan(TWO, fit=saved(bare))
    assert report["fit"] == 220 and "limit on pods" in report["fit_limit"]
    limits = obj("v1", "LimitRange", "usual", spec={"limits": [{"type": "Container", "defaultRequest": {"cpu": "2"}}]})
    assert plan(TWO, limits, fit=saved(bare))["fit"] == 4
    report = plan(TWO, obj("v1", "ResourceQuota", "few", spec={"hard": {"pods": "3"}}), fit=saved(bare))
    assert report["fit"] == 3 and "exceeded quota: few" in report["fit_limit"]


@pytest.mark.parametrize("has_daemon_set", [True, False])
def test_the_fewest_nodes_count_their_daemons(plan, has_daemon_set):
    daemon = (
        running("agent", ["n1"], "DaemonSet")
        if has_daemon_set
        else pod("agent-x", "n1", owned_by("DaemonSet", "agent"))
    )
    cluster, growth = (node("n1"), daemon, running("web", ["n1"] * 3)), "deployment/web=16"
    report = plan(*cluster, scale=growth, add_nodes="n1")
    assert (report["added_nodes"], outcomes(report)) == (5, {"placed": 18})
    assert outcomes(plan(*cluster, scale=growth, add_nodes="n1=4"))["pending"] == 1


def test_no_node_is_added_for_a_pod_that_none_would_help(plan, saved):
    template = saved(node("large", cpu="8"))
    assert plan(TWO, add_nodes=template)["added_nodes"] == 0
    hopeless = pod("picky", nodeSelector={"gpu": "yes"})
    assert plan(TWO, hopeless, add_nodes=template)["added_nodes"] == 0
    report = plan(TWO, hopeless, pod("big", cpu="6"), add_nodes=template)
    assert (report["added_nodes"], names(report, "pending"), names(report, "placed")) == (1, ["picky"], ["big"])


def test_repacking_compares_configurations(plan):
    fit = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}
    only_fit = {"score": {"disabled": [{"name": "*"}], "enabled": [{"name": "NodeResourcesFit"}]}}
    header = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    packing = header | {"profiles": [{"pluginConfig": [fit], "plugins": only_fit}]}
    cluster = TWO, running("web", ["n1", "n2"]), running("agent", ["n1", "n2"], "DaemonSet")
    spread, packed = plan(*cluster, repack=True), plan(*cluster, repack=True, scheduler_config=packing)
    assert names(spread, "placed") == names(packed, "placed") == ["web-0", "web-1"]
    assert (spread["busy_nodes"]["after"], packed["busy_nodes"]["after"]) == (2, 1)


def test_pending_pods_hear_of_many_departures_at_once(plan):
    nodes = [node(name, cpu="6") for name in ("n1", "n2")]
    report = plan(nodes, running("small", ["n1", "n2"] * 60, cpu="100m"), pod("big", cpu="6"), delete="deploy/small")
    assert outcomes(report) == {"deleted": 120, "placed": 1}


def test_a_workload_whose_pods_are_evicted_at_birth_ends_pending(plan, saved):
    closed = node("n1", taints=[{"key": "gone", "effect": "NoExecute"}])
    report = plan(closed, apply=saved(workload("web", 20, nodeName="n1")))
    assert outcomes(report)["pending"] == 20 and "NoExecute" in entries(report, "pending")[0]["message"]


def test_a_generated_cluster_is_at_rest_and_answers_alike_for_one_seed(tmp_path):
    write_dump(path := tmp_path / "dump.json", nodes=6, pods=100)
    untouched = kubette.what_if(path)
    assert (untouched["pods"], untouched["warnings"]) == ([], [])
    assert sum(each["after"]["pods"] for each in untouched["nodes"]) == 100
    first, again, other = (kubette.what_if(path, fail=ONE_ZONE, seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    lost = [each for each in entries(first, "lost") if not each["workload"].startswith("DaemonSet")]
    assert len(lost) <= len(entries(first, "placed") + entries(first, "pending")) + 5  # StatefulSets go in order


async def test_it_can_be_called_from_a_running_loop():
    assert names(kubette.what_if(EXAMPLE, drain="node-3"), "pending") == ["db-0"]
