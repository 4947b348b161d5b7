"""A data directory that is damaged, in use, or on a disk that fails."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from random import Random

import pytest

from kubette.api.errors import ApiError, InputError
from kubette.cluster.wiring.storage import back_up, restore
from kubette.store import database
from kubette.store.database import Database
from tests.support.stores import contents, store_at, thing
from tools.faults.disks import DAMAGE, DATABASE, LOG


async def stored(folder, file):
    """A directory as a crash leaves it if `file` is the log, and otherwise as a clean stop does."""
    async with store_at(folder / "stopped") as store:
        for number in range(20):
            await store.put("pods", thing(f"p{number}", token=f"kubette.dev/{number}"), 0)
        crashed = shutil.copytree(folder / "stopped", folder / "crashed")
    return crashed if file == LOG else folder / "stopped"


async def count_in(folder):
    async with store_at(folder) as store:
        return len(contents(store))


@pytest.mark.parametrize("kind", DAMAGE)
async def test_damage_is_refused_and_left_untouched(tmp_path, kind):
    file, damage = DAMAGE[kind]
    folder = await stored(tmp_path, file)
    (folder / file).write_bytes(damage((folder / file).read_bytes(), Random(1)))
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(InputError, match="is damaged and was left untouched"):
        await count_in(folder)
    assert {path: path.read_bytes() for path in before} == before


async def test_deleting_the_lock_file_accepts_a_shortened_log(tmp_path):
    folder = await stored(tmp_path, LOG)
    (folder / LOG).write_bytes((folder / LOG).read_bytes()[:-100])
    with pytest.raises(InputError, match=r"delete .*lock to go on without those writes"):
        await count_in(folder)
    (folder / "lock").unlink()
    assert await count_in(folder) == 19


async def test_a_log_without_its_database_is_not_taken_for_a_new_cluster(tmp_path):
    folder = await stored(tmp_path, LOG)
    (folder / DATABASE).unlink()
    with pytest.raises(InputError, match="is missing"):
        await count_in(folder)


async def test_a_lost_database_is_not_taken_for_a_new_cluster_but_can_be_restored(tmp_path):
    folder = await stored(tmp_path, DATABASE)
    await back_up(folder, tmp_path / "backup")
    (folder / DATABASE).unlink()
    with pytest.raises(InputError, match="is missing, but revision 21 was committed"):
        await count_in(folder)
    assert await restore(tmp_path / "backup", folder) == await count_in(folder) == 20


def run_until_signal(number, function, *arguments):
    """Runs a command that sends itself a signal when it first calls the function."""
    script = f"""
import os, kubette.cli, kubette.store.backup, kubette.store.database
{function} = lambda *_: os.kill(os.getpid(), {number:d})
kubette.cli.main()
"""
    return subprocess.run([sys.executable, "-c", script, *map(str, arguments)], check=False).returncode


async def test_no_server_starts_after_a_killed_restore_until_it_is_run_again(tmp_path):
    await back_up(await stored(tmp_path, DATABASE), backup := tmp_path / "backup")
    target, write = tmp_path / "target", "kubette.store.database.Database.write"
    assert run_until_signal(signal.SIGKILL, write, "restore", backup, "--data-dir", target) == -signal.SIGKILL
    with pytest.raises(InputError, match="has not finished: run it again"):
        await count_in(target)
    assert await restore(backup, target) == await count_in(target) == 20


async def test_a_terminated_backup_leaves_no_file(tmp_path):
    folder = await stored(tmp_path, DATABASE)
    (out := tmp_path / "out").mkdir()
    assert run_until_signal(signal.SIGTERM, "os.fsync", "backup", out / "backup", "--data-dir", folder) == 143
    assert os.listdir(out) == []


@pytest.mark.parametrize("removed", ["", DATABASE, LOG])
async def test_no_write_is_acknowledged_once_the_files_are_removed(tmp_path, removed):
    async with store_at(folder := tmp_path / "data") as store:
        await store.put("pods", thing("a"), 0)
        if removed:
            (folder / removed).unlink()
        else:
            shutil.rmtree(folder)
        with pytest.raises(ApiError, match="writes have stopped"):
            await store.put("pods", thing("b"), 0)
        assert "No such file" in store.health()


async def test_every_new_folder_is_synced_into_its_parent(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "flush", (flushed := []).append)
    await count_in(tmp_path / "a" / "b")
    assert {tmp_path, tmp_path / "a", tmp_path / "a" / "b"} <= set(flushed)


async def test_a_batch_is_written_whatever_the_limit_on_variables(tmp_path, monkeypatch):
    def limited(*arguments, connect=sqlite3.connect, **options):
        connection = connect(*arguments, **options)
        connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
        return connection

    monkeypatch.setattr(sqlite3, "connect", limited)
    async with store_at(tmp_path) as store:
        await store.load({"pods": [thing(f"p{number}") for number in range(200)]})
    assert await count_in(tmp_path) == 200


async def test_one_process_at_a_time_uses_a_directory(tmp_path):
    async with store_at(tmp_path):
        with pytest.raises(InputError, match="another kubette is using it"):
            await count_in(tmp_path)
    assert await count_in(tmp_path) == 0


async def test_one_failed_commit_stops_all_writes_and_is_never_seen(tmp_path, monkeypatch):
    def fail(self, rows):
        raise sqlite3.OperationalError("disk I/O error")

    async with store_at(tmp_path) as store:
        await store.put("pods", thing("a"), 0)
        monkeypatch.setattr(Database, "write", fail)
        for name in "bc":
            with pytest.raises(ApiError, match="writes have stopped"):
                await store.put("pods", thing(name), 0)
            monkeypatch.undo()
        assert "disk I/O error" in store.health()
        assert list(contents(store)) == [("pods", "default", "a")]
