"""Our scheduler and kube-scheduler on one real API server, each given the same random pods under its own name."""

import json
import signal
import subprocess
import sys
from contextlib import suppress
from random import Random

import pytest

from kubette.api.errors import ApiError
from kubette.api.objects import condition_of, name_of, with_metadata, with_value
from kubette.api.resources import LEASES, NAMESPACES, NODES, PODS, PRIORITY_CLASSES, SERVICE_ACCOUNTS, SERVICES
from kubette.client.http import HttpClient
from kubette.client.kubeconfig import load_connection
from kubette.scheduler.config.loading import API_VERSION, KIND, load_config
from kubette.scheduler.service import start_scheduler
from kubette.tasks import Scope
from tests.scheduler.generators import configuration, random_node, random_pod
from tests.scheduler.objects import manifest, pod, priority_class
from tests.support.polling import eventually
from tools.upstream import program

NAMESPACE, VARIANTS, PROBES = "scheduling", 3, 45


def profiles(prefix):
    return [{**configuration(n)["profiles"][0], "schedulerName": f"{prefix}-{n}"} for n in range(VARIANTS)]


class Stage:
    def __init__(self, client):
        self.client, self.made = client, []

    async def create(self, resource, obj):
        created = await self.client.create(
            resource, with_metadata(obj, namespace=NAMESPACE) if resource.namespaced else obj
        )
        if resource is NODES:
            await self.client.patch(NODES, "", name_of(obj), {"spec": {"taints": obj["spec"]["taints"]}})
        if not resource.namespaced:
            self.made.append((resource, name_of(obj)))
        return created

    async def add_priority(self, value):
        """Returns once admission knows the class."""
        await self.create(PRIORITY_CLASSES, priority_class(value))
        probe = with_metadata(pod("dry", priority=value), namespace=NAMESPACE)

        async def admitted():
            with suppress(ApiError):
                return await self.client.create(PODS, probe, options={"dryRun": "All"})

        await eventually(admitted)

    async def outcome(self, probe, scheduler_name):
        """The node or the refusal. The pod is then deleted."""
        await self.create(PODS, with_value(probe, ("spec", "schedulerName"), scheduler_name))

        async def decided():
            seen = await self.client.get(PODS, NAMESPACE, name_of(probe))
            return seen["spec"].get("nodeName") or (condition_of(seen, "PodScheduled") or {}).get("message")

        found = await eventually(decided)
        await self.client.delete(PODS, NAMESPACE, name_of(probe), grace_seconds=0)
        return found

    async def residents(self):
        return {name_of(each): each for each in await self.client.list(PODS, NAMESPACE)}


@pytest.fixture
async def stage(upstream_api):
    scope = Scope()
    client = HttpClient(load_connection(upstream_api.kubeconfig), scope)
    made = Stage(client)
    made.scope = scope
    if not await client.find(NAMESPACES, "", NAMESPACE):
        await client.create(NAMESPACES, manifest("v1", "Namespace", NAMESPACE))
        await made.create(SERVICE_ACCOUNTS, manifest("v1", "ServiceAccount", "default"))
    yield made
    await client.call("deletecollection", PODS, NAMESPACE, body={"gracePeriodSeconds": 0})
    for resource, name in made.made:
        await client.delete(resource, "", name)
    await scope.stop()
    await client.close()


async def test_both_schedulers_decide_alike(upstream_api, stage, tmp_path):
    random, hosts = Random(7), [f"scheduling-{n}" for n in range(7)]
    for host in hosts:
        await stage.create(NODES, random_node(random, host))
    for value in (1, 5, 10):
        await stage.add_priority(value)
    await stage.create(
        SERVICES, manifest("v1", "Service", "web", spec={"selector": {"app": "web"}, "ports": [{"port": 80}]})
    )
    for n in range(16):
        await stage.create(
            PODS, random_pod(random, f"resident-{n}", on=random.choice(hosts), priority=random.choice([1, 5]))
        )
        started = {"status": {"startTime": f"2025-01-01T00:{n:02}:00Z"}}
        await stage.client.patch(PODS, NAMESPACE, f"resident-{n}", started, subresource="status")

    theirs = {"apiVersion": API_VERSION, "kind": KIND, "profiles": profiles("theirs")}
    theirs |= {
        "leaderElection": {"leaderElect": False},
        "clientConnection": {"kubeconfig": str(upstream_api.kubeconfig), "qps": 1000},
    }
    (tmp_path / "config.json").write_text(json.dumps(theirs))
    ours = start_scheduler(stage.client, stage.scope.child("scheduler"), load_config({"profiles": profiles("ours")}))
    kinds = set()
    with program("kube-scheduler", tmp_path, f"--config={tmp_path}/config.json", "--secure-port=0"):
        for n in range(PROBES):
            probe = with_metadata(
                random_pod(random, f"probe-{n}", priority=10 if n % 4 == 3 else None), namespace=NAMESPACE
            )
            if n % 4 >= 2:
                probe["spec"]["containers"][0]["resources"]["requests"]["cpu"] = f"{random.randrange(3000, 6000)}m"
            kinds.add(await compare(stage, ours, probe, n % VARIANTS))
    assert kinds == {"placed", "refused", "preempts"}


async def compare(stage, ours, probe, variant):
    residents, cache = await stage.residents(), (await ours.ready()).parts.cache

    async def caught_up():
        return {each.name for node in cache.rows for each in node.pods if each.namespace == NAMESPACE} == set(residents)

    await eventually(caught_up)
    expected = await ours.explain(with_value(probe, ("spec", "schedulerName"), f"ours-{variant}"))
    if expected.preemption:
        await stage.create(PODS, with_value(probe, ("spec", "schedulerName"), f"theirs-{variant}"))

        async def bound():
            return (await stage.client.get(PODS, NAMESPACE, name_of(probe)))["spec"].get("nodeName")

        assert await eventually(bound) == expected.preemption.node
        assert set(residents) - set(await stage.residents()) == set(map(name_of, expected.preemption.victims))
        return "preempts"
    outcomes = [await stage.outcome(probe, f"{prefix}-{variant}") for prefix in ("theirs", "ours")]
    if expected.best:
        assert set(outcomes) <= set(expected.best), probe
        return "placed"
    assert outcomes[0] == outcomes[1], probe
    return "refused"


async def test_the_command_schedules_under_its_own_name_and_releases_its_lease(upstream_api, stage):
    """A scheduler that stops releases its Lease, so that the next one need not wait (kubernetes#71490)."""
    await stage.create(NODES, random_node(Random(1), "scheduling-only"))
    probe = pod(
        "probe", None, nodeSelector={"kubernetes.io/hostname": "scheduling-only"}, tolerations=[{"operator": "Exists"}]
    )
    with subprocess.Popen(
        [sys.executable, "-m", "kubette", "scheduler", "--kubeconfig", upstream_api.kubeconfig]
    ) as process:
        try:
            assert await stage.outcome(probe, "kubette") == "scheduling-only"
            assert (await stage.client.get(LEASES, "kube-system", "kubette"))["spec"]["holderIdentity"]
        finally:
            process.send_signal(signal.SIGTERM)
    released = (await stage.client.get(LEASES, "kube-system", "kubette"))["spec"]
    assert (process.returncode, released["holderIdentity"], released["leaseDurationSeconds"]) == (0, "", 1)
