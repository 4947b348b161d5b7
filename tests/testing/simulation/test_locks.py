"""Locks and queues wait in the cluster's time."""

import queue
import threading
import time

import pytest

from kubette.testing import simulate


@pytest.mark.parametrize("lock", [threading.Lock(), threading.RLock(), threading.Semaphore(), threading.Condition()])
@simulate
def test_a_lock_from_before_the_run_may_be_held_across_a_sleep(sim, lock):
    began, ended = sim.now, []

    def work():
        with lock:
            time.sleep(60)
            ended.append(sim.now - began)

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert ended == [60, 120, 180]


@pytest.mark.parametrize("kind", [queue.Queue, queue.SimpleQueue])
@simulate
def test_a_queue_waits_in_the_clusters_time(sim, kind):
    began, items = sim.now, kind()
    threading.Timer(90, items.put, ["late"]).start()
    with pytest.raises(queue.Empty):
        items.get(timeout=60)
    assert (items.get(), sim.now - began) == ("late", 90)
