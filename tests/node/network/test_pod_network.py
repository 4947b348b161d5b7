import ipaddress
import os

import pytest

import kubette
from kubette.api.pods import is_ready
from tests.node.network.support import REFUSED, Namespace, Peer, container_cluster, until
from tests.support.containers import BUSYBOX

pytestmark = pytest.mark.no_route


def test_pods_reach_each_other_across_nodes_under_their_own_addresses(ns):
    client, web = ns.peer("client"), ns.peer("web", node="node-2")
    cidr = ns.cluster.get("node", "node-2")["spec"]["podCIDR"]
    assert ipaddress.ip_address(web.ip) in ipaddress.ip_network(cidr)
    for udp in (False, True):
        assert client.ask(web.ip, udp=udp) == {"pod": "web", "port": 8080, "client": client.ip}
        assert client.who(web.ip, 8081, udp=udp) == {REFUSED}
    script = f"ping -c1 -W20 {web.ip} && ping -c1 -W20 {web.host_ip} && echo both; sleep 600"
    ns.pod("ping", {"image": BUSYBOX, "command": ["sh", "-c", script]})
    until(lambda: "both" in ns.cluster.logs("pod", "ping", namespace=ns.name))
    ns.delete("pod", "web")
    until(lambda: client.who(web.ip, seconds=1) == {REFUSED})


def test_a_host_port_is_open_on_its_own_node_until_its_pod_goes(ns):
    ports = [{"containerPort": 8080, "hostPort": 7000, "protocol": each} for each in ("TCP", "UDP")]
    client, web = ns.peer("client"), ns.peer("web", ports=ports, node="node-2")
    for udp in (False, True):
        assert client.ask(web.host_ip, 7000, udp=udp) == {"pod": "web", "port": 8080, "client": client.ip}
    assert web.who(web.host_ip, 7000) == {"web"}
    assert client.who(client.host_ip, 7000) == {REFUSED}
    ns.delete("pod", "web")
    until(lambda: client.who(web.host_ip, 7000, seconds=1) == {REFUSED})


def test_a_host_network_pod_has_its_nodes_address_and_reaches_its_nodes_ports(ns):
    ns.peer("local", ports=[{"containerPort": 8080, "hostPort": 7000, "hostIP": "127.0.0.1"}])
    host = ns.peer("host", hostNetwork=True, dnsPolicy="ClusterFirstWithHostNet")
    web = ns.peer("web", ports=[{"containerPort": 8080, "hostPort": 7001}])
    ns.service("web", {"port": 80, "targetPort": 8080, "nodePort": 30080}, type="NodePort")
    assert host.ip == web.host_ip
    assert web.who(host.ip) == {"host"}
    assert host.ask("web", 80)["client"] == host.ip
    for address in (host.ip, "127.0.0.1"):
        assert host.who(address, 7001) == host.who(address, 30080) == {"web"}
    assert host.who("127.0.0.1", 7000) == {"local"}
    assert host.who(host.ip, 7000) == web.who(host.ip, 7000) == {REFUSED}


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_probe_of_localhost_reaches_the_node_and_not_the_pod(ns, host):
    probe = {"tcpSocket": {"host": host, "port": 8090}, "periodSeconds": 1}
    web = {"name": "main", "image": BUSYBOX, "command": ["httpd", "-fp", "8090"], "readinessProbe": probe}
    ns.apply("Pod", "own", spec={"containers": [web], "nodeName": "node-2", "terminationGracePeriodSeconds": 0})
    ns.pod("host", web, hostNetwork=True)

    def failures():
        events = ns.cluster.list("events", namespace=ns.name, fields="involvedObject.name=own,reason=Unhealthy")
        return sum(each.get("count", 1) for each in events)

    until(lambda: failures() > 1)
    assert not ns.cluster.get("pod", "own", namespace=ns.name)["status"]["containerStatuses"][0]["ready"]


def test_a_failed_nodes_pods_are_cut_off_until_it_recovers(ns):
    client, web, near = ns.peer("client"), ns.peer("web", node="node-3"), ns.peer("near", node="node-2")
    assert client.who(web.ip, hold="open") == {"web"}
    ns.cluster.fail_node("node-3")
    try:
        assert client.is_cut_from(web.ip) and client.is_cut_from(web.ip, hold="open")
        assert client.who(near.ip) == {"near"}
    finally:
        ns.cluster.recover_node("node-3")
    assert client.who(web.ip) == client.who(web.ip, hold="open") == {"web"}


def test_a_partition_cuts_both_ways_and_through_services_until_it_heals(ns):
    left, right, third = ns.peer("left"), ns.peer("right"), ns.peer("third")
    service = ns.service("right")
    assert left.who(right.ip, hold="open") == {"right"}
    with ns.cluster.partition("app=left", {"app": "right"}):
        assert left.is_cut_from(right.ip) and right.is_cut_from(left.ip, udp=True)
        assert left.is_cut_from(service, 80) and left.is_cut_from(right.ip, hold="open")
        assert third.who(left.ip) | third.who(service, 80) == {"left", "right"}
        assert ns.peer("later", app="left").is_cut_from(right.ip)
    assert left.who(service, 80) == left.who(right.ip, hold="open") == {"right"}


def test_a_partition_of_nodes_leaves_each_side_whole(ns):
    one, two, three = (ns.peer(f"on-{number}", node=f"node-{number}") for number in (1, 2, 3))
    partition = ns.cluster.partition("node-1", ["node-2", "node/node-3"])
    assert one.is_cut_from(two.ip) and three.is_cut_from(one.ip) and one.is_cut_from(two.host_ip)
    assert two.who(three.ip) == {"on-3"}
    partition.heal()
    assert one.who(two.ip) == {"on-2"}


def test_a_partition_that_cut_nothing_is_an_error(ns, other):
    ns.peer("web")
    for mistaken in ("app=wbe", "node-9"):
        with pytest.raises(kubette.InputError, match=f"cut nothing.*{mistaken}"):
            ns.cluster.partition("node-2", mistaken).heal()
    elsewhere = ns.cluster.partition("app=web", "node-2", namespace=other.name)
    with pytest.raises(kubette.InputError, match="cut nothing"), elsewhere:
        pass
    with ns.cluster.partition("app=web", "node-2", namespace=ns.name):
        ns.delete("pod", "web")


@pytest.mark.parametrize(
    ("side", "message"),
    [("a in (", "neither a node's name nor"), (["node-9"], "no node named"), ([], "must be"), (3, "must be")],
)
def test_a_side_that_cannot_be_read_is_refused(real_cluster, side, message):
    with pytest.raises(kubette.InputError, match=message):
        real_cluster.partition("node-1", side)


def test_without_real_pods_there_is_nothing_to_partition_or_forward_to():
    with kubette.Cluster() as cluster:
        with pytest.raises(kubette.InputError, match='runtime="container"'):
            cluster.partition("node-1", "node-2")
        with pytest.raises(kubette.InputError, match="simulated pod"):
            cluster.forward("service", "kubernetes", 443)


def test_two_clusters_share_no_network_and_a_stopped_one_leaves_no_descriptor(ns):
    first = ns.peer("first")
    before = len(os.listdir("/proc/self/fd"))
    with container_cluster() as cluster:
        second = Namespace(cluster).peer("second", hostNetwork=True)
        assert second.who(first.ip) == {REFUSED}
    until(lambda: len(os.listdir("/proc/self/fd")) <= before, 5)


def test_services_and_policies_hold_again_after_a_restart(image_store, tmp_path):
    with container_cluster(data_dir=tmp_path) as cluster:
        ns = Namespace(cluster)
        ns.service("web")
        ns.policy("deny", "client", ingress=[])
        ns.peer("web")
        ns.peer("client")
    with container_cluster(data_dir=tmp_path) as cluster:

        def is_restarted(pod):
            return is_ready(pod) and pod["status"]["containerStatuses"][0]["restartCount"]

        pods = [cluster.wait("pod", name, is_restarted, namespace=ns.name) for name in ("web", "client")]
        web, client = (Peer(cluster, pod) for pod in pods)
        cluster.settle()
        assert client.who("web", 80) == {"web"}
        assert web.is_cut_from(client.ip)
