"""Counts that are kept from sync to sync must cost little, and must equal those of a controller that starts afresh."""

from random import Random

import pytest

from kubette.api.resources import PODS, REPLICA_SETS
from kubette.controllers.workloads.owned_pods import CountedPods
from tests.controllers.workloads import manifests as m

SURGE = {"maxSurge": 1, "maxUnavailable": 0}
WORKLOADS = {
    "deployment": lambda size, **spec: m.deployment(size, strategy=m.rolling(**SURGE), **spec),
    "ordered": m.stateful_set,
    "parallel": lambda size, **spec: m.stateful_set(size, podManagementPolicy="Parallel", **spec),
    "daemons": lambda size, **spec: m.daemon_set(**spec),
    "surging daemons": lambda size, **spec: m.daemon_set(updateStrategy=m.rolling(**SURGE), **spec),
}


async def started(stage, kind, size, **spec):
    for number in range(size):
        await m.add_node(stage, f"n{number}")
    app = await stage.settled(WORKLOADS[kind](size, **spec))
    await stage.converge()
    return app


@pytest.mark.parametrize("kind", WORKLOADS)
async def test_a_rollout_looks_at_each_pod_only_a_few_times(stage, monkeypatch, kind):
    app, looked_at, claim = await started(stage, kind, 30), [], CountedPods.claim

    async def counting(self, owner, **options):
        looked_at.extend(options["among"])
        return await claim(self, owner, **options)

    monkeypatch.setattr(CountedPods, "claim", counting)
    await stage.change(app, m.with_image("two"))
    await stage.converge()
    assert {pod["spec"]["containers"][0]["image"] for pod in await stage.pods()} == {"two"}
    assert len(looked_at) < 30 * 8


@pytest.mark.parametrize("kind", WORKLOADS)
async def test_a_restarted_controller_finds_nothing_to_correct(stage, kind):
    app, random = await started(stage, kind, 5, minReadySeconds=10), Random(kind)
    for step in range(60):
        pod = random.choice(await stage.pods() or [None])
        match random.choice("uduuraarrtlxi") if pod else "t":
            case "u":
                await stage.run_pending()
            case "d":
                await stage.patch(
                    pod, {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}, subresource="status"
                )
            case "r":
                await stage.reap()
            case "a" | "t":
                await stage.advance(6)
            case "l":
                await stage.patch(pod, {"metadata": {"labels": {"app": random.choice(["app", "other"])}}})
            case "x":
                await stage.delete(pod)
            case "i":
                await stage.patch(app, m.with_image(f"v{step}"))
        await stage.settle()
        if step % 6 == 5:
            before = await stage.current(app), await stage.list(REPLICA_SETS), await stage.list(PODS)
            await stage.restart()
            assert (await stage.current(app), await stage.list(REPLICA_SETS), await stage.list(PODS)) == before
