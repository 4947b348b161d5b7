"""The workload controllers on a `Plane`, with the test as scheduler and kubelet."""

from kubette.api.resources import EVENTS
from kubette.controllers.manager import start_controllers
from kubette.controllers.names import WORKLOAD_CONTROLLERS
from kubette.controllers.settings import Settings
from tests.controllers.differential import Stage, is_controller_write


class LocalStage(Stage):
    def __init__(self, plane):
        super().__init__(plane.client, plane.scope, "default")
        self.plane, self.settle, self.advance = plane, plane.settle, plane.advance
        self.start()

    def start(self):
        self.controllers = self.scope.child("controllers")
        start_controllers(self.client, self.controllers, WORKLOAD_CONTROLLERS, Settings())

    async def restart(self):
        await self.controllers.stop()
        self.start()
        await self.settle()

    async def settled(self, obj):
        """Create it, and let the controllers act."""
        created = await self.create(obj)
        await self.settle()
        return created

    async def change(self, obj, patch):
        await self.patch(obj, patch)
        await self.settle()

    async def converge(self):
        """Run and remove pods until the controllers ask for no more."""
        before = None
        while before != len(self.writes()):
            before = len(self.writes())
            await self.settle()
            await self.reap()
            await self.run_pending()
            await self.settle()

    async def status(self, obj):
        return (await self.current(obj))["status"]

    async def reasons(self):
        return {event["reason"] for event in await self.list(EVENTS)}

    def writes(self, verb=None, plural=None):
        """The controllers' own, without events."""
        return [
            request
            for request in self.plane.requests
            if is_controller_write(request) and verb in (None, request.verb) and plural in (None, request.plural)
        ]
