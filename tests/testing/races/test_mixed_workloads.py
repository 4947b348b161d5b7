"""kubette's own components under the race finder, and the bugs that it has found in them."""

import pytest

from kubette.api.objects import with_metadata
from kubette.testing import explore
from tests.support.objects import deployment, pod
from tools.explore.story import mixed_story, options


@pytest.mark.parametrize("first", [0, 12, 24])
def test_mixed_workloads_survive_every_kind_of_fault(first):
    explore(seeds=range(first, first + 12), **options())(mixed_story)()


@explore(seeds=1, faults=[])
async def test_a_deployment_with_two_sets_of_one_template_and_age_comes_to_rest(sim):
    spec = deployment()["spec"]
    twin = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"labels": {"app": "web"}}, "spec": spec}
    await sim.apply([with_metadata(twin, name=name) for name in "ab"])
    await sim.settle()
    await sim.apply(deployment())
    await sim.settle()
    assert [each["spec"]["replicas"] for each in await sim.list("replicasets")] == [2, 0]


@explore(seeds=1, faults=[])
async def test_the_agent_repeats_a_pods_last_deletion_after_a_conflict(sim):
    await sim.apply(pod())
    await sim.settle()
    conflict = sim.inject(status=409, user="system:kubelet", verb="delete", times=3)
    await sim.delete("pod", "a")
    await sim.settle()
    assert (await sim.list("pods"), conflict.hits) == ([], 3)


@explore(seeds=1, faults=[], nodes=1)
async def test_a_binding_that_loses_its_reply_keeps_its_room(sim):
    scheduler = {"user": "system:kube-scheduler"}
    await sim.apply(pod("early"))
    await sim.settle()
    sim.inject(**scheduler, verb="watch", resource="pods", delay=5)
    sim.inject(**scheduler, resource="pods/binding", lose_reply=True)
    sim.inject(**scheduler, verb="get", status=500, times=2)
    await sim.apply([pod(name, cpu="20") for name in "ab"])
    await sim.advance(30)
    assert [each["status"]["phase"] for each in await sim.list("pods")] == ["Running", "Pending", "Running"]
