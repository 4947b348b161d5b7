"""Counts all netlink traffic, so it has a cluster to itself: the pods of another test would still be ending."""

import pytest

from kubette.node.network.netlink import Netlink

pytestmark = pytest.mark.no_route


def test_a_change_sends_the_kernel_as_much_among_many_services_as_among_few(ns, monkeypatch):
    service, a, b = ns.service("web", selector=None), ns.peer("a"), ns.peer("b")
    sent, dump = [], Netlink.dump
    monkeypatch.setattr(Netlink, "dump", lambda *given: sent.append(len(given[2])) or dump(*given))

    def bytes_for_a_change():
        ns.endpoints("web", a.ip)
        sent.clear()
        ns.endpoints("web", b.ip)
        assert a.who(service, 80) == {"b"}
        return sum(sent)

    among_few = bytes_for_a_change()
    spec = {"selector": {"app": "a"}, "ports": [{"port": 80, "targetPort": 8080}]}
    many = [{"apiVersion": "v1", "kind": "Service", "metadata": {"name": f"s{n}"}, "spec": spec} for n in range(200)]
    last = ns.cluster.apply(many, namespace=ns.name)[-1]
    assert bytes_for_a_change() == among_few > 0
    assert b.who(last["spec"]["clusterIP"], 80) == {"a"}
