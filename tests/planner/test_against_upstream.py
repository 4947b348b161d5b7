"""Stages a cluster on real Kubernetes, dumps it with kubectl, predicts a change, and then really makes it."""

import asyncio
import time
from collections import Counter
from contextlib import suppress

import pytest

import kubette
from kubette.api.errors import Conflict, NotFound
from kubette.api.objects import condition_of, is_terminating, key_of, labels_of, name_of, uid_of
from kubette.api.pods import is_ready, node_name_of
from kubette.api.resources import JOBS, NODES, PODS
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
    hits,
    job,
    names,
    node,
    obj,
    owned_by,
    pod,
    pod_spec,
    priority_class,
    ready_counts,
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
    "job",
    "serviceaccount",
    "garbagecollector",
]
KINDS = "nodes,namespaces,priorityclasses,pdb,all,controllerrevisions"
POLL, QUIET = 0.1, 1.5  # upstream is at rest when no pod has changed for longer than a first backoff


class Stage:
    """Real Kubernetes, for which the test plays the kubelets."""

    def __init__(self, server, client, saved):
        self._kubectl, self.client, self.saved = kubectl_for(server.kubeconfig), client, saved
        self.victims, self.lowest, self.is_holding = [], {}, False

    async def kubectl(self, *arguments):
        return await asyncio.to_thread(self._kubectl, *arguments)

    async def run_kubelets(self):
        """While `is_holding`, no pod starts: a real one takes longer to start than kubectl takes to evict."""
        while True:
            pods = await self.client.list(PODS)
            ready = Counter(labels_of(each).get("app") for each in pods if is_ready(each) and not is_terminating(each))
            self.lowest = {app: min(count, ready[app]) for app, count in self.lowest.items()}
            for each in pods:
                with suppress(NotFound, Conflict):
                    await self._tend(each, may_start=not self.is_holding)
            await asyncio.sleep(POLL)

    async def _tend(self, pod, may_start):
        if is_terminating(pod):
            if pod["status"]["phase"] == "Running":
                await self.client.update_status(PODS, pod, {**pod["status"], "phase": "Failed"})
            await self.client.delete(PODS, *key_of(pod), grace_seconds=0, uid=uid_of(pod))
            if (condition_of(pod, "DisruptionTarget") or {}).get("reason") == "PreemptionByScheduler":
                self.victims.append(name_of(pod))
        elif may_start and node_name_of(pod) and pod["status"]["phase"] == "Pending":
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

    await add_a_job_and_custom_pods(stage)
    report = await stage.predict("json", drain="n1")
    counts = ready_counts(report)
    stage.lowest, stage.is_holding = {app: before for app, (_, before, _, _) in counts.items()}, True
    drain = asyncio.create_task(stage.kubectl("drain", "n1", "--ignore-daemonsets", "--timeout=18s"))  # retries in 5 s
    async with asyncio.timeout(90):  # until the first round of evictions is over
        while stage.lowest["pair"] or stage.lowest["web"] == 2:
            await asyncio.sleep(POLL)
    stage.is_holding = False
    with pytest.raises(AssertionError, match="would violate the pod's disruption budget"):
        await drain
    pods = await stage.at_rest(17)
    left = [name_of(each) for each in pods if node_name_of(each) == "n1" and labels_of(each)["app"] != "agent"]
    assert names(report, "blocked") == left and predicted(report, "blocked") == {"ledger": 1, "broker": 2}
    assert predicted(report, "pending") == pending(pods) == {"spare": 1, "db": 1, "cache": 1}
    assert predicted(report, "placed") == {"web": 2, "pair": 2}
    assert hits(report, "cannot count") == ["Broker/broker"] and hits(report, "Job fails") == ["Job/etl"]
    assert condition_of(await stage.client.get(JOBS, "default", "etl"), "FailureTarget")["status"] == "True"
    assert {app: lowest for app, (_, _, lowest, _) in counts.items()} == stage.lowest
    assert (stage.lowest["pair"], stage.lowest["web"], stage.lowest["db"]) == (0, 1, 2)


async def add_a_job_and_custom_pods(stage):
    """On n1: a Job with no retries, two pods of a kind without a scale subresource, and both pods of a Deployment."""
    names = {"kind": "Broker", "plural": "brokers"}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    spec = {"group": "example.com", "scope": "Namespaced", "names": names, "versions": [version]}
    await stage.apply(13, obj("apiextensions.k8s.io/v1", "CustomResourceDefinition", "brokers.example.com", spec=spec))
    # A budget that has never counted asks for retries, and kubectl then overruns its timeout. So it comes first.
    await stage.apply(13, obj("example.com/v1", "Broker", "broker"), budget("broker", maxUnavailable=1))
    owner = owned_by("Broker", "broker", "example.com/v1")
    owner["ownerReferences"][0]["uid"] = await stage.kubectl("get", "broker/broker", "-o", "jsonpath={.metadata.uid}")
    etl = job("etl", "n1", backoffLimit=0)[0]
    etl["spec"]["template"] = {
        "metadata": {"labels": {"app": "etl"}},
        "spec": pod_spec("0", restartPolicy="Never", nodeName="n1"),
    }
    await stage.kubectl("cordon", "n2", "n3")
    brokers = [pod(f"broker-{index}", "n1", owner, cpu="0") for index in range(2)]
    await stage.apply(18, etl, brokers, workload("pair", 2, cpu="0"))
    await stage.kubectl("uncordon", "n2", "n3")
    await stage.at_rest(18)
