"""A seeded story: start a few workloads, disturb them, heal the cluster, and check the outcome."""

import functools
import random
from contextlib import suppress

import kubette
from kubette.api.errors import ReplyLost
from kubette.api.objects import name_of
from kubette.api.resources import PODS
from kubette.testing.races.decorator import scenario_of
from kubette.testing.races.fault_plan import KINDS, Replay
from kubette.testing.races.run import run_once
from tools.explore.checks import check_cluster
from tools.explore.server_restarts import ServerRestarts
from tools.explore.workloads import NAMESPACE, WORKLOADS, Filler, Urgent, Workload, manifest

NODES = ("node-1", "node-2")
FOUNDATIONS = [
    {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}},
    {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 1000},
    {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "filler"}, "value": -1},
]
LONGEST_BACKOFF = 1000
HEALING_SECONDS = 150  # short of the scheduler's five-minute flush, which would hide a pod that it forgot


@functools.cache
def options():
    """For `explore`. Every seed starts from one snapshot, which saves a third of the cluster's start."""
    snapshots = []

    async def capture(sim):
        snapshots.append(await sim.snapshot())

    scenario = scenario_of(capture, faults=[], nodes=len(NODES), manifests=FOUNDATIONS)
    if failure := run_once(scenario, Replay(0)).failure:
        raise failure
    return {"faults": KINDS, "snapshot": snapshots[0]}


async def mixed_story(sim):
    await Story(sim, random.Random(random.random())).tell()


def quota(pods):
    return manifest("v1", "ResourceQuota", "pods", spec={"hard": {"pods": str(pods)}})


class Story:
    """No choice depends on what the cluster does, so that taking a fault away leaves the story as it was."""

    def __init__(self, sim, random):
        self.sim, self.random = sim, random
        self.workloads = [kind(random) for kind in random.sample(WORKLOADS, random.choice([1, 1, 2]))]
        self.urgent, self.fillers = [], [Filler(random)] if random.random() < 0.3 else []
        self.server = ServerRestarts(sim._parts)
        self.quota = random.choice([None, None, None, 2, 20])
        self.failed, self.cordoned = {}, {}

    async def tell(self):
        sim, random = self.sim, self.random
        await self.server.start()
        self.maybe_stop_server()
        sim.script(stop_delay=random.choice([0, 0, 3]), ready_delay=random.choice([0, 0, 1]))
        sim.script(pod="etl-*", seconds=random.choice([1, 4]), exit_code=random.choice([0, [1, 0]]))
        await sim.apply([*self.policies(), *(workload.manifest() for workload in (*self.fillers, *self.workloads))])
        changes = (self.roll_out, self.scale, self.delete, self.delete_pod, self.orphan)
        upsets = (self.drain, self.fail_node, self.replace_node, self.preempt, self.heal)
        for disturb in random.choices(changes + upsets, k=random.randint(2, 3)):
            if (seconds := random.choice([None, None, 0, 0, 2, 61, 330 if self.failed else 5])) is not None:
                await sim.advance(seconds)
            self.maybe_stop_server()
            await disturb(random.choice(self.workloads), random.choice(NODES))
        await sim.advance(random.choice([0, 330 if self.failed else 0]))
        self.server.cancel_stop()
        await self.heal()
        if self.quota == 2:
            await sim.apply(quota(20))
            await sim.advance(LONGEST_BACKOFF)
        await sim.advance(HEALING_SECONDS)
        for workload in (*self.urgent, *self.fillers, *self.workloads):
            await workload.check(sim)
        await sim.advance(10)  # checks may have waited for Jobs, and others are still taking their room
        await check_cluster(sim)
        if random.random() < 0.15:
            self.maybe_stop_server()
            await sim.delete("namespace", NAMESPACE)
            await sim.wait("namespace", NAMESPACE, "deleted", timeout=HEALING_SECONDS)
            await check_cluster(sim)

    def maybe_stop_server(self):
        """Few requests make several writes, so half of the stops wait for one that does."""
        random = self.random
        if random.random() < 0.3:
            within = random.random() < 0.5
            writes = random.randrange(2 if within else 30)
            self.server.plan_stop(writes, within_a_request=within, with_components=random.random() < 0.7)

    def policies(self):
        random, first = self.random, self.workloads[0]
        service = {"selector": {"app": first.name}, "ports": [{"port": 80}]}
        service["type"] = random.choice(["ClusterIP", "LoadBalancer"])
        budget = {"selector": first.selector, "minAvailable": 1}
        policies = [
            manifest("v1", "Service", first.name, spec=service),
            manifest("policy/v1", "PodDisruptionBudget", first.name, spec=budget),
        ]
        chosen = [policy for policy in policies if random.random() < 0.35]
        return [*chosen, quota(self.quota)] if self.quota else chosen

    async def apply(self, workload: Workload):
        if not workload.exists:
            await self.heal()
            await self.sim.wait(workload.kind, workload.name, "deleted", namespace=NAMESPACE, timeout=HEALING_SECONDS)
        workload.exists = True
        await self.sim.apply(workload.manifest())

    async def roll_out(self, workload, node):
        workload.version += 1
        await self.apply(workload)

    async def scale(self, workload, node):
        workload.replicas = self.random.choice([count for count in (1, 2, 3) if count != workload.replicas])
        await self.apply(workload)

    async def delete(self, workload, node, cascade=None):
        cascade = cascade or self.random.choice(["background", "foreground"])
        if workload.exists:
            workload.exists = False
            await self.sim.delete(workload.kind, workload.name, namespace=NAMESPACE, cascade=cascade)

    async def orphan(self, workload, node):
        """Its successor adopts what it leaves. Jobs and CronJobs adopt nothing, so theirs is deleted."""
        await self.delete(workload, node, "orphan" if workload.api_version == "apps/v1" else None)
        await self.apply(workload)
        await self.sim.settle()  # or a deletion might come before the adoption, and leave the orphans for good

    async def delete_pod(self, workload, node):
        grace = self.random.choice([None, 0])
        for pod in (await self.sim.list("pods", namespace=NAMESPACE, labels=f"app={workload.name}"))[:1]:
            with suppress(kubette.NotFound, ReplyLost):
                await self.sim.delete("pod", name_of(pod), namespace=NAMESPACE, grace_seconds=grace)

    async def drain(self, workload, node):
        self.cordoned[node] = None
        await self.sim.patch("node", node, {"spec": {"unschedulable": True}})
        drainer = self.sim.client(user="drain")._client
        for pod in await self.sim.list("pods", namespace=NAMESPACE, fields=f"spec.nodeName={node}"):
            eviction = manifest("policy/v1", "Eviction", name_of(pod))
            with suppress(kubette.ApiError):  # a budget may refuse it
                await drainer.call("create", PODS, NAMESPACE, name_of(pod), "eviction", eviction)

    async def fail_node(self, workload, node):
        self.failed[node] = None
        await self.sim.fail_node(node)

    async def replace_node(self, workload, node):
        await self.sim.delete("node", node)
        await self.sim.advance(self.random.choice([0, 70]))
        await self.sim.add_nodes(1)

    async def preempt(self, workload, node):
        self.urgent = [Urgent(self.random)]
        await self.apply(self.urgent[0])

    async def heal(self, *_):
        while self.failed:
            await self.sim.recover_node(self.failed.popitem()[0])
        while self.cordoned:
            await self.sim.patch("node", self.cordoned.popitem()[0], {"spec": {"unschedulable": None}})
