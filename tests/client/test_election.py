import asyncio

import pytest

from kubette.api import errors
from kubette.api.errors import InputError
from kubette.api.requests import ADMIN
from kubette.api.resources import LEASES
from kubette.client.election import LeadershipLost, LeaseOptions, run_as_leader


class Candidate:
    def __init__(self, plane, name):
        self.plane, self.working, self.failure = plane, False, None
        self.may_finish = plane.scope.signal()
        self.may_finish.set()
        self.task = plane.scope.spawn(self._run(name), name)

    async def _run(self, name):
        client, lease = self.plane.registry.client(ADMIN, name), LeaseOptions("job", identity=name)
        try:
            await run_as_leader(client, self.plane.scope, lease, self.work)
        except Exception as error:
            self.failure = error

    async def work(self, scope):
        scope.spawn(self._worker(scope), "worker")

    async def _worker(self, scope):
        self.working = True
        try:
            await scope.signal().wait()
        finally:
            await self.may_finish.wait()
            self.working = False

    async def stop(self):
        self.task.cancel()
        await asyncio.wait([self.task])
        await self.plane.settle()


async def record(plane):
    spec = (await plane.client.get(LEASES, "kube-system", "job"))["spec"]
    return spec["holderIdentity"], spec["leaseDurationSeconds"], spec["leaseTransitions"]


@pytest.fixture
async def pair(plane):
    leader = Candidate(plane, "a")
    await plane.settle()
    standby = Candidate(plane, "b")
    await plane.advance(60)
    assert (leader.working, standby.working, await record(plane)) == (True, False, ("a", 15, 0))
    return leader, standby


async def test_a_leader_that_stops_hands_over_at_once(plane, pair):
    """A leader releases its Lease, so the standby need not wait for it to expire (kubernetes/kubernetes#71490)."""
    await pair[0].stop()
    assert (pair[1].working, await record(plane)) == (True, ("b", 15, 1))


async def test_a_standby_that_misses_the_release_finds_it_within_one_retry(plane, pair):
    """The hand-over does not depend on the standby's watch (kubernetes/kubernetes#71490)."""
    plane.pause_watches("leases")
    await pair[0].stop()
    assert await record(plane) == ("", 1, 0)
    await plane.advance(4.4)
    assert (pair[1].working, await record(plane)) == (True, ("b", 15, 1))


async def test_a_leader_that_is_cut_off_stops_before_the_standby_starts(plane, pair):
    """With no release, the standby waits for the whole lease (kubernetes/kubernetes#71490)."""
    leader, standby = pair
    plane.fail(errors.unavailable("cut off"), times=-1, user_agent="a")
    await plane.advance(10)
    await asyncio.wait([leader.task])
    assert not leader.working and isinstance(leader.failure, LeadershipLost)
    await plane.advance(4.9)
    assert not standby.working
    await plane.advance(2 * 4.4 + 0.1)
    assert standby.working


async def test_the_lease_is_kept_until_the_last_worker_has_ended(plane, pair):
    """A release before the work has ended would let two leaders act (kubernetes/kubernetes#71490)."""
    leader, standby = pair
    leader.may_finish.clear()
    leader.task.cancel()
    await plane.advance(60)
    assert (leader.working, standby.working, await record(plane)) == (True, False, ("a", 15, 0))
    leader.may_finish.set()
    await asyncio.wait([leader.task])
    await plane.settle()
    assert await record(plane) == ("b", 15, 1)


async def test_a_paused_leader_leaves_its_successors_lease_alone(plane, pair):
    """A former leader must not release a Lease that another holds (kubernetes/kubernetes#71490)."""
    paused = plane.hold(times=-1, user_agent="a")
    await plane.advance(30)
    paused.release()
    await asyncio.wait([pair[0].task])
    assert (pair[1].working, await record(plane)) == (True, ("b", 15, 1))


async def test_a_release_that_meets_a_late_renewal_tries_again(plane, pair):
    """A conflict with the leader's own renewal must not leave the Lease held (kubernetes/kubernetes#71490)."""
    plane.pause_watches("leases")
    release = plane.hold(verb="update", user_agent="a")
    pair[0].task.cancel()
    while not release.caught:
        await plane.settle()
    await plane.client.patch(LEASES, "kube-system", "job", {"spec": {"renewTime": "2026-01-01T00:01:01.000000Z"}})
    release.release()
    await asyncio.wait([pair[0].task])
    assert await record(plane) == ("", 1, 0)


async def test_a_standby_that_stops_writes_nothing(plane, pair):
    plane.requests.clear()
    await pair[1].stop()
    assert not plane.requests


async def test_work_that_fails_gives_up_the_lease(plane):
    class Broken(Candidate):
        async def work(self, scope):
            raise InputError("bad configuration")

    broken = Broken(plane, "a")
    await asyncio.wait([broken.task])
    assert (str(broken.failure), await record(plane)) == ("bad configuration", ("", 1, 0))


def test_times_that_could_give_two_leaders_are_refused():
    with pytest.raises(InputError, match="longer than its renew deadline"):
        LeaseOptions("job", lease_seconds=10, renew_deadline=10)
