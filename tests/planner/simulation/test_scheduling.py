"""Devices that pods claim."""

import pytest

import kubette
from tests.scheduler.devices.objects import DRIVER, claim_template, device_class, resource_slice, wanting
from tests.support.dumps import TWO, judged, outcomes, pod, printed, running, workload

CLAIMS = {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]}


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    """Two nodes with two devices each, of which three are in use."""
    path = tmp_path_factory.mktemp("devices") / "dump.json"
    with kubette.Cluster(nodes=2) as cluster:
        cluster.apply([device_class(), resource_slice("node-1", 2), resource_slice("node-2", 2), claim_template("gpu")])
        cluster.apply(workload("train", 3, **CLAIMS))
        cluster.settle()
        assert printed("snapshot", "--kubeconfig", cluster.env["KUBECONFIG"], "-o", path).exit_code == 0
    return path


def test_a_snapshot_has_them_and_plans_count_them(snapshot, saved):
    assert sorted(each["before"][DRIVER] for each in kubette.what_if(snapshot)["nodes"]) == [1, 2]
    report = kubette.what_if(snapshot, fit=saved(pod("more", **CLAIMS)))
    assert (report["verdict"], report["fit"]) == ("safe", 1) and report["fit_limit"].startswith("devices")
    assert judged(kubette.what_if(snapshot, drain="node-1"), "unsafe", "devices")
    report = kubette.what_if(snapshot, scale="deploy/train=9", add_nodes="node-1")
    assert judged(report, "safe") and report["added_nodes"] == 3


def test_a_pod_that_leaves_frees_its_device(snapshot, saved):
    report = kubette.what_if(snapshot, apply=saved(workload("train", 3, cpu="2", **CLAIMS)))
    assert judged(report, "safe") and outcomes(report) == {"deleted": 3, "placed": 3}
    pair = (
        claim_template("pair", wanting(2)),
        pod("p", resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "pair"}]),
    )
    assert kubette.what_if(snapshot, delete="deploy/train", fit=saved(*pair))["fit"] == 2


def test_why_names_the_node_that_lacks_them(snapshot, saved):
    result = printed("why", "waiting", "-f", snapshot, "-f", saved(pod("waiting", **CLAIMS)))
    assert "fits 1 of 2 nodes" in result.output and "lacks the free devices that it claims" in result.output


def test_without_them_in_the_dump_the_answer_is_unknown(plan):
    report = plan(TWO, running("train", ["n1", "n2"], **CLAIMS), fail="n1", assume_complete=False)
    assert judged(report, "unknown", "ResourceSlice") and outcomes(report) == {"lost": 1, "placed": 1}
