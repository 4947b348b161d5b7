"""Short ways to run pods of real images. None is ever pulled, and none can reach anything outside its cluster."""

from tests.node.support import Rig, container, output_of, pod, state
from tests.support.containers import BUSYBOX

IDLE = "trap exit TERM; echo up; sleep 600 & wait"


def box(script=None, name="main", image=BUSYBOX, **fields):
    command = {"command": ["sh", "-ec", script.replace("$", "$$")]} if script else {}
    return container(name, image=image, imagePullPolicy="Never", **command, **fields)


def job(*containers, name="p", **spec):
    return pod(name, *containers, restartPolicy="Never", **spec)


def mounts(**paths):
    return [{"name": name, "mountPath": path} for name, path in paths.items()]


def scratch(name, **fields):
    return {"name": name, "emptyDir": fields}


def status_field(key):
    return f"awk '/^{key}:/ {{ print $2 }}' /proc/self/status"


class ContainerRig(Rig):
    async def start(self, **settings):
        return await super().start(runtime="container", no_egress=True, **settings)

    async def lines(self, *containers, **spec):
        """What the container "main" prints, in a pod that must succeed. The pod is `last` afterwards."""
        self.last = await self.finish(job(*containers, **spec))
        logs = await self.logs(self.last)
        assert self.last["status"]["phase"] == "Succeeded", (logs, self.last["status"])
        return logs.splitlines()

    async def serving(self, *containers, **spec):
        """A pod whose container "main" has printed "up"."""
        started = await self.until(await self.run(job(*containers, **spec)), lambda p: state(p) == "running")
        await self.printed(started, "up")
        return started

    async def sh(self, obj, script):
        output, errors, code = await output_of(await self.exec(obj, "sh", "-ec", script))
        assert code == 0, errors
        return output.splitlines()
