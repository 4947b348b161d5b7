import pytest

from kubette.api.objects import annotations_of
from kubette.api.resources import JOBS
from kubette.controllers.workloads.cron_job import SCHEDULED_FOR
from tests.controllers.workloads import manifests as m


async def scheduled_times(stage):
    return [annotations_of(job)[SCHEDULED_FOR] for job in await stage.list(JOBS)]


async def test_a_day_of_hourly_runs_leaves_the_last_three(stage):
    app = await stage.settled(m.cron_job("0 * * * *"))
    for _ in range(24):
        await stage.advance(3600)
        await stage.end(*await stage.pods())
    await stage.settle()
    assert len(stage.writes("create", "jobs")) == 24
    assert await scheduled_times(stage) == ["2026-01-01T22:00:00Z", "2026-01-01T23:00:00Z", "2026-01-02T00:00:00Z"]
    assert await stage.status(app) == dict.fromkeys(("lastScheduleTime", "lastSuccessfulTime"), "2026-01-02T00:00:00Z")


async def test_a_schedule_is_in_its_time_zone(stage):
    await stage.settled(m.cron_job("30 9 * * *", timeZone="Asia/Tokyo"))
    await stage.advance(1800)
    assert await scheduled_times(stage) == ["2026-01-01T09:30:00+09:00"]


@pytest.mark.parametrize(("deadline", "started"), [(None, True), (600, True), (299, False)])
async def test_of_many_missed_times_only_the_last_may_start(stage, deadline, started):
    app = await stage.settled(m.cron_job("@hourly", suspend=True, startingDeadlineSeconds=deadline))
    await stage.advance(10 * 86400 + 300)
    await stage.change(app, {"spec": {"suspend": False}})
    assert await scheduled_times(stage) == ["2026-01-11T00:00:00Z"] * started
    assert ("TooManyMissedTimes" in await stage.reasons()) == (deadline is None)


async def test_a_schedule_that_never_comes_sets_no_timer(stage, plane):
    await stage.settled(m.cron_job("0 0 30 2 *"))
    assert plane.scope.clock.next_due() is None
