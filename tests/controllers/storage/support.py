"""What the tests of the storage controllers share."""

from kubette.api.objects import dig
from kubette.controllers.settings import ProviderError
from tests.controllers.stage import settled

BINDER = "persistentvolume-binder"
BINDING = BINDER, "pv-protection", "pvc-protection"


async def phase(plane, obj):
    return dig(await settled(plane, obj), "status", "phase")


class Disks:
    def __init__(self, scope):
        self.stored, self.mounts, self.calls = set(), set(), []
        self.broken, self.answers = False, scope.signal()
        self.answers.set()

    async def create(self, volume):
        self.stored.add(volume)

    async def delete(self, volume):
        self.stored.discard(volume)

    async def attach(self, volume, node):
        self.calls.append("attach")
        self.mounts.add((volume, node))

    async def detach(self, volume, node):
        self.mounts.discard((volume, node))

    async def attached(self, volumes, node):
        self.calls.append("check")
        if self.broken:
            raise ProviderError("no answer")
        answer = [each for each in volumes if (each, node) in self.mounts]
        await self.answers.wait()
        return answer
