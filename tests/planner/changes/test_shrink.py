"""Which nodes can be removed."""

import pytest

from tests.support.dumps import HOSTNAME, ZONE, annotated, apart, budget, disk, job, judged, node, pod, running, warns

FOUR, ALL = [node(f"n{index}") for index in range(4)], f"{ZONE}=a"


def test_the_emptiest_go_first_and_the_rest_must_hold_everything(plan):
    cluster = (
        FOUR,
        running("web", ["n0", "n1", "n2", "n3", "n3"]),
        running("agent", ["n0", "n1", "n2", "n3"], "DaemonSet", cpu="1"),
    )
    report = plan(*cluster, shrink=ALL)
    assert judged(report, "safe") and report["removable_nodes"] == ["n0", "n1"] and warns(report, "no other node", "n3")
    assert judged(plan(*cluster, drain=report["removable_nodes"]), "safe")


SOLO = running("solo", ["n1"])
EVICTABLE = "cluster-autoscaler.kubernetes.io/safe-to-evict"


@pytest.mark.parametrize(
    ("objects", "why"),
    [
        ([*SOLO, budget("solo", minAvailable=1)], "PodDisruptionBudget"),
        ([SOLO[0], annotated(SOLO[1], "karpenter.sh/do-not-disrupt", "true")], "do-not-disrupt"),
        ([SOLO[0], annotated(SOLO[1], EVICTABLE, "false")], "safe-to-evict"),
        ([annotated(node("n1"), "karpenter.sh/do-not-disrupt", "true")], "do-not-disrupt"),
        ([pod("bare", "n1")], "no controller"),
        (disk("data", HOSTNAME, "n1"), "local volume"),
        (running("web", ["n1", "n1"]), "no ready replica"),
        (job("etl", "n1", backoffLimit=0), "The Job fails"),
    ],
)
def test_a_node_stays_for_a_reason_that_is_given(plan, objects, why):
    report = plan(FOUR, objects, shrink="n1,n2")
    assert judged(report, "safe") and report["removable_nodes"] == ["n2"] and warns(report, "Not removable", why, "n1")


def test_a_bare_pod_may_say_that_it_can_go_and_a_drain_mentions_the_opposite(plan):
    report = plan(FOUR, annotated(pod("bare", "n1"), EVICTABLE, "true"), shrink="n1")
    assert judged(report, "safe") and report["removable_nodes"] == ["n1"]
    assert warns(plan(FOUR, SOLO[0], annotated(SOLO[1], EVICTABLE, "false"), drain="n1"), "safe-to-evict", "solo-0")


def test_anti_affinity_keeps_a_node_for_each_replica(plan):
    web = running("web", ["n0", "n1", "n2"], affinity=apart("web"))
    assert plan(FOUR, web, shrink=ALL)["removable_nodes"] == ["n3"]
