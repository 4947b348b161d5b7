"""What the kubelet does around real containers: restarts of the agent, probes' commands, and limits of the pod."""

import pytest

from kubette.api.pods import is_finished, is_ready
from tests.node.runtimes.container.support import IDLE, box, job, mounts, scratch
from tests.node.support import pod, state, status


async def test_init_containers_run_again_in_order_under_each_new_agent(node, tmp_path):
    """A pod once came back without what its init containers had put in memory, and backed off from the second time."""
    at = {"volumeMounts": mounts(v="/v")}
    started = {"exec": {"command": ["grep", "sidecar", "/v/order"]}}
    sidecar = box(f"echo sidecar >> /v/order; {IDLE}", "sidecar", restartPolicy="Always", startupProbe=started, **at)
    first, last = (box(f"echo {name} >> /v/order", name, **at) for name in ("first", "last"))
    spec = {"initContainers": [first, sidecar, last], "volumes": [scratch("v", medium="Memory")]}
    server = pod("p", box(f"cat /v/order; {IDLE}", **at), **spec)
    for restarts in range(3):
        await node.start(state_dir=tmp_path)
        if not restarts:
            await node.run(server)
        again = await node.until(server, lambda p, count=restarts: status(p)["restartCount"] == count and is_ready(p))
        assert (await node.printed(again, "up")).split() == ["first", "sidecar", "last", "up"]
        assert status(again, "first")["restartCount"] == restarts


async def test_a_probes_command_is_expanded_with_the_values_in_the_spec(node):
    env = [{"name": "OWN", "value": "x"}, {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]
    probe = {"exec": {"command": ["test", "$(OWN)-$(POD)", "=", "x-"]}, "timeoutSeconds": 10}
    assert await node.until(await node.run(job(box(IDLE, env=env, readinessProbe=probe))), is_ready)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("/small/f", 'Usage of EmptyDir volume "small" exceeds the limit "100Ki". '),
        ("/large/f", "Pod ephemeral local storage usage exceeds the total limit of containers 500Ki. "),
        ("/tmp/f", 'Container main exceeded its local ephemeral storage limit "200Ki". '),
    ],
)
async def test_a_pod_that_writes_past_its_storage_limits_is_evicted(node, path, message):
    def limited(size):
        return {"resources": {"limits": {"ephemeral-storage": size}}}

    main = box(IDLE, volumeMounts=mounts(small="/small", large="/large"), **limited("200Ki"))
    volumes = [scratch("small", sizeLimit="100Ki"), scratch("large")]
    server = await node.serving(main, box(IDLE, "other", **limited("300Ki")), volumes=volumes)
    look = node.agent._containers.real.enforce_storage_limits
    await look()
    await node.settle()
    await node.sh(server, f"head -c {600_000 if 'large' in path else 300_000} /dev/urandom > {path}")
    await look()
    await node.advance(2)
    ended = (await node.until(server, is_finished))["status"]
    assert (ended["phase"], ended["reason"], ended["message"]) == ("Failed", "Evicted", message)


async def test_a_pods_memory_limit_holds_for_its_containers_and_its_volumes(node):
    main = box(
        "df -k /v | awk 'END { print $2 }'; dd if=/dev/zero bs=64M count=1 | sleep 600", volumeMounts=mounts(v="/v")
    )
    ended = await node.finish(
        job(main, volumes=[scratch("v", medium="Memory")], resources={"limits": {"memory": "16Mi"}})
    )
    assert (state(ended), await node.logs(ended)) == ("OOMKilled", "16384\n")
