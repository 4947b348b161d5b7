import time

import pytest

from kubette.tasks import Clock


@pytest.fixture
def step_wall_clock(monkeypatch):
    return lambda seconds: monkeypatch.setattr(time, "time", lambda before=time.time: before() + seconds)


async def test_after_a_suspend_the_clock_is_right_and_the_timers_that_were_passed_fire(step_wall_clock):
    clock, fired = Clock(), []
    clock.jump_to(clock.now() + 100)
    steady = clock.steady()
    for seconds in (600, 7200):
        clock.call_at(clock.now() + seconds, lambda seconds=seconds: fired.append(seconds), "deadline")
    step_wall_clock(3600)
    assert clock.now() == pytest.approx(time.time() + 100, abs=1)
    assert clock.steady() == pytest.approx(steady, abs=60)
    clock.jump_to(clock.now())
    assert fired == [600]
    clock.stop()


async def test_when_the_wall_clock_is_set_back_a_timer_keeps_the_time_that_it_had_left(step_wall_clock):
    clock, fired = Clock(), []
    clock.call_at(clock.now() + 600, lambda: fired.append("before"), "deadline")
    step_wall_clock(-3600)
    assert clock.now() == pytest.approx(time.time(), abs=1)
    clock.call_at(clock.now() + 1200, lambda: fired.append("after"), "deadline")
    clock.jump_to(clock.now() + 700)
    assert fired == ["before"]
    clock.jump_to(clock.now() + 700)
    assert fired == ["before", "after"]
    clock.stop()
