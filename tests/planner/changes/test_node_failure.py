"""The loss of nodes and zones."""

from tests.support.dumps import (
    TWO,
    ZONE,
    budget,
    entries,
    hits,
    names,
    node,
    outcomes,
    pod,
    ready_counts,
    running,
    warns,
)


def test_a_failure_ignores_budgets_and_replaces_what_it_can(plan):
    cluster = [
        running("web", ["n1"]),
        running("db", ["n1"], "StatefulSet"),
        running("agent", ["n1", "n2"], "DaemonSet"),
    ]
    report = plan(TWO, *cluster, budget("web", minAvailable=1), pod("bare", "n1"), fail="n1")
    assert names(report, "lost") == ["agent-0", "bare", "db-0", "web-0"]
    assert [each["workload"] for each in entries(report, "placed")] == ["StatefulSet/db", "Deployment/web"]
    assert hits(report, "no controller") == ["Pod/bare"] and warns(report, "force-deleted", "db-0")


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
    assert outcomes(report) == {"lost": 1} and hits(report, "tolerates an unreachable node") == ["Deployment/web"]


def test_replicas_count_as_ready_whether_or_not_their_start_is_played_out(plan):
    cluster = TWO, node("n3"), running("web", ["n1", "n1", "n2"]), running("db", ["n1", "n2"], "StatefulSet")
    alone, with_drain = plan(*cluster, fail="n1"), plan(*cluster, node("empty", cpu="0"), fail="n1", drain="empty")
    assert ready_counts(alone) == ready_counts(with_drain) == {"web": [3, 3, 1, 3], "db": [2, 2, 1, 2]}
