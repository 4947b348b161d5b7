"""A new pod is like the one that it replaces, unless its template changed."""

import pytest

from tests.support.dumps import TWO, ZONE, budget, entries, judged, names, node, pod_spec, running, warns, workload

SMALL = [node("n1"), node("n2", cpu="2", zone="b")]
SIDECAR = {"name": "proxy", "image": "proxy", "restartPolicy": "Always", "resources": {"requests": {"cpu": "2"}}}


@pytest.mark.parametrize("kind", ["Deployment", "ReplicaSet", "StatefulSet"])
@pytest.mark.parametrize("injected", [pod_spec("3"), {"initContainers": [SIDECAR]}, {"nodeSelector": {ZONE: "a"}}])
def test_what_a_webhook_gave_a_pod_its_replacement_gets(plan, kind, injected):
    owner, member = running("web", ["n1"], kind)
    assert judged(plan(SMALL, owner, member, drain="n1"), "safe")
    member["spec"] |= injected
    assert judged(plan(SMALL, owner, member, drain="n1"), "unsafe")


def test_each_takes_after_its_own_predecessor_and_a_new_one_after_a_sibling(plan):
    owner, large, small = running("web", ["n1", "n2"], cpu="100m")
    large["spec"] |= pod_spec("3")
    assert judged(plan(SMALL, owner, large, small, drain="n1"), "unsafe")
    assert judged(plan(SMALL, owner, large, small, drain="n2"), "safe")
    assert judged(plan(SMALL, workload("web", cpu="100m"), large, scale="deploy/web=2"), "unsafe")


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_a_new_template_is_taken_at_its_word_with_a_warning(plan, saved, kind):
    owner, member = running("web", ["n1"], kind)
    member["spec"]["initContainers"] = [SIDECAR]
    report = plan(SMALL, owner, member, apply=saved(workload("web", 1, kind, cpu="200m")))
    assert sum(each["after"]["cpu"] for each in report["nodes"]) == 200 and warns(report, "a webhook added", "web")


def test_the_replacement_of_a_crashing_pod_does_not_unblock_a_budget(plan):
    web = running("web", ["n1", "n1", "n2"])
    crashing = [{"name": "main", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]
    web[1]["status"] = {
        "phase": "Running",
        "conditions": [{"type": "Ready", "status": "False"}],
        "containerStatuses": crashing,
    }
    report = plan(TWO, web, budget("web", minAvailable=2), drain="n1")
    assert names(report, "blocked") == ["web-1"] and "CrashLoopBackOff" in entries(report, "placed")[0]["message"]
