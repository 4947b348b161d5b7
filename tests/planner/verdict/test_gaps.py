"""An answer is unknown where it rests on something unseen, and only there."""

import json

import pytest

import kubette
from tests.support.dumps import (
    TWO,
    budget,
    disk,
    hits,
    job,
    judged,
    obj,
    owned_by,
    pod,
    pod_spec,
    policy,
    printed,
    running,
    using,
)

WEB = running("web", ["n1", "n2"])
SOME_BUDGET = budget("other", maxUnavailable=1)


@pytest.fixture
def ask(plan):
    return lambda *items, **question: plan(*items, assume_complete=False, **question)


def test_only_an_eviction_needs_a_sign_of_budgets(ask, saved, tmp_path):
    assert judged(ask(TWO, WEB, drain="n1"), "unknown", "PodDisruptionBudgets")
    assert judged(ask(TWO, WEB, shrink="n1"), "unknown", "PodDisruptionBudgets")
    assert judged(ask(TWO, WEB, fail="n1"), "safe") and judged(ask(TWO, WEB, SOME_BUDGET, drain="n1"), "safe")
    (empty := tmp_path / "pdb.yaml").write_text("apiVersion: policy/v1\nkind: PodDisruptionBudgetList\nitems: null\n")
    assert judged(kubette.what_if([saved(TWO, WEB), empty], drain="n1"), "safe")


def test_harm_outranks_a_gap_and_the_exit_codes_tell_them_apart(saved):
    dump = saved(TWO, WEB)
    codes = [
        printed("plan", "-f", dump, "--drain", *more).exit_code
        for more in (["n1", "--assume-complete"], ["n1,n2"], ["n1"])
    ]
    assert codes == [0, 1, 3]


def test_what_a_moving_pod_depends_on_must_be_in_the_dump(ask):
    cluster = TWO, SOME_BUDGET, running("db", ["n1"], **using("data")), job("etl", "n2")[1]
    assert judged(ask(*cluster, drain="n1"), "unknown", "volumes", "default/data")
    assert judged(ask(*cluster, drain="n2"), "unknown", "Jobs", "default/etl")
    assert judged(ask(*cluster, disk("data"), drain="n1"), "safe")


def test_a_custom_owner_may_not_retry_a_pod_that_runs_once(plan):
    step = pod("step", "n1", owned_by("Workflow", "w", "argoproj.io/v1alpha1"), restartPolicy="Never")
    assert judged(plan(TWO, step, drain="n1"), "unknown", "Workflow default/w")


@pytest.mark.parametrize(
    ("status", "scale", "verdict"),
    [
        ({"expectedPods": 2, "observedGeneration": 1}, None, "safe"),
        ({"expectedPods": 0, "observedGeneration": 1}, None, "unsafe"),
        (
            {
                "expectedPods": 2,
                "conditions": [{"type": "DisruptionAllowed", "status": "False", "reason": "SyncFailed"}],
            },
            None,
            "unsafe",
        ),
        ({}, None, "unknown"),
        ({}, {}, "unsafe"),
        ({}, {"scale": {"specReplicasPath": ".spec.n", "statusReplicasPath": ".status.n"}}, "safe"),
    ],
)
def test_a_budget_over_a_custom_owner_works_only_if_it_can_count(ask, status, scale, verdict):
    pods = [pod(f"k-{on}", on, owned_by("Broker", "k", "example.com/v1")) for on in ("n1", "n2")]
    spec = {"group": "example.com", "scope": "Namespaced", "names": {"kind": "Broker", "plural": "brokers"}}
    spec["versions"] = [{"name": "v1", "served": True, "storage": True, "subresources": scale}]
    crds = (
        []
        if scale is None
        else [obj("apiextensions.k8s.io/v1", "CustomResourceDefinition", "brokers.example.com", spec=spec)]
    )
    report = ask(TWO, pods, crds, budget("k", maxUnavailable=1) | {"status": status}, drain="n1")
    assert judged(report, verdict) and hits(report, "cannot count") == (["Broker/k"] if verdict == "unsafe" else [])


def test_policies_apply_with_their_parameters_and_are_a_gap_without(ask):
    limited = policy("object.spec.containers[0].image == params.data.image", params="images")
    images = [obj("v1", "ConfigMap", "images", data={"image": image}) for image in ("app:1", "app:2")]
    assert judged(ask(TWO, WEB, limited, images[0], fail="n1"), "safe")
    assert judged(ask(TWO, WEB, limited, images[1], fail="n1"), "unsafe", "Admission refuses")
    assert judged(ask(TWO, WEB, limited, fail="n1"), "unknown", "parameters")
    assert judged(ask(TWO, WEB, policy("request.userInfo.username == 'x'"), fail="n1"), "unknown", "who makes")
    assert judged(ask(TWO, WEB, policy("request.userInfo.username == 'x'", "secrets"), fail="n1"), "safe")


def test_an_extender_is_never_called(plan, saved, monkeypatch):
    monkeypatch.setattr("kubette.scheduler.engine.Extender", lambda config: pytest.fail("an extender was set up"))
    header = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    config = header | {"extenders": [{"urlPrefix": "http://127.0.0.1:1/gpu", "filterVerb": "filter"}]}
    assert judged(plan(TWO, WEB, fail="n1", scheduler_config=config), "unknown", "extenders", "/gpu")
    assert judged(plan(TWO, WEB, scale="deploy/web=1", scheduler_config=config), "safe")
    (path := saved()).write_text(json.dumps(config))
    assert "extenders" in printed("why", "web-0", "-f", saved(TWO, WEB), "--scheduler-config", path).output


@pytest.mark.parametrize(("cpu", "verdict"), [("1", "safe"), ("99", "unknown")])
def test_an_applied_cron_job_starts_nothing_but_its_pod_must_fit(plan, saved, cpu, verdict):
    template = {"spec": {"template": {"spec": pod_spec(cpu, restartPolicy="Never", serviceAccountName="cron")}}}
    report = plan(
        TWO, apply=saved(obj("batch/v1", "CronJob", "c", spec={"schedule": "@daily", "jobTemplate": template}))
    )
    assert judged(report, verdict) and report["pods"] == []
