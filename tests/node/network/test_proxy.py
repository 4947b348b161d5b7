import socket

import pytest

import kubette
from tests.node.network.support import DROP_SECONDS, REFUSED, connect, identity_at, until

pytestmark = pytest.mark.no_route
MANY = 40  # connections, so that each of two pods is missed less than once in 10^11 runs


def endpoint(peer, node=None, **conditions):
    return {"addresses": [peer.ip], "conditions": conditions, **({"nodeName": node} if node else {})}


def test_a_cluster_ip_spreads_connections_and_keeps_the_clients_address(ns):
    service, client = ns.service("web"), ns.peer("client")
    assert client.who(service, 80) == client.who(service, 80, udp=True) == {REFUSED}
    a, _ = ns.peer("a", app="web"), ns.peer("b", app="web", node="node-2")
    for udp in (False, True):
        assert client.who(service, 80, MANY, udp=udp) == a.who(service, 80, MANY, udp=udp) == {"a", "b"}
        assert client.ask(service, 80, udp=udp)["client"] == client.ip
    assert client.who(service, 81) == {REFUSED}
    ns.delete("service", "web")
    assert client.who(service, 80) == {REFUSED}


def test_a_named_port_is_each_pods_own(ns):
    service = ns.service("web", {"port": 80, "targetPort": "http"})
    for number in (7001, 7002):
        client = ns.peer(f"on-{number}", [number], [{"name": "http", "containerPort": number}], app="web")
    assert {client.ask(service, 80)["port"] for _ in range(MANY)} == {7001, 7002}


def test_terminating_endpoints_serve_only_while_none_is_ready(ns):
    service, client, old, new = ns.service("web", selector=None), ns.peer("client"), ns.peer("old"), ns.peer("new")
    draining = endpoint(old, ready=False, serving=True, terminating=True)
    ns.endpoints("web", draining, endpoint(new, ready=False))
    assert client.who(service, 80, MANY) == client.who(service, 80, hold="open") == {"old"}
    ns.endpoints("web", draining, endpoint(new, ready=True))
    assert client.who(service, 80, MANY) == {"new"}
    assert client.who(service, 80, hold="open") == {"old"}
    ns.endpoints("web", endpoint(old, ready=False, serving=False, terminating=True))
    assert client.who(service, 80) == {REFUSED}


def test_a_udp_flow_leaves_an_endpoint_that_has_gone(ns):
    service, client, a, b = ns.service("web", selector=None), ns.peer("client"), ns.peer("a"), ns.peer("b")
    assert client.who(service, 80, udp=True, hold="flow") == {REFUSED}
    for peer in (a, b):
        ns.endpoints("web", peer.ip)
        assert client.who(service, 80, udp=True, hold="flow") == {peer.name}


def test_affinity_keeps_a_client_with_its_pod_while_that_is_an_endpoint(ns):
    service, client = ns.service("web", selector=None, sessionAffinity="ClientIP"), ns.peer("client")
    peers = {name: ns.peer(name) for name in "abc"}
    ns.endpoints("web", peers["a"].ip)
    assert client.who(service, 80) == {"a"}
    ns.endpoints("web", *(peers[name].ip for name in "cba"))
    assert client.who(service, 80, MANY) == {"a"}
    ns.endpoints("web", peers["b"].ip, peers["c"].ip)
    assert client.who(service, 80, MANY) in ({"b"}, {"c"})
    ns.patch("service", "web", spec={"sessionAffinity": "None", "sessionAffinityConfig": None})
    assert client.who(service, 80, MANY) == {"b", "c"}


def test_traffic_stays_on_the_node_or_in_the_zone_when_asked(ns):
    a, _ = ns.peer("a", app="web"), ns.peer("b", app="web", node="node-2")
    lonely = ns.peer("lonely", node="node-3")
    service = ns.service("web", internalTrafficPolicy="Local")
    assert a.who(service, 80, MANY) == {"a"}
    assert lonely.is_cut_from(service, 80)
    ns.patch("service", "web", spec={"internalTrafficPolicy": "Cluster", "trafficDistribution": "PreferClose"})
    assert a.who(service, 80, MANY) == {"a"}
    assert lonely.who(service, 80, MANY) == {"a", "b"}


def test_node_ports_and_load_balancers_answer_pods_and_the_machine(ns):
    client, web = ns.peer("client"), ns.peer("web", node="node-2")
    port = {"port": 8000, "targetPort": 8080, "nodePort": 30080}
    ns.service("web", port, type="LoadBalancer", externalIPs=["192.0.2.80"])
    balancer = ns.cluster.get("service", "web", namespace=ns.name)["status"]["loadBalancer"]["ingress"][0]["ip"]
    for target in ((client.host_ip, 30080), (web.host_ip, 30080), (balancer, 8000), ("192.0.2.80", 8000)):
        assert client.who(*target) == web.who(*target) == {"web"}
    assert client.ask(web.host_ip, 30080)["client"] != client.ip
    for policy in ("Cluster", "Local"):
        ns.patch("service", "web", spec={"externalTrafficPolicy": policy})
        assert identity_at(f"{balancer}:8000")["pod"] == identity_at("127.0.0.1:30080")["pod"] == "web"
    assert client.ask(web.host_ip, 30080)["client"] == client.ip
    ns.delete("service", "web")
    assert client.who(balancer, 8000) == client.who(web.host_ip, 30080) == {REFUSED}
    with pytest.raises(ConnectionRefusedError):
        connect("127.0.0.1:30080")


def test_a_load_balancer_admits_only_its_source_ranges(ns):
    client, web = ns.peer("client"), ns.peer("web")
    port, ranges = {"port": 8000, "targetPort": 8080}, [f" {client.ip}/32", "127.0.0.0/8"]
    service = ns.service("web", port, type="LoadBalancer", loadBalancerSourceRanges=ranges)
    balancer = ns.cluster.get("service", "web", namespace=ns.name)["status"]["loadBalancer"]["ingress"][0]["ip"]
    assert client.who(balancer, 8000) == web.who(service, 8000) == {"web"}
    assert identity_at(f"{balancer}:8000")["pod"] == "web"
    assert web.is_cut_from(balancer, 8000)
    ns.patch("service", "web", spec={"loadBalancerSourceRanges": ["192.0.2.0/24"]})
    assert client.is_cut_from(balancer, 8000)
    with connect(f"{balancer}:8000") as connection, pytest.raises(TimeoutError):
        connection.settimeout(DROP_SECONDS)
        connection.sendall(b"?")
        connection.recv(1)
    ns.patch("service", "web", spec={"loadBalancerSourceRanges": None})
    assert web.who(balancer, 8000) == {"web"}


def test_an_address_in_a_legacy_form_means_what_it_does_upstream(ns):
    """An endpoint such as 010.0.0.08 was once read as octal, and stopped every later change of any Service."""
    service, client = ns.service("web", selector=None, externalIPs=["192.0.2.089"]), ns.peer("client")
    for spelling in (".".join(f"{int(octet):03}" for octet in client.ip.split(".")), f"::ffff:{client.ip}"):
        ns.endpoints("web", spelling)
        assert client.who(service, 80) == client.who("192.0.2.89", 80) == {"client"}


def test_a_forwarded_port_follows_the_service_and_passes_policies(ns):
    ns.service("web", {"name": "http", "port": 80, "targetPort": 8080})
    ns.policy("deny", ingress=[])
    address = ns.cluster.forward("service", "web", 80, namespace=ns.name)
    assert identity_at(address) == {}
    for name in "ab":
        ns.peer(name, ports=[{"name": "own", "containerPort": 8080}], app="web")
        assert identity_at(address)["pod"] == name
        assert identity_at(ns.cluster.forward("svc", "web", "http", namespace=ns.name))["pod"] == name
        assert identity_at(ns.cluster.forward("pod", name, "own", namespace=ns.name))["pod"] == name
        ns.delete("pod", name)


def test_a_port_that_cannot_be_forwarded_is_refused(ns):
    ns.service("web")
    with pytest.raises(kubette.InputError, match="no TCP port 81; it has 80"):
        ns.cluster.forward("service", "web", 81, namespace=ns.name)
    with pytest.raises(kubette.NotFound):
        ns.cluster.forward("service", "wbe", 80, namespace=ns.name)
    with pytest.raises(kubette.InputError, match="cannot forward to a Node"):
        ns.cluster.forward("node", "node-1", 80)


def test_the_api_servers_way_to_a_service_closes_with_the_service(ns):
    ns.peer("web")
    ns.service("web")
    running = ns.cluster._started()
    host, port = running.blocking._bridge.call(lambda: running.parts.services.resolve(ns.name, "web", 80))
    assert identity_at(f"{host}:{port}")["pod"] == "web"
    ns.delete("service", "web")

    def is_closed():
        with socket.socket() as sock:
            return sock.connect_ex((host, port))

    until(is_closed)
