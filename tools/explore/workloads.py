"""Workloads with seeded settings. Each remembers what it last asked for, and checks that this came about."""

from random import Random

from kubette.api.objects import controller_of, name_of, with_metadata
from kubette.api.pods import is_finished

NAMESPACE = "shop"
STORAGE = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


def manifest(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": NAMESPACE}, **fields}


class Workload:
    api_version, kind, name, cpu = "apps/v1", "", "", "3"

    def __init__(self, random: Random):
        self.version, self.replicas, self.exists = 1, random.randint(1, 2), True
        self.selector = {"matchLabels": {"app": self.name}}
        self.settings = self.choose_settings(random)

    def choose_settings(self, random):
        return {}

    def template(self, **spec):
        container = {"name": "main", "image": f"{self.name}:{self.version}"}
        containers = [{**container, "resources": {"requests": {"cpu": self.cpu}}}]
        return {"metadata": {"labels": {"app": self.name}}, "spec": {"containers": containers, **spec}}

    def spec(self):
        return {"replicas": self.replicas, "selector": self.selector, "template": self.template()}

    def manifest(self):
        return manifest(self.api_version, self.kind, self.name, spec=self.spec() | self.settings)

    async def check(self, sim):
        pods = await sim.list("pods", namespace=NAMESPACE, labels=f"app={self.name}")
        if self.exists:
            await self.check_live(sim, await sim.get(self.kind, self.name, namespace=NAMESPACE), pods)
        else:
            assert not pods, f"{self.name} is deleted, and its pods are not"

    async def check_live(self, sim, obj, pods):
        self.check_pods(obj, pods, self.replicas)
        counts = [obj["status"].get(field, 0) for field in ("replicas", "readyReplicas", "updatedReplicas")]
        assert counts == [self.replicas] * 3, obj["status"]

    def check_pods(self, obj, pods, count):
        # A ReplicaSet leaves a Failed pod alone, as when the pod collector crashed between failing and deleting it.
        pods = [pod for pod in pods if not (is_finished(pod) and self.kind in ("Deployment", "ReplicaSet"))]
        images = [pod["spec"]["containers"][0]["image"] for pod in pods]
        assert images == [f"{self.name}:{self.version}"] * count, f"{images} are not {count} of version {self.version}"
        assert all(map(controller_of, pods)), f"a pod of {self.name} was not adopted"
        assert obj["status"]["observedGeneration"] == obj["metadata"]["generation"]


class Web(Workload):
    kind, name = "Deployment", "web"

    def choose_settings(self, random):
        strategies = [{}, {"type": "Recreate"}, {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}]
        return {
            "strategy": random.choice(strategies),
            "minReadySeconds": random.choice([0, 0, 2]),
            "revisionHistoryLimit": random.choice([0, 10]),
        }


class Urgent(Workload):
    """Its pod needs a node nearly to itself, and so preempts."""

    kind, name, cpu = "Deployment", "urgent", "30"

    def __init__(self, random):
        super().__init__(random)
        self.replicas = 1

    def template(self):
        return super().template(priorityClassName="urgent")


class Filler(Workload):
    """More pods than fit, of the lowest priority. They contend for any room, and all others preempt them."""

    kind, name, cpu = "ReplicaSet", "filler", "31"

    def __init__(self, random):
        super().__init__(random)
        self.replicas = 3

    def template(self):
        return super().template(priorityClassName="filler")

    async def check_live(self, sim, obj, pods):
        self.check_pods(obj, pods, self.replicas)


class Database(Workload):
    kind, name = "StatefulSet", "db"

    def choose_settings(self, random):
        self.retention = random.choice(["Retain", "Delete"])
        return {
            "podManagementPolicy": random.choice(["OrderedReady", "Parallel"]),
            "persistentVolumeClaimRetentionPolicy": {"whenDeleted": self.retention, "whenScaled": self.retention},
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": STORAGE}],
        }

    async def check_live(self, sim, obj, pods):
        await super().check_live(sim, obj, pods)
        assert [name_of(pod) for pod in pods] == [f"db-{index}" for index in range(self.replicas)]
        assert obj["status"]["currentRevision"] == obj["status"]["updateRevision"]


class Agent(Workload):
    kind, name, cpu = "DaemonSet", "agent", "100m"

    def choose_settings(self, random):
        return {"updateStrategy": random.choice([{}, {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}])}

    def spec(self):
        return {"selector": self.selector, "template": self.template()}

    def manifest(self):
        """Counting from 1 again, a successor would take the first version's orphans for its own, as upstream does."""
        generation = {"deprecated.daemonset.template.generation": str(self.version)}
        return with_metadata(super().manifest(), annotations=generation)

    async def check_live(self, sim, obj, pods):
        nodes = [name_of(node) for node in await sim.list("nodes")]
        self.check_pods(obj, pods, len(nodes))
        assert sorted(pod["spec"]["nodeName"] for pod in pods) == nodes
        fields = ("desiredNumberScheduled", "numberAvailable", "updatedNumberScheduled")
        assert [obj["status"].get(field) for field in fields] == [len(nodes)] * 3, obj["status"]


class Batch(Workload):
    api_version, kind, name = "batch/v1", "Job", "etl"

    def choose_settings(self, random):
        return {
            "completions": random.randint(2, 3),
            "completionMode": random.choice(["NonIndexed", "Indexed"]),
            "podReplacementPolicy": random.choice(["TerminatingOrFailed", "Failed"]),
            "backoffLimit": 100,
        }

    def spec(self):
        self.version = 1  # a Job's template cannot change
        return {"parallelism": self.replicas, "template": self.template(restartPolicy="Never")}

    async def check_live(self, sim, obj, pods):
        status = (await sim.wait("job", self.name, "Complete", namespace=NAMESPACE, timeout=900))["status"]
        assert status["succeeded"] == self.settings["completions"], status
        assert not (status.get("active") or status.get("terminating") or status["uncountedTerminatedPods"]), status


class Nightly(Workload):
    api_version, kind, name = "batch/v1", "CronJob", "cron"

    def choose_settings(self, random):
        return {
            "schedule": "1,6 0 * * *",
            "concurrencyPolicy": random.choice(["Allow", "Forbid", "Replace"]),
            "successfulJobsHistoryLimit": 1,
        }

    def spec(self):
        return {"jobTemplate": {"spec": {"backoffLimit": 100, "template": self.template(restartPolicy="Never")}}}

    async def check_live(self, sim, obj, pods):
        def is_done(cron):
            return cron["status"]["lastSuccessfulTime"] and not cron["status"].get("active")

        await sim.wait("cronjob", self.name, is_done, namespace=NAMESPACE, timeout=90_000)
        await sim.settle()
        jobs = [job for job in await sim.list("jobs", namespace=NAMESPACE) if name_of(job).startswith("cron-")]
        assert sum("completionTime" in job["status"] for job in jobs) == 1, [job["status"] for job in jobs]


WORKLOADS = (Web, Database, Agent, Batch, Nightly)
