import socket
import threading

import dns.flags
import dns.message
import dns.rcode
import dns.reversename
import dns.rrset
import pytest

from tests.node.network.support import Namespace
from tests.support.no_route import add_host, mount

pytestmark = pytest.mark.no_route
MS_BIND = 4096


@pytest.fixture(scope="module")
def client(real_cluster):
    return Namespace(real_cluster).peer("client")


def query(client, name, kind="A", tcp=False, server="10.96.0.10"):
    wire = dns.message.make_query(name, kind).to_wire()
    answer = client.exchange(server, 53, len(wire).to_bytes(2) + wire if tcp else wire, udp=not tcp)
    return dns.message.from_wire(answer[2:] if tcp else answer)


def records(*arguments, **options):
    """Their texts, or the name of the error."""
    answer = query(*arguments, **options)
    return dns.rcode.to_text(answer.rcode()) if answer.rcode() else {str(r) for each in answer.answer for r in each}


def test_a_service_has_its_records_over_udp_and_tcp(ns, client):
    address, name = ns.service("web"), f"web.{ns.name}.svc.cluster.local."
    for tcp in (False, True):
        assert records(client, name.upper(), tcp=tcp) == {address}
        assert records(client, f"_udp._udp.{name}", "SRV", tcp=tcp) == {f"0 100 80 {name}"}
        assert records(client, dns.reversename.from_address(address), "PTR", tcp=tcp) == {name}
    assert records(client, name, "AAAA") == records(client, f"{ns.name}.svc.cluster.local") == set()
    assert records(client, f"_other._tcp.{name}", "SRV") == records(client, f"x{name}") == "NXDOMAIN"
    assert records(client, "dns-version.cluster.local", "TXT") == {'"1.1.0"'}
    assert records(client, f"10-1-2-3.{ns.name}.pod.cluster.local") == {"10.1.2.3"}


def test_a_headless_service_names_its_ready_endpoints(ns, client):
    ns.service("db", selector=None, clusterIP="None")
    name = f"db.{ns.name}.svc.cluster.local."
    assert records(client, name) == "NXDOMAIN"
    unready = {"addresses": ["10.244.9.3"], "hostname": "db-1", "conditions": {"ready": False}}
    ns.endpoints("db", {"addresses": ["10.244.9.1"], "hostname": "db-0"}, "10.244.9.2", unready)
    assert records(client, name) == {"10.244.9.1", "10.244.9.2"}
    assert records(client, f"_tcp._tcp.{name}", "SRV") == {f"0 100 8080 {n}.{name}" for n in ("db-0", "10-244-9-2")}
    assert records(client, f"db-0.{name}") == {"10.244.9.1"}
    assert records(client, f"db-1.{name}") == "NXDOMAIN"
    assert records(client, "1.9.244.10.in-addr.arpa", "PTR") == {f"db-0.{name}"}


def test_a_long_answer_is_truncated_over_udp_and_whole_over_tcp(ns, client):
    ns.service("many", selector=None, clusterIP="None")
    ns.endpoints("many", *(f"10.244.9.{number}" for number in range(1, 61)))
    name = f"many.{ns.name}.svc.cluster.local"
    assert query(client, name).flags & dns.flags.TC
    assert 20 < len(records(client, name)) < 60
    assert len(records(client, name, tcp=True)) == 60


def test_an_external_name_is_followed_but_not_in_circles(ns, client):
    address, domain = ns.service("web"), f"{ns.name}.svc.cluster.local"
    for name, target in (("alias", "web"), ("circle", "circle")):
        ns.apply("Service", name, spec={"type": "ExternalName", "externalName": f"{target}.{domain}"})
    assert records(client, f"alias.{domain}") == {f"web.{domain}.", address}
    assert records(client, f"circle.{domain}") == "SERVFAIL"


def test_what_is_no_query_gets_no_answer_and_stops_nothing(client):
    assert client.is_cut_from("10.96.0.10", 53, udp=True, data=b"\xff" * 40)
    assert client.exchange("10.96.0.10", 53, b"\0\1x") == b""
    assert records(client, "kubernetes.default.svc.cluster.local") == {"10.96.0.1"}


def test_other_names_come_from_the_machines_hosts_file_and_resolver(ns, client, tmp_path):
    (tmp_path / "resolv.conf").write_text("nameserver 127.0.0.1\n")
    mount(tmp_path / "resolv.conf", "/etc/resolv.conf", flags=MS_BIND)
    add_host("192.0.2.7", "listed.test")
    assert records(client, "listed.test") == {"192.0.2.7"}
    with socket.socket(type=socket.SOCK_DGRAM) as resolver:
        resolver.bind(("127.0.0.1", 53))

        def answer_once():
            wire, sender = resolver.recvfrom(512)
            response = dns.message.make_response(dns.message.from_wire(wire))
            response.answer.append(dns.rrset.from_text("far.test.", 60, "IN", "A", "192.0.2.8"))
            resolver.sendto(response.to_wire(), sender)

        threading.Thread(target=answer_once, daemon=True).start()
        assert records(client, "far.test") == {"192.0.2.8"}
    node_like = ns.peer("node-like", dnsPolicy="Default")
    ns.service("node-like")
    assert client.who(f"node-like.{ns.name}", 80) == {"node-like"}
    assert records(node_like, "listed.test", server="10.127.0.2") == {"192.0.2.7"}
    assert records(node_like, f"node-like.{ns.name}.svc.cluster.local", server="10.127.0.2") == "SERVFAIL"
