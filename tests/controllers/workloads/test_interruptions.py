"""Each story is told once for every write in it, with that write interrupted, and must end as it does untroubled."""

import itertools

import pytest

from kubette.api.errors import ReplyLost
from kubette.api.objects import annotations_of, finalizers_of, has_condition, name_of
from kubette.api.resources import CONTROLLER_REVISIONS, JOBS, PERSISTENT_VOLUME_CLAIMS, PODS, REPLICA_SETS
from kubette.controllers.workloads.job_rules import INDEX
from tests.controllers.differential import is_controller_write
from tests.controllers.workloads import manifests as m
from tests.controllers.workloads.stage import LocalStage
from tests.support.plane import running_plane

WATCHED = "pods", "replicasets", "deployments", "jobs", "cronjobs", "statefulsets", "daemonsets", "controllerrevisions"


class Troubled(LocalStage):
    """After the controllers' nth write has landed, they crash, or its reply is lost, or just their caches stall."""

    def __init__(self, plane, trouble, nth):
        super().__init__(plane)
        self.settle = self._settle
        self._trouble, self._left = trouble, nth
        self.interrupted = self._recovering = False
        self.pods_made = 0
        plane.registry.interceptors.append(self._intercept)

    async def _intercept(self, request, proceed):
        if not is_controller_write(request):
            return await proceed(request)
        if self._recovering and self._trouble == "crash":
            await self.scope.signal().wait()
        reply = await proceed(request)
        self.pods_made += (request.verb, request.plural) == ("create", "pods")
        self._left -= 1
        if self._left == -1:
            self.interrupted = self._recovering = True
            if self._trouble == "crash":
                await self.scope.signal().wait()
            # One stale cache among fresh ones is the harder case.
            self.plane.pause_watches(request.plural)
            if self._trouble == "lost reply":
                raise ReplyLost()
        return reply

    async def _settle(self):
        await self.plane.settle()
        if self._recovering:
            if self._trouble == "crash":
                await self.controllers.stop()
                self.start()
            self._recovering = False
            for plural in (*WATCHED, "persistentvolumeclaims"):
                self.plane.resume_watches(plural)
            await self.plane.settle()

    async def wait(self, seconds):
        await self.settle()
        await self.advance(seconds)
        await self.settle()


async def deployment_rolls(stage):
    app = await stage.settled(m.deployment(1))
    await stage.converge()
    await stage.change(app, m.with_image("two"))
    await stage.converge()
    assert (await stage.status(app))["conditions"][-1]["reason"] == "NewReplicaSetAvailable"
    assert sorted(each["spec"]["replicas"] for each in await stage.list(REPLICA_SETS)) == [0, 1]
    assert annotations_of(await stage.current(app)) == {"deployment.kubernetes.io/revision": "2"}
    assert stage.pods_made == 2


async def job_counts_each_pod_once(stage):
    app = await stage.settled(m.job(completions=2, parallelism=2))
    first, second = await stage.pods()
    await stage.end(first)
    await stage.wait(1)
    await stage.end(second, code=1)
    await stage.wait(10)
    await stage.end(*await stage.pods())
    await stage.settle()
    status = await stage.status(app)
    assert (status["succeeded"], status["failed"], stage.pods_made) == (2, 1, 3)
    assert has_condition({"status": status}, "Complete")
    assert not any(map(finalizers_of, await stage.list(PODS)))


async def job_counts_a_deleted_pod_once(stage):
    app = await stage.settled(m.job(completions=1))
    await stage.delete(*await stage.pods())
    await stage.wait(10)
    await stage.end(*await stage.pods())
    await stage.settle()
    status = await stage.status(app)
    assert (status["succeeded"], status["failed"], stage.pods_made) == (1, 1, 2)


async def job_keeps_its_success_while_pods_are_cut_short(stage):
    policy = {"rules": [{"succeededIndexes": "0"}]}
    app = await stage.settled(
        m.job(completions=3, parallelism=3, completionMode="Indexed", successPolicy=policy, backoffLimit=0)
    )
    await stage.run_pending()
    await stage.end(*await stage.pods(f"{INDEX}=0"))
    await stage.settle()
    await stage.converge()
    assert has_condition(await stage.current(app), "Complete")
    assert "failed" not in await stage.status(app)
    assert stage.pods_made == 3


async def cron_job_runs_each_time_once(stage):
    app = await stage.settled(m.cron_job("@hourly", concurrencyPolicy="Forbid", successfulJobsHistoryLimit=0))
    await stage.wait(3600)
    await stage.wait(3600)
    assert len(await stage.list(JOBS)) == 1
    for _ in range(2):
        await stage.end(*await stage.pods())
        await stage.settle()
    assert (await stage.list(JOBS), stage.pods_made) == ([], 2)
    assert (await stage.status(app))["lastScheduleTime"] == "2026-01-01T02:00:00Z"


async def stateful_set_rolls_and_shrinks(stage):
    policy = {"whenScaled": "Delete"}
    app = await stage.settled(
        m.stateful_set(2, volumeClaimTemplates=m.CLAIMS, persistentVolumeClaimRetentionPolicy=policy)
    )
    await stage.converge()
    await stage.change(app, {"spec": {"replicas": 1, "template": m.template("two")}})
    await stage.converge()
    owners = {
        name_of(claim): claim["metadata"].get("ownerReferences", [])
        for claim in await stage.list(PERSISTENT_VOLUME_CLAIMS)
    }
    assert {claim: [owner["name"] for owner in each] for claim, each in owners.items()} == {
        "data-app-0": [],
        "data-app-1": ["app-1"],
    }
    status = await stage.status(app)
    assert (status["currentRevision"], status["collisionCount"], stage.pods_made) == (status["updateRevision"], 0, 3)


async def daemon_set_rolls(stage):
    for name in "ab":
        await m.add_node(stage, name)
    app = await stage.settled(m.daemon_set())
    await stage.converge()
    await stage.change(app, m.with_image("two"))
    await stage.converge()
    assert sorted(each["revision"] for each in await stage.list(CONTROLLER_REVISIONS)) == [1, 2]
    assert ((await stage.status(app))["updatedNumberScheduled"], stage.pods_made) == (2, 4)


@pytest.mark.parametrize("trouble", ["crash", "lost reply", "stale cache"])
@pytest.mark.parametrize(
    "story",
    [
        deployment_rolls,
        job_counts_each_pod_once,
        job_counts_a_deleted_pod_once,
        job_keeps_its_success_while_pods_are_cut_short,
        cron_job_runs_each_time_once,
        stateful_set_rolls_and_shrinks,
        daemon_set_rolls,
    ],
)
async def test_any_write_may_be_interrupted(story, trouble):
    for nth in itertools.count():
        async with running_plane() as plane:
            stage = Troubled(plane, trouble, nth)
            try:
                await story(stage)
            except (AssertionError, ValueError, KeyError) as error:
                error.add_note(f"after write {nth}")
                raise
        if not stage.interrupted:
            break
    assert nth > 5
