"""The vector path, with its cached columns and running counts, must answer as the per-node path does."""

from random import Random

import pytest

from kubette.api.resources import NODES
from kubette.scheduler import CycleState, PodInfo
from kubette.scheduler.cycle.filtering import Filters
from kubette.scheduler.plugins.preemption.plugin import DefaultPreemption
from tests.scheduler.generators import configuration, random_node, random_pod, random_storage
from tests.scheduler.objects import manifest


def judge(profile, pod):
    """Each node's status and scores from the vector path, which are checked against the per-node path."""
    state, nodes = CycleState(), profile.parts.cache.existing_nodes()
    filters = Filters(profile, state, pod)
    if filters.refusal:
        return filters.refusal
    diagnosis, found = filters.diagnose(), filters.search()
    assert [diagnosis.rejection(node) for node in nodes] == [filters.rejection(node) for node in nodes]
    everything = profile.parts.columns.exists()
    for plugin in filters.plugins:
        passing = plugin.narrow(state, pod, everything)
        assert [passing[node.row] for node in nodes] == [not plugin.filter(state, pod, node) for node in nodes], (
            plugin.name
        )
    verdicts = {node.name: [diagnosis.rejection(node)] for node in nodes}
    if feasible := [node for node in nodes if diagnosis.feasible[node.row]]:
        assert (found == diagnosis.feasible).all()
        for plugin, _ in profile.score:
            vector, each = plugin.scores(state, pod, found), plugin.scores_one_by_one(state, pod, feasible)
            if vector is None:
                assert each is None or len(set(each)) == 1, plugin.name
                continue
            assert [vector[node.row] for node in feasible] == each, plugin.name
            for node, score in zip(feasible, each, strict=True):
                verdicts[node.name].append((plugin.name, score))
    return verdicts


@pytest.mark.parametrize("seed", range(12))
async def test_the_two_paths_agree_as_the_cluster_changes(world, seed):
    random, hosts = Random(seed), [f"n{n}" for n in range(7)]
    storage, claims = random_storage(random, hosts)
    await world.start(configuration(seed))
    service = manifest("v1", "Service", "web", spec={"selector": {"app": "web"}, "ports": [{"port": 80}]})
    await world.add(service, *storage, *(random_node(random, host) for host in hosts))

    def mounted():
        return random.sample(claims, random.choice([0, 0, 0, 1, 2]))

    probes = [PodInfo(random_pod(random, f"probe-{n}", claims=mounted())) for n in range(8)]
    nominee = PodInfo(
        {**random_pod(random, "nominee", priority=5), "metadata": {"uid": "nominee", "labels": {"app": "web"}}}
    )
    running, residents = (await world.scheduler.ready()).profiles["default-scheduler"], []
    for step in range(8):
        for n in range(3):
            residents.append(f"p{step}-{n}")
            await world.create(random_pod(random, residents[-1], on=random.choice(hosts), claims=mounted()))
        await world.delete(residents.pop(random.randrange(len(residents))))
        await world.patch(random.choice(residents), {"metadata": {"labels": {"app": "db"}}})
        await world.delete(replaced := random.choice(hosts), resource=NODES)
        hosts.append(f"n{len(hosts)}")
        await world.add(random_node(random, replaced), random_node(random, hosts[-1]))
        world.parts.nominations.set(nominee, random.choice(hosts) if step < 7 else "")
        latest = [judge(running, probe) for probe in probes]
    await world.start(configuration(seed))
    fresh = (await world.scheduler.ready()).profiles["default-scheduler"]
    assert [judge(fresh, probe) for probe in probes] == latest


async def test_the_nodes_that_preemption_skips_would_have_failed_their_trials_alike(world, monkeypatch):
    random, hosts = Random(1), [f"n{n}" for n in range(12)]
    await world.start(configuration(0))
    await world.add(*(random_node(random, host) for host in hosts))
    for n in range(30):
        await world.add(random_pod(random, f"p{n}", on=random.choice(hosts)))
    running = (await world.scheduler.ready()).profiles["default-scheduler"]
    preemption, skipping, skipped = running.plugins["DefaultPreemption"], DefaultPreemption._where_eviction_may_help, []

    def counting(self, filters, diagnosis, rows, reasons):
        left = skipping(self, filters, diagnosis, rows, reasons)
        skipped.append(len(rows) - len(left))
        return left

    for n in range(150):
        filters = Filters(running, CycleState(), PodInfo(random_pod(random, f"probe-{n}", priority=5)))
        plans = []
        for method in (counting, lambda self, filters, diagnosis, rows, reasons: rows):
            monkeypatch.setattr(DefaultPreemption, "_where_eviction_may_help", method)
            plans.append(filters.refusal or preemption.plan(filters, filters.diagnose(), sample=False))
        assert plans[0] == plans[1]
    assert sum(skipped) > 20
