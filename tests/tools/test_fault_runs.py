"""The fault runs of `python -m tools.faults`, kept short. Each raises if its clients saw anything wrong."""

from random import Random

from tools.faults import crashes, disks, pressure


async def test_kill_9_in_mid_write_loses_nothing(tmp_path):
    report = await crashes.kill_in_mid_write(tmp_path, Random(1), kills=2)
    assert report["unknown writes"] >= 2
    assert report["pods bound"] and report["watch events"]


async def test_a_server_and_the_leader_of_etcd_die_under_load(tmp_path):
    report = await crashes.lose_one_of_three(tmp_path, Random(1), rounds=1, writes=60)
    assert report["acknowledged writes"] >= 180
    assert report["pods bound"] and report["watch events"]


async def test_leaders_hand_over_on_sigterm_without_waiting_out_their_leases(tmp_path):
    report = await crashes.hand_over(tmp_path, Random(1), graceful=1, crashes=1)
    assert report["seconds after SIGTERM"][0] < report["seconds after SIGKILL"][0] / 2


async def test_a_full_disk_stops_writes_and_loses_nothing(tmp_path):
    report = await disks.fill_the_disk(tmp_path, Random(1), tmpfs=False)
    assert report["acknowledged writes"] > 20


async def test_a_damaged_database_is_refused_and_left_alone(tmp_path):
    assert await disks.damage_the_database(tmp_path, Random(1), trials=1) == {"refused and untouched": 1}


async def test_overload_is_answered_with_429(tmp_path):
    report = await pressure.overload(tmp_path, Random(1), requests=50, body_bytes=3 << 20)
    assert report["served"] >= 42 and report["refused with 429"]


async def test_memory_and_the_database_stay_level_under_churn(tmp_path):
    report = await pressure.churn_on_sqlite(tmp_path, Random(1), rounds=136, step=pressure.a_large_object)
    assert report["writes"] > 2 * 136
