"""Races that upstream once had. Each is put back here, and `explore` must find it from an ordinary story."""

import time
from contextlib import suppress

import pytest

import kubette
from kubette.api.objects import key_of, with_metadata
from kubette.controllers.edits import delete_same
from kubette.controllers.garbage.collector import GarbageCollector
from kubette.controllers.network.load_balancers import ServiceController
from kubette.controllers.settings import LoopbackLoadBalancers
from kubette.scheduler.plugins.preemption.evictions import Evictions
from kubette.scheduler.plugins.volumes.binding import VolumeBinding
from kubette.scheduler.queue import Queue
from kubette.scheduler.state.nominations import Nominations, nomination_of
from kubette.testing import RaceFound, explore
from tests.support.objects import config_map, pod

HIGH = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 100}
STORAGE = {"accessModes": ["ReadWriteOnce"], "storageClassName": "local"}


class Race:
    options = {}

    def prepare(self, patch):
        """What both the real and the faulty run need."""


class NominationCountsOnlyOnceSeen(Race):
    """A small pod takes the room that was made for a preemptor (Kubernetes #72504)."""

    options = {"nodes": 1, "manifests": HIGH}

    def put_back(self, patch):
        ahead_of = Nominations.ahead_of
        patch.setattr(Nominations, "ahead_of", lambda *given: [p for p in ahead_of(*given) if nomination_of(p.obj)])

    async def story(self, sim):
        await sim.apply(pod("victim", cpu="32"))
        await sim.settle()
        await sim.apply(pod("low", cpu="1"))
        await sim.advance(10)
        await sim.apply(pod("high", cpu="32", priorityClassName="high"))
        await sim.advance(10)
        phases = {each["metadata"]["name"]: each["status"]["phase"] for each in await sim.list("pods")}
        assert phases == {"high": "Running", "low": "Pending"}


class PreemptorIsNeverRequeued(Race):
    """A preemptor stays pending after its victims have gone (Kubernetes #133167)."""

    options = {"nodes": 1, "manifests": HIGH}

    def put_back(self, patch):
        patch.setattr(Evictions, "_victims_remain", lambda self, eviction: eviction.running)
        patch.setattr(Evictions, "_wake", lambda *_: None)

    async def story(self, sim):
        await sim.apply(pod("victim", cpu="32"))
        await sim.settle()
        await sim.apply(pod("high", cpu="32", priorityClassName="high"))
        await sim.wait("pod", "high", "Running", timeout=60)


class LaterCycleOverwritesVolumeChoices(Race):
    """A pod is bound with the volumes that another cycle chose (Kubernetes #72045)."""

    options = {"nodes": 2}

    def put_back(self, patch):
        def by_pod(self, state, pod):
            return vars(self).setdefault("table", {}).setdefault(pod.uid, [])

        patch.setattr(VolumeBinding, "_choices", by_pod)
        patch.setattr(Queue, "_defer_if_in_flight", lambda *_: False)

    async def story(self, sim):
        local = {"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"}
        await sim.apply(
            {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "local"}, **local}
        )
        for node in ("node-1", "node-2"):
            term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]}
            place = {"local": {"path": "/disk"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
            await sim.apply(core("PersistentVolume", node, **STORAGE, **place, capacity={"storage": "1Gi"}))
        await sim.apply(core("PersistentVolumeClaim", "data", **STORAGE, resources={"requests": {"storage": "1Gi"}}))
        await sim.settle()
        await sim.apply(pod("db", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]))
        await sim.patch("pod", "db", {"metadata": {"labels": {"tier": "gold"}}})
        await sim.advance(10)
        assert (await sim.get("pod", "db"))["status"]["phase"] == "Running"
        assert sorted(each["status"]["phase"] for each in await sim.list("pv")) == ["Available", "Bound"]
        assert [each["message"] for each in await sim.list("events", fields="reason=FailedScheduling")] == []


class CollectorDeletesAnyVersion(Race):
    """An object is collected just after it gains a new owner (Kubernetes #132632)."""

    options = {"nodes": 0}

    def put_back(self, patch):
        async def any_version(self, resource, judged, propagation):
            await delete_same(self.client, resource, judged, propagation=propagation)

        patch.setattr(GarbageCollector, "_delete_judged_version", any_version)

    async def story(self, sim):
        old, new = await sim.apply([config_map("old"), config_map("new")])
        await sim.apply(with_metadata(config_map("child"), **owned_by(old)))
        await sim.delete("configmap", "old")
        with suppress(kubette.NotFound):  # too late is fine
            await sim.patch("configmap", "child", {"metadata": owned_by(new)})
        await sim.settle()  # the built-in invariant is the assertion


class EnsureLeavesBackendsAlone(Race):
    """A load balancer keeps a node that went while the controller was down (Kubernetes #58368)."""

    options = {"nodes": 1, "faults": ["delay", "expire", "restart"]}

    def prepare(self, patch):
        """The cloud outlives the controller."""
        start, self.backends = LoopbackLoadBalancers.__init__, {}

        def connect(provider):
            start(provider)
            provider.backends = self.backends

        patch.setattr(LoopbackLoadBalancers, "__init__", connect)

    def put_back(self, patch):
        """Only node changes move backends, and only for Services that the controller has seen since it started."""
        ensure = ServiceController._ensure

        async def with_node_loop(self, service):
            if key_of(service) in self._ensured:
                self.provider.backends[key_of(service)] = self._node_names()
            await ensure(self, service)

        patch.setattr(ServiceController, "_ensure", with_node_loop)
        patch.setattr(LoopbackLoadBalancers, "_set_backends", lambda self, *given: self.backends.setdefault(*given))

    async def story(self, sim):
        self.backends.clear()
        await sim.apply(core("Service", "web", type="LoadBalancer", ports=[{"port": 80}]))
        await sim.settle()
        await sim.add_nodes(1)
        await sim.delete("node", "node-1")
        await sim.settle()
        assert self.backends == {("default", "web"): ["node-2"]}


def core(kind, name, **spec):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def owned_by(owner):
    identity = {key: owner["metadata"][key] for key in ("name", "uid")}
    return {"ownerReferences": [{"apiVersion": "v1", "kind": owner["kind"], **identity}]}


@pytest.mark.parametrize("kind", Race.__subclasses__())
def test_the_race_is_found_when_put_back_and_absent_from_the_real_code(kind, monkeypatch):
    race = kind()
    race.prepare(monkeypatch)
    with monkeypatch.context() as patch:
        race.put_back(patch)
        start = time.process_time()
        with pytest.raises(RaceFound) as found:
            explore(seeds=300, **race.options)(race.story)()
    print(f"\n{kind.__name__}: {str(found.value).splitlines()[0]}, in {time.process_time() - start:.1f} s of CPU")
    assert ">>" in found.value.timeline, "it fails with no fault at all, so it is no race"
    explore(seeds=dict.fromkeys([found.value.seed, *range(8)]), **race.options)(race.story)()
