"""Whatever is lost, late or restarted on the way, every pod ends where it should, and the agent lets go of it."""

import contextlib
from random import Random

import pytest

from kubette.api.errors import ApiError, ReplyLost, unavailable
from kubette.api.objects import is_terminating, name_of
from kubette.api.pods import is_ready
from kubette.api.resources import PODS
from tests.node.support import container, pod, status


@pytest.mark.parametrize("seed", range(25))
async def test_pods_converge(rig, plane, seed):
    rng = Random(seed)
    script = {"kubette.dev/script": "start_delay: 2, stop_delay: 3, ready_delay: 1"}
    traps = []

    async def create(name):
        slow = {"annotations": script, "initContainers": [container("setup")]} if rng.random() < 0.5 else {}
        await plane.create(pod(name, restartPolicy="Never" if name < "c" else "Always", **slow))

    def trap(method, *error):
        match = rng.choice([{"verb": "update"}, {"verb": "delete"}])
        traps.append(method(*error, after=rng.random() < 0.5, user_agent="kubelet", plural="pods", **match))

    actions = [
        create,
        create,
        lambda name: plane.delete(pod(name), grace_seconds=rng.choice([None, 0, 1])),
        lambda name: plane.patch(pod(name), {"metadata": {"labels": {"a": str(rng.random())}}}),
        lambda name: rig.advance(rng.choice([0, 1, 3])),
        lambda name: rig.fail("n", rng.choice(["true", None, None])),
        lambda name: rig.start(),
        lambda name: rng.choice([plane.pause_watches, plane.resume_watches])(rng.choice(["pods", "nodes"])),
        lambda name: trap(plane.fail, rng.choice([ReplyLost(), unavailable("busy")])),
        lambda name: trap(plane.hold),
        lambda name: traps and traps.pop(0).release(),
    ]
    for _ in range(60):
        with contextlib.suppress(ApiError):
            if pending := rng.choice(actions)(rng.choice("abcde")):
                await pending

    for plural in ("pods", "nodes"):
        plane.resume_watches(plural)
    for each in traps:
        each.release()
    await rig.fail("n", None)
    await rig.advance(120)
    pods = await plane.client.list(PODS)
    for each in pods:
        assert not is_terminating(each)
        assert each["status"]["phase"] == "Succeeded" if name_of(each) < "c" else is_ready(each)
        assert status(each)["restartCount"] == 0
    addresses = [each["status"]["podIP"] for each in pods if is_ready(each)]
    assert len(set(addresses)) == len(addresses)
    assert not rig.agent._pods._workers
    assert rig.agent._pods._allocations["n"]._used.get("pods", 0) == len(addresses)
