"""Bad values in a dump."""

import pytest

import kubette
from tests.support.dumps import node, pod, warns


def test_a_bad_value_is_dropped_unless_an_answer_needs_it(plan):
    odd = pod("odd", "n1", {"creationTimestamp": "***HIDDEN***", "annotations": {"karpenter.sh/do-not-disrupt": True}})
    odd["spec"]["containers"][0] |= {"env": [{"name": "N", "value": 1}], "ports": [{"containerPort": "http"}]}
    odd["status"] = {"phase": "Running", "podIPs": "***HIDDEN***"}
    machine = node("n1") | {"spec": {"podCIDRs": 3}}
    report = plan(machine, odd, shrink="n1")
    assert report["nodes"][0]["before"]["cpu"] == 1000 and warns(report, "do-not-disrupt")
    with pytest.raises(kubette.InputError, match="tolerations"):
        plan(machine, pod("odd", "n1", tolerations="all"))
