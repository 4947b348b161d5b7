"""A small operator: each Report gets one worker pod, unless it is paused, and its status names that pod.

`Operator` is correct. Each of the three below it has one classic bug, and passes an ordinary test.
"""

from contextlib import suppress

import kubette
from kubette.testing import Informer, WorkQueue


def worker(report, **naming):
    name = report["metadata"]["name"]
    owner = {"apiVersion": "example.com/v1", "kind": "Report", "name": name, "uid": report["metadata"]["uid"]}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {**naming, "labels": {"report": name}, "ownerReferences": [owner]},
        "spec": {"containers": [{"name": "worker", "image": "report:1"}], "terminationGracePeriodSeconds": 0},
    }


class Operator:
    """Compares what is with what should be, and gives the pod a fixed name, so that every step can be repeated."""

    @classmethod
    async def run(cls, client):
        self = cls(client)
        await self.reports.start()
        await self.pods.start()
        await self.queue.run()

    def __init__(self, client):
        self.client = client
        self.queue = WorkQueue(client, self.reconcile)
        self.reports = Informer(client, "reports", on_change=self.report_changed)
        self.pods = Informer(client, "pods", labels="report", on_change=self.pod_changed)

    def report_changed(self, old, new):
        self.queue.add((new or old)["metadata"]["name"])

    def pod_changed(self, old, new):
        self.queue.add((new or old)["metadata"]["labels"]["report"])

    async def reconcile(self, name):
        if report := self.reports.get(name):
            await (self.stop(report, name) if report["spec"]["paused"] else self.start(report, name))

    async def start(self, report, name):
        if not self.pods.get(name):
            with suppress(kubette.AlreadyExists):
                await self.client.create(worker(report, name=name))
        await self.set_status(name, name)

    async def stop(self, report, name):
        with suppress(kubette.NotFound):
            await self.client.delete("pod", name)
        await self.set_status(name, None)

    async def set_status(self, name, pod):
        await self.client.patch("report", name, {"status": {"pod": pod}}, subresource="status")


class CrashBetweenWrites(Operator):
    """Only the status remembers the pod, and a crash can come between creating it and writing that."""

    async def start(self, report, name):
        latest = await self.client.get("report", name)
        if "pod" not in latest.get("status", {}):
            pod = await self.client.create(worker(report, generateName=f"{name}-"))
            await self.set_status(name, pod["metadata"]["name"])


class StaleRead(Operator):
    """Trusts its cache to know of the pod that it has just created."""

    async def start(self, report, name):
        pods = [pod for pod in self.pods.list() if pod["metadata"]["labels"]["report"] == name]
        pod = pods[0] if pods else await self.client.create(worker(report, generateName=f"{name}-"))
        await self.set_status(name, pod["metadata"]["name"])


class MissedEvent(Operator):
    """Acts on the change from paused to running, which a watch need never show."""

    def report_changed(self, old, new):
        if old and new and old["spec"]["paused"] != new["spec"]["paused"]:
            self.queue.add(new["metadata"]["name"])
