"""Adding nodes, and finding the fewest."""

import pytest

from tests.support.dumps import (
    names,
    node,
    outcomes,
    owned_by,
    pod,
    running,
)

TWO = [node("n1"), node("n2", zone="b")]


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
