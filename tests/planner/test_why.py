"""`kubette why`."""

from kubette.planner.why import why
from tests.support.dumps import (
    HOSTNAME,
    node,
    pod,
)


def test_why_groups_verdicts_and_puts_the_nearest_miss_first(saved):
    tainted = node("gpu", taints=[{"key": "gpu", "value": "yes", "effect": "NoSchedule"}])
    nodes = [node("closed", unschedulable=True), tainted, node("n1"), node("n2")]
    dump = saved(nodes, pod("a", "n1", cpu="3"), pod("b", "n2", cpu="2300m"), pod("waiting", cpu="2"))
    found = why([dump], "default/waiting", "", None)
    assert found["nearest"] == [
        "n2 is short of 300m CPU",
        "n1 is short of 1 CPU",
        "closed is cordoned",
        "gpu has the taint gpu=yes:NoSchedule",
    ]
    assert (found["verdicts"][0]["nodes"], found["verdicts"][0]["reasons"]) == (["n1", "n2"], ["Insufficient cpu"])
    assert not found["ok"]


def test_why_gives_scores_and_victims(saved):
    dump = saved(
        node("n1"),
        node("n2"),
        pod("a", "n1"),
        pod("b", "n2", cpu="2"),
        pod("small"),
        pod("urgent", cpu="4", priority=5, nodeSelector={HOSTNAME: "n2"}),
    )
    best, second = why([dump], "small", "", None)["verdicts"]
    assert best["nodes"] == ["n1"] and best["score"] == sum(best["scores"].values()) > second["score"]
    assert why([dump], "urgent", "", None)["victims"] == ["default/b"]
