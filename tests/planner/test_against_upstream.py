"""Stages a cluster on real Kubernetes, dumps it with kubectl, predicts a change, and then really makes it."""

import asyncio
import time
from collections import Counter
from contextlib import suppress

import pytest

import kubette
from kubette.api.errors import Conflict, NotFound
from kubette.api.objects import condition_of, is_terminating, key_of, labels_of, name_of, uid_of
from kubette.api.pods import node_name_of
from kubette.api.resources import NODES, PODS
from kubette.api.times import timestamp
from kubette.client.http import HttpClient
from kubette.client.kubeconfig import load_connection
from kubette.tasks import Scope
from tests.controllers.differential import upstream_with
from tests.support.dumps import (
    HOSTNAME,
    ZONE,
    apart,
    budget,
    entries,
    names,
    node,
    priority_class,
    workload,
)
from tests.support.programs import kubectl_for
from tools import upstream

CONTROLLERS = [
    "deployment",
    "replicaset",
    "statefulset",
    "daemonset",
    "disruption",
    "serviceaccount",
    "garbagecollector",
]
KINDS = "nodes,namespaces,priorityclasses,pdb,all,controllerrevisions"
POLL, QUIET = 0.1, 1.5  # upstream is at rest when no pod has changed for longer than a first backoff


class Stage:
    """Real Kubernetes, for which the test plays the kubelets."""

    def __init__(self, server, client, saved):
        self._kubectl, self.client, self.saved = kubectl_for(server.kubeconfig), client, saved
        self.victims = []

    async def kubectl(self, *arguments):
        return await asyncio.to_thread(self._kubectl, *arguments)

    async def run_kubelets(self):
        while True:
            for each in await self.client.list(PODS):
                with suppress(NotFound, Conflict):
                    await self._tend(each)
            await asyncio.sleep(POLL)

    async def _tend(self, pod):
        if is_terminating(pod):
            await self.client.delete(PODS, *key_of(pod), grace_seconds=0, uid=uid_of(pod))
            if (condition_of(pod, "DisruptionTarget") or {}).get("reason") == "PreemptionByScheduler":
                self.victims.append(name_of(pod))
        elif node_name_of(pod) and pod["status"]["phase"] == "Pending":
            now = timestamp(time.time())
            ready = {"type": "Ready", "status": "True", "lastTransitionTime": now}
            await self.client.update_status(
                PODS, pod, {**pod["status"], "phase": "Running", "startTime": now, "conditions": [ready]}
            )

    async def at_rest(self, count):
        """Its pods, once there are this many and each runs or has been refused."""
        seen, since = None, 0.0
        async with asyncio.timeout(90):
            while True:
                pods = await self.client.list(PODS)
                decided = all(
                    each["status"]["phase"] == "Running" or condition_of(each, "PodScheduled") for each in pods
                )
                if pods != seen or len(pods) != count or not decided:
                    seen, since = pods, time.monotonic()
                elif time.monotonic() - since > QUIET:
                    return pods
                await asyncio.sleep(POLL)

    async def apply(self, count, *objects):
        await self.kubectl("apply", "-f", self.saved(*objects))
        return await self.at_rest(count)

    async def predict(self, form, **question):
        (path := self.saved()).write_text(await self.kubectl("get", KINDS, "-A", "-o", form))
        return await asyncio.to_thread(kubette.what_if, path, **question)


@pytest.fixture
async def stage(tmp_path, saved):
    with upstream_with(tmp_path, CONTROLLERS) as server, upstream.scheduler(tmp_path, server.kubeconfig):
        client = HttpClient(load_connection(server.kubeconfig), scope := Scope())
        stage = Stage(server, client, saved)
        kubelets = asyncio.create_task(stage.run_kubelets())
        yield stage
        kubelets.cancel()
        with suppress(asyncio.CancelledError):
            await kubelets
        await scope.stop()
        await client.close()


def pending(pods):
    return Counter(labels_of(each)["app"] for each in pods if not node_name_of(each))


def predicted(report, outcome):
    return Counter(each["workload"].partition("/")[2] for each in entries(report, outcome))


async def test_predictions_come_true(stage, saved):
    for name, cpu, zone in (("n1", "6", "a"), ("n2", "4", "b"), ("n3", "3", "b")):
        machine = node(name, cpu, zone)
        machine["status"]["conditions"] = [{"type": "Ready", "status": "True"}]
        await stage.client.create(NODES, machine)
        await stage.client.patch(NODES, "", name, {"spec": {"taints": None}})
    in_a = {
        "affinity": {
            "nodeAffinity": {
                "preferredDuringSchedulingIgnoredDuringExecution": [
                    {
                        "weight": 100,
                        "preference": {"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["a"]}]},
                    }
                ]
            }
        }
    }
    pods = await stage.apply(
        12,
        [priority_class("high", 1000), priority_class("low", -5), priority_class("lowest", -9)],
        workload("agent", kind="DaemonSet", cpu="250m"),
        [workload("db", 3, "StatefulSet", affinity=apart("db")), budget("db", maxUnavailable=1)],
        [workload("ledger", cpu="500m", nodeSelector={ZONE: "a"}), budget("ledger", minAvailable=1)],
        [workload("web", 2, cpu="500m", **in_a), budget("web", maxUnavailable="50%")],
        workload("cache", cpu="500m", nodeSelector={ZONE: "a"}),
        workload("batch", cpu="1", priorityClassName="low", nodeSelector={HOSTNAME: "n2"}),
        workload("spare", cpu="1", priorityClassName="lowest", nodeSelector={HOSTNAME: "n2"}),
    )
    assert not pending(pods) and (await stage.predict("yaml"))["pods"] == []

    probe = workload("probe", 20, cpu="600m", priorityClassName="lowest")
    report = await stage.predict("json", fit=saved(probe))
    assert 0 < report["fit"] == 20 - pending(await stage.apply(32, probe))["probe"]
    await stage.kubectl("delete", "deployment/probe")
    await stage.at_rest(12)

    report = await stage.predict("json", scale="statefulset/db=4")
    await stage.kubectl("scale", "statefulset/db", "--replicas=4")
    pods = await stage.at_rest(13)
    assert predicted(report, "pending") == pending(pods) == {"db": 1}
    refusal = next(condition_of(each, "PodScheduled") for each in pods if not node_name_of(each))
    assert entries(report, "pending")[0]["message"] == refusal["message"]
    await stage.kubectl("scale", "statefulset/db", "--replicas=3")
    await stage.at_rest(12)

    urgent = workload("urgent", cpu="1500m", priorityClassName="high", nodeSelector={HOSTNAME: "n2"})
    report = await stage.predict("yaml", apply=saved(urgent))
    assert predicted(report, "pending") == pending(await stage.apply(13, urgent)) == {"spare": 1}
    assert names(report, "preempted") == stage.victims != []

    report = await stage.predict("json", drain="n1")
    with pytest.raises(AssertionError, match="would violate the pod's disruption budget"):
        await stage.kubectl("drain", "n1", "--ignore-daemonsets", "--timeout=13s")  # it retries every 5 s
    pods = await stage.at_rest(13)
    left = [name_of(each) for each in pods if node_name_of(each) == "n1" and labels_of(each)["app"] != "agent"]
    assert names(report, "blocked") == left and predicted(report, "blocked") == {"ledger": 1}
    assert predicted(report, "pending") == pending(pods) == {"spare": 1, "db": 1, "cache": 1}
    assert predicted(report, "placed") == {"web": 2}
