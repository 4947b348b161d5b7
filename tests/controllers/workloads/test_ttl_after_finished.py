from kubette.api.objects import is_terminating
from tests.controllers.workloads import manifests as m


async def test_a_ttl_that_was_extended_behind_a_stale_cache_holds(stage, plane):
    app = await stage.settled(m.job(ttlSecondsAfterFinished=60))
    await stage.end(*await stage.pods())
    await stage.settle()
    plane.pause_watches("jobs")
    await stage.patch(app, {"spec": {"ttlSecondsAfterFinished": 600}})
    await stage.advance(100)
    plane.resume_watches("jobs")
    await stage.advance(499)
    assert not is_terminating(await stage.current(app))
    await stage.advance(1)
    assert is_terminating(await stage.current(app))
