"""A GPU cluster in one line, through the scheduler, the ResourceClaim controller and the node agent."""

from collections import Counter

import pytest

from kubette import ApiError, InputError
from tests.scheduler.devices.objects import DRIVER, claim_template, claiming, wanting


def job(parallelism, completions):
    spec = claiming("", templates=["gpu"], restartPolicy="Never")["spec"]
    fields = {"parallelism": parallelism, "completions": completions, "template": {"spec": spec}}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "train"}, "spec": fields}


def test_pods_take_turns_on_the_devices(cluster):
    gpu_nodes = cluster.add_nodes(2, devices={DRIVER: 2})
    cluster.script(image="app", seconds=60)
    cluster.apply([claim_template("gpu", wanting(of=DRIVER)), job(6, 6)])
    cluster.settle()
    placed = Counter(pod["spec"].get("nodeName") for pod in cluster.list("pods"))
    assert placed == {**dict.fromkeys(gpu_nodes, 2), None: 2}
    cluster.advance(130)
    assert cluster.get("job", "train")["status"]["succeeded"] == 6
    assert cluster.list("resourceclaims") == []


def test_selectors_see_attributes_and_capacity(cluster):
    cluster.add_nodes(devices={DRIVER: [{"model": "h100", "capacity": {"memory": "40Gi"}}]})
    (large,) = cluster.add_nodes(devices={DRIVER: [{"model": "h100", "capacity": {"memory": "80Gi"}}]})
    model = f'device.attributes["{DRIVER}"].model == "h100"'
    memory = f'device.capacity["{DRIVER}"].memory.isGreaterThan(quantity("64Gi"))'
    cluster.apply([claim_template("gpu", wanting(1, model, memory, of=DRIVER)), claiming("one", templates=["gpu"])])
    cluster.settle()
    assert cluster.get("pod", "one")["spec"]["nodeName"] == large


def test_many_devices_make_several_slices_that_go_with_their_node(cluster):
    (name,) = cluster.add_nodes(devices={DRIVER: 200})
    assert sorted(len(each["spec"]["devices"]) for each in cluster.list("resourceslices")) == [72, 128]
    cluster.delete("node", name)
    cluster.settle()
    assert cluster.list("resourceslices") == []


@pytest.mark.parametrize(
    ("devices", "said"),
    [
        (8, "must map a driver"),
        ({DRIVER: -1}, "must be a count"),
        ({DRIVER: "8"}, "must be a count"),
        ({DRIVER: [{"speed": 1.5}]}, "attribute speed must be"),
        ({DRIVER: [{"capacity": "80Gi"}]}, "capacity must be a mapping"),
        ({'not "a" name': 1}, "spec.driver"),
    ],
)
def test_bad_devices_add_nothing(cluster, devices, said):
    before = cluster.list("nodes")
    with pytest.raises((InputError, ApiError), match=said):
        cluster.add_nodes(devices=devices)
    assert len(cluster.list("nodes")) == len(before) and cluster.list("deviceclasses") == []
