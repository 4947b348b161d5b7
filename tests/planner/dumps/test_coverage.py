"""The signs that a dump is partial."""

import json

import pytest
import yaml

import kubette
from tests.support.dumps import TWO, disk, owned_by, pod, running, workload


def real(machine, **info):
    return machine | {"status": machine["status"] | {"nodeInfo": {"kubeletVersion": "v1.31.2", **info}}}


def verdict(*paths):
    return kubette.what_if(list(paths))["verdict"]


def test_real_nodes_must_have_their_daemons_but_one_namespace_is_enough(saved):
    nodes, web = list(map(real, TWO)), running("web", ["n1", "n2"])
    proxies = [pod(f"proxy-{on}", on, owned_by("DaemonSet", "proxy")) for on in ("n1", "n2")]
    assert verdict(saved(nodes, web)) == verdict(saved(nodes, web, proxies[0])) == "unknown"
    assert verdict(saved(nodes, web, proxies)) == verdict(saved(TWO, web)) == "safe"
    assert verdict(saved([real(each, osImage="kubette") for each in TWO], web)) == "safe"


def test_objects_that_tell_of_absent_ones(saved):
    assert verdict(saved(TWO, workload("web", 2) | {"status": {"readyReplicas": 2}})) == "unknown"
    assert verdict(saved(TWO, pod("far", "n9"))) == "unknown"
    elsewhere = disk("other")[0]
    elsewhere["spec"]["claimRef"]["namespace"] = "shop"
    assert verdict(saved(TWO, disk("data"), elsewhere)) == "unknown"
    (page := saved()).write_text(
        json.dumps({"apiVersion": "v1", "kind": "List", "metadata": {"continue": "x"}, "items": TWO})
    )
    assert verdict(page) == "unknown"


@pytest.mark.parametrize(
    "write", [lambda each: json.dumps(each, indent=4) + "\n", lambda each: "---\n" + yaml.safe_dump(each)]
)
@pytest.mark.parametrize(("namespaces", "expected"), [(2, "unknown"), (4, "safe")])
def test_cluster_info_needs_all_namespaces_and_may_have_a_closing_line(tmp_path, write, namespaces, expected):
    lists = [("Node", TWO), *[("ReplicationController", []), ("Pod", [])] * namespaces]
    text = "".join(write({"kind": f"{kind}List", "apiVersion": "v1", "items": items}) for kind, items in lists)
    (path := tmp_path / "dump").write_text(f"{text}Cluster info dumped to standard output\n")
    assert verdict(path) == expected
