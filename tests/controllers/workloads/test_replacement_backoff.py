import pytest

from kubette import Cluster
from kubette.api.pods import is_ready
from tests.controllers.workloads import manifests as m

LARGE = [{"name": "main", "image": "app", "resources": {"requests": {"cpu": "20"}}}]


def pods_made(cluster):
    return sum(event.get("count", 1) for event in cluster.list("events", fields="reason=SuccessfulCreate"))


@pytest.mark.parametrize("workload", [m.replica_set, m.stateful_set])
def test_a_rejected_pod_is_replaced_ever_more_slowly_until_there_is_room(workload):
    with Cluster(nodes=1) as cluster:
        cluster.create({**m.pod("blocker"), "metadata": {"name": "blocker"}, "spec": {"containers": LARGE}})
        cluster.wait("pod", "blocker", "Ready")
        cluster.create(workload(1, template=m.template(nodeName="node-1", containers=LARGE)))
        cluster.advance(60)
        assert 5 < pods_made(cluster) < 20
        cluster.delete("pod", "blocker")
        cluster.settle()
        assert sum(map(is_ready, cluster.list("pods"))) == 1


def test_a_pod_that_a_taint_evicts_is_replaced_ever_more_slowly_until_the_taint_goes():
    with Cluster(nodes=0) as cluster:
        [node] = cluster.add_nodes(taints=["a=b:NoExecute"])
        cluster.create(m.replica_set(1, template=m.template(nodeName=node)))
        cluster.advance(60)
        assert 5 < pods_made(cluster) < 20
        cluster.patch("node", node, {"spec": {"taints": None}})
        cluster.settle()
        assert sum(map(is_ready, cluster.list("pods"))) == 1
