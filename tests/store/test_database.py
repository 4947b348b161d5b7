"""A data directory that is damaged, in use, or on a disk that fails."""

import shutil
import sqlite3
from random import Random

import pytest

from kubette.api.errors import ApiError, InputError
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
