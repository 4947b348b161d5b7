"""`World`: the real registry with a scheduler on it, and short ways to ask what became of a pod."""

from kubette.api.objects import condition_of, name_of
from kubette.api.requests import ADMIN
from kubette.api.resources import EVENTS, NODES, PODS, PRIORITY_CLASSES
from kubette.scheduler.config.loading import load_config
from kubette.scheduler.service import start_scheduler
from tests.scheduler.objects import priority_class


class World:
    def __init__(self, plane):
        self.plane, self.client, self.settle, self.advance = plane, plane.client, plane.settle, plane.advance
        self.scheduler = self.scope = self.parts = None

    async def start(self, config=None):
        """Or restart."""
        await self.stop()
        self.scope = self.plane.scope.child("scheduler")
        client = self.plane.registry.client(ADMIN, "scheduler")
        self.scheduler = start_scheduler(client, self.scope, config and load_config(config))
        self.parts = (await self.scheduler.ready()).parts
        await self.settle()

    async def stop(self):
        if self.scope:
            await self.scope.stop()

    async def create(self, *objects):
        for obj in objects:
            priority = obj.get("spec", {}).get("priority")
            if priority is not None and not await self.client.find(PRIORITY_CLASSES, "", f"p{priority}"):
                await self.plane.create(priority_class(priority))
            created = await self.plane.create(obj)
            if obj["kind"] == "Node":  # admission adds a not-ready taint
                await self.plane.patch(created, {"spec": {"taints": obj["spec"].get("taints")}})

    async def add(self, *objects):
        await self.create(*objects)
        await self.settle()

    async def delete(self, *names, resource=PODS):
        for name in names:
            await self.client.delete(resource, "default" if resource.namespaced else "", name, grace_seconds=0)
        await self.settle()

    async def patch(self, name, patch, resource=PODS, **options):
        await self.client.patch(resource, "default" if resource.namespaced else "", name, patch, **options)
        await self.settle()

    async def offer(self, node_name, amounts):
        await self.patch(
            node_name, {"status": {"capacity": amounts, "allocatable": amounts}}, NODES, subresource="status"
        )

    async def pod(self, name):
        return await self.client.find(PODS, "default", name)

    async def placement(self):
        return {name_of(pod): pod["spec"].get("nodeName") for pod in await self.client.list(PODS)}

    async def node_of(self, name):
        return (await self.pod(name))["spec"].get("nodeName")

    async def nomination(self, name):
        return (await self.pod(name))["status"].get("nominatedNodeName")

    async def refusal(self, name):
        return condition_of(await self.pod(name), "PodScheduled")["message"]

    async def events(self, reason):
        return [event for event in await self.client.list(EVENTS) if event["reason"] == reason]

    async def failures(self, name):
        """How many of the pod's attempts have failed."""
        events = await self.events("FailedScheduling")
        return sum(event["count"] for event in events if event["involvedObject"]["name"] == name)

    def calls(self, verb, plural="pods", subresource=""):
        """The scheduler's."""
        wanted = "scheduler", verb, plural, subresource
        return [
            each
            for each in self.plane.requests
            if (each.user_agent, each.verb, each.plural, each.subresource) == wanted
        ]
