"""Runs that would never end fail instead."""

import asyncio
import threading
import time

import pytest

import kubette
from kubette.testing import simulate
from tests.support.objects import config_map
from tests.support.races import failure_of


def test_a_cluster_that_never_rests_is_named():
    async def never_settles(client):
        for count in range(10**9):
            await client.apply(config_map(count=str(count)))

    async def story(sim):
        sim.spawn(never_settles, sim.client(user="me"))

    assert "never comes to rest: me: patch configmaps (501 times)" in str(failure_of(story, faults=[]))


def test_a_test_that_waits_for_nothing_fails_at_once():
    async def story(sim):
        await asyncio.Event().wait()

    assert "never happens" in str(failure_of(story, faults=[]))


def test_a_deadlock_fails_at_once():
    with pytest.raises(kubette.NotSettled, match="never happens"):
        simulate(lambda sim: threading.Event().wait())()


def test_polling_for_what_never_comes_fails():
    @simulate
    def story(sim):
        while True:
            time.sleep(600)

    with pytest.raises(kubette.NotSettled, match="never happens"):
        story()
