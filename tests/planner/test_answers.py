"""Whole answers, through `kubette.what_if`."""

import kubette
from tests.support.dumps import (
    EXAMPLE,
    TWO,
    entries,
    names,
    running,
)
from tools.dumps import ONE_ZONE, write_dump


def test_repacking_compares_configurations(plan):
    fit = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}
    only_fit = {"score": {"disabled": [{"name": "*"}], "enabled": [{"name": "NodeResourcesFit"}]}}
    header = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    packing = header | {"profiles": [{"pluginConfig": [fit], "plugins": only_fit}]}
    cluster = TWO, running("web", ["n1", "n2"]), running("agent", ["n1", "n2"], "DaemonSet")
    spread, packed = plan(*cluster, repack=True), plan(*cluster, repack=True, scheduler_config=packing)
    assert names(spread, "placed") == names(packed, "placed") == ["web-0", "web-1"]
    assert (spread["busy_nodes"]["after"], packed["busy_nodes"]["after"]) == (2, 1)


def test_a_generated_cluster_is_at_rest_and_answers_alike_for_one_seed(tmp_path):
    write_dump(path := tmp_path / "dump.json", nodes=6, pods=100)
    untouched = kubette.what_if(path)
    assert (untouched["pods"], untouched["warnings"]) == ([], [])
    assert sum(each["after"]["pods"] for each in untouched["nodes"]) == 100
    first, again, other = (kubette.what_if(path, fail=ONE_ZONE, seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    lost = [each for each in entries(first, "lost") if not each["workload"].startswith("DaemonSet")]
    assert len(lost) <= len(entries(first, "placed") + entries(first, "pending")) + 5  # StatefulSets go in order


async def test_it_can_be_called_from_a_running_loop():
    assert names(kubette.what_if(EXAMPLE, drain="node-3"), "pending") == ["db-0"]
