"""The cause of a pending pod is the one that free room would not cure."""

from tests.support.dumps import TWO, ZONE, apart, disk, entries, node, pod, running, using


def cause(plan, *cluster):
    return entries(plan(*cluster, drain="n1"), "pending")[0]["cause"]


def test_a_full_node_that_is_wrong_anyway_is_not_blamed_for_being_full(plan):
    full = TWO, pod("filler", "n2", {"labels": {"app": "x"}}, cpu="4")
    assert (
        cause(plan, *full, disk("d", ZONE, "a"), running("db", ["n1"], **using("d")))
        == "No node in service can reach its volume (in a)"
    )
    assert "node selector" in cause(plan, *full, running("web", ["n1"], nodeSelector={ZONE: "a"}))
    assert "anti-affinity" in cause(plan, *full, running("web", ["n1"], affinity=apart("x")))
    assert cause(plan, *full, running("web", ["n1"])) == "No node in service has room for it (Insufficient cpu)"


def test_obstacles_that_only_together_leave_no_node_are_named_together(plan):
    tainted = node("n3", taints=[{"key": "gpu", "effect": "NoSchedule"}])
    found = cause(plan, TWO, tainted, running("web", ["n1"], nodeSelector={ZONE: "a"}))
    assert found.startswith("No node in service that matches its node selector and affinity also is free of taints")
