import contextlib
import ipaddress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubette.node.network.policy import address_ranges
from tests.node.network.support import Namespace

no_route = pytest.mark.no_route
DNS = {
    "to": [{"namespaceSelector": {}, "podSelector": {"matchLabels": {"k8s-app": "kube-dns"}}}],
    "ports": [{"port": 53, "protocol": "UDP"}],
}


def pods(app):
    return {"podSelector": {"matchLabels": {"app": app}}}


@no_route
def test_an_isolated_pod_calls_out_and_is_probed_but_is_not_called(ns):
    client, web, service = ns.peer("client"), ns.peer("web"), ns.service("web")
    ns.policy("deny", ingress=[])
    ns.policy("open", "client", ingress=[{}])
    assert client.is_cut_from(web.ip) and client.is_cut_from(web.ip, udp=True) and client.is_cut_from(service, 80)
    assert web.who(client.ip) == {"client"}
    assert web.who(web.ip) == web.who(service, 80) == {"web"}
    probe = {"tcpSocket": {"port": 80}, "periodSeconds": 1}
    probed = ns.pod("probed", {"image": "busybox:1", "command": ["httpd", "-f"], "readinessProbe": probe})
    assert client.is_cut_from(probed["status"]["podIP"], 80)
    ns.delete("networkpolicy", "deny")
    assert client.who(web.ip) == {"web"}


@no_route
def test_peers_follow_the_labels_of_pods_and_namespaces(ns, other):
    web, friend, guest = ns.peer("web"), ns.peer("friend"), other.peer("guest", app="friend")
    ns.policy("p", "web", ingress=[{"from": [pods("friend")]}])
    assert friend.who(web.ip) == {"web"} and guest.is_cut_from(web.ip)
    ns.policy("p", "web", ingress=[{"from": [pods("friend") | {"namespaceSelector": {"matchLabels": {"team": "a"}}}]}])
    assert friend.is_cut_from(web.ip) and guest.is_cut_from(web.ip)
    other.patch("namespace", other.name, metadata={"labels": {"team": "a"}})
    assert guest.who(web.ip) == {"web"}
    other.patch("pod", "guest", metadata={"labels": {"app": "stranger"}})
    assert guest.is_cut_from(web.ip)
    ns.patch("pod", "web", metadata={"labels": {"app": "free"}})
    assert guest.who(web.ip) == {"web"}


@no_route
def test_ports_are_named_ranged_and_of_one_protocol(ns):
    client = ns.peer("client")
    web = ns.peer("web", range(7000, 7005), [{"name": "admin", "containerPort": 7000}])
    ns.policy("p", "web", ingress=[{"ports": [{"port": "admin"}, {"port": 7002, "endPort": 7003}]}])
    assert [port for port in (7001, 7004) if client.is_cut_from(web.ip, port)] == [7001, 7004]
    assert [client.ask(web.ip, port)["port"] for port in (7000, 7002, 7003)] == [7000, 7002, 7003]
    assert client.is_cut_from(web.ip, 7000, udp=True)
    ns.policy("udp", "web", ingress=[{"ports": [{"protocol": "UDP"}]}])
    assert client.who(web.ip, 7004, udp=True) == {"web"}


@no_route
def test_egress_rules_judge_the_endpoint_and_cover_dns_and_the_api_server(ns):
    client, a, b = ns.peer("client"), ns.peer("a"), ns.peer("b")
    service = ns.service("a")
    ns.policy("p", "client", egress=[{"to": [{"ipBlock": {"cidr": "10.244.0.0/16", "except": [f"{b.ip}/32"]}}]}])
    assert client.who(service, 80) == {"a"} and client.is_cut_from(b.ip)
    ns.policy("p", "client", egress=[{"to": [pods("a")], "ports": [{"port": 8080}]}])
    assert client.who(service, 80) == {"a"}
    assert client.is_cut_from("10.96.0.10", 53) and client.is_cut_from("10.96.0.1", 443)
    ns.policy("dns", egress=[DNS])
    assert client.who("a", 80) == {"a"}
    ns.policy("deny", "a", ingress=[])
    assert client.is_cut_from(a.ip)


@no_route
def test_a_namespace_may_be_named_like_a_hook(real_cluster):
    """The chains of a namespace called "forward" once replaced those that enforce every policy."""
    with contextlib.closing(Namespace(real_cluster, "forward")) as ns:
        client, web = ns.peer("client"), ns.peer("web")
        assert client.who(web.ip) == {"web"}
        ns.policy("deny", ingress=[])
        assert client.is_cut_from(web.ip)


blocks = st.builds(lambda n, bits: ipaddress.ip_network((n, bits), False), st.integers(0, 255), st.integers(25, 32))


@given(st.lists(blocks, max_size=5))
def test_a_block_covers_exactly_what_it_does_not_except(excepted):
    ranges = address_ranges({"cidr": "0.0.0.0/24", "except": list(map(str, excepted))})
    bounds = [[int(ipaddress.ip_address(end)) for end in each] for each in ranges]
    covered = [number for first, last in bounds for number in range(first, last + 1)]
    assert covered == [n for n in range(256) if not any(ipaddress.ip_address(n) in each for each in excepted)]
