"""How many copies fit."""

from tests.support.dumps import (
    TWO,
    apart,
    node,
    obj,
    pod,
    pod_spec,
    priority_class,
    workload,
)

CLASSES = [priority_class("high", 1000), priority_class("low", -5)]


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
