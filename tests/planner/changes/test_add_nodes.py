"""Adding nodes, and finding the fewest."""

import pytest

from tests.support.dumps import TWO, ZONE, disk, judged, names, node, outcomes, owned_by, pod, running, using, warns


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


@pytest.mark.parametrize("template", ["n1", "n1=2"])
def test_none_is_added_in_a_lost_zone_and_another_kind_is_named(plan, template):
    cluster = TWO, running("web", ["n1", "n2"], cpu="3")
    report = plan(*cluster, fail=f"{ZONE}=a", add_nodes=template)
    assert judged(report, "unsafe") and report["added_nodes"] == 0 and warns(report, "lost zone a")
    assert template != "n1" or "like n2" in report["node_advice"][0]
    assert judged(plan(*cluster, fail="n1", add_nodes=template), "safe")


def test_the_advice_names_the_zone_of_a_volume_or_that_it_is_local(plan):
    database = running("db", ["n1"], **using("data"))
    (advice,) = plan(TWO, disk("data", ZONE, "a"), database, drain="n1", add_nodes="n2")["node_advice"]
    assert advice == "A node in a and with room for 1 CPU would help, such as one like n1: default/Deployment/db"
    own = node("n1")
    own["metadata"]["labels"]["topology.topolvm.io/node"] = "n1"
    report = plan(own, TWO[1], disk("data", "topology.topolvm.io/node", "n1"), database, drain="n1", add_nodes="n1")
    assert judged(report, "unsafe", "volume") and "local to n1" in report["node_advice"][0]
