"""What fails a run whatever its test asserts."""

from kubette.scheduler.state.cache import Cache
from tests.support.objects import pod
from tests.support.races import failure_of


def test_a_volume_that_is_bound_twice_breaks_an_invariant():
    async def story(sim):
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}, "volumeName": "disk"}
        for name in "ab":
            await sim.apply(
                {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}
            )
            await sim.patch("pvc", name, {"status": {"phase": "Bound"}}, subresource="status")

    assert "disk is bound twice" in str(failure_of(story, faults=[], disable="controllers"))


def test_a_scheduler_that_forgets_its_own_choices_breaks_an_invariant(monkeypatch):
    async def story(sim):
        await sim.apply([pod(name, cpu="20") for name in "ab"])

    place = Cache.place
    monkeypatch.setattr(Cache, "place", lambda *given, assumed=False: assumed or place(*given))
    assert "the scheduler over-committed node-1 with" in str(failure_of(story, faults=[], nodes=1))
