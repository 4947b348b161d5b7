"""What an earlier release stored must open for good, so the files in `formats` are never made again.

Each store there holds `objects.json`. The keys in `identity-1.json` were made for this test and guard nothing.
"""

import gzip
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from aetcd import rpc

from kubette.api.errors import InputError
from kubette.api.objects import key_of, revision_of
from kubette.api.requests import MASTERS
from kubette.cluster.wiring import identity
from kubette.cluster.wiring.identity import Identity
from kubette.cluster.wiring.storage import back_up, restore
from kubette.server.auth.credentials import issue
from kubette.store import Store
from kubette.store.etcd.settings import EtcdSettings
from kubette.store.sqlite import SqliteStore
from tests.support.plane import running_plane
from tests.support.refusals import causes, manifest
from tests.support.stores import EVERYTHING, contents, keys_of, store_at, thing

FORMATS = Path(__file__).with_name("formats")
BACKUP = FORMATS / "backup-1.gz"
LAST_REVISION = 8  # that of a deletion, so no object has it


def fixture(name):
    return json.loads((FORMATS / name).read_bytes())


OBJECTS = {(collection, *key_of(obj)): obj for collection, (obj,) in fixture("objects.json").items()}


@pytest.fixture
def data_dir(tmp_path):
    shutil.copyfile(FORMATS / "sqlite-1.db", tmp_path / "kubette.db")
    return tmp_path


@pytest.fixture
def filled_etcd(etcd_url):
    with keys_of(etcd_url) as kv:
        for key, value in fixture("etcd-1.json").items():
            kv.Put(rpc.PutRequest(key=key.encode(), value=value.encode()))
    return etcd_url


def keys_in(url):
    with keys_of(url) as kv:
        return {pair.key.decode(): pair.value for pair in kv.Range(rpc.RangeRequest(**EVERYTHING)).kvs}


async def refusal_to_open(place):
    with pytest.raises(InputError) as refusal:
        async with store_at(place):
            pass
    return str(refusal.value)


async def test_sqlite_format_1_opens_and_goes_on_from_its_last_revision(data_dir):
    async with store_at(data_dir) as store:
        assert contents(store) == OBJECTS
        assert revision_of(await store.put("pods", thing("a"), 0)) == LAST_REVISION + 1


async def test_the_port_of_a_stored_service_is_still_taken(data_dir):
    async with running_plane(make_store=lambda scope: SqliteStore(data_dir, scope)) as plane:
        rival = manifest("Service", "b", spec={"type": "NodePort", "ports": [{"port": 80, "nodePort": 30080}]})
        assert await causes(plane.create(rival)) == {"Invalid spec.ports[0].nodePort"}


async def test_a_newer_sqlite_format_is_refused_untouched(data_dir):
    with closing(sqlite3.connect(path := data_dir / "kubette.db")) as database:
        database.execute("PRAGMA user_version = 2")
    before = path.read_bytes()
    assert "format version 2, and this kubette reads up to 1" in await refusal_to_open(data_dir)
    assert path.read_bytes() == before


async def test_etcd_format_1_opens_and_takes_writes(filled_etcd):
    async with store_at(filled_etcd) as store:
        assert contents(store) == OBJECTS
        await store.remove("services", store.cache.get("services", "default", "web"))
    assert keys_in(filled_etcd).keys() == fixture("etcd-1.json").keys() - {"/kubette/log/objects/services/default/web"}


@pytest.mark.parametrize(
    ("stamp", "why"),
    [(b"2", "format version 2, and this kubette reads up to 1"), (b"restoring", "not finished"), (b"?", "cannot use")],
)
async def test_any_other_etcd_format_is_refused_untouched(filled_etcd, stamp, why):
    with keys_of(filled_etcd) as kv:
        kv.Put(rpc.PutRequest(key=b"/kubette/format", value=stamp))
    before = keys_in(filled_etcd)
    assert why in await refusal_to_open(filled_etcd)
    assert keys_in(filled_etcd) == before


async def test_backup_format_1_restores_into_sqlite_above_its_revision(tmp_path):
    assert await restore(BACKUP, tmp_path) == len(OBJECTS)
    async with store_at(tmp_path) as store:
        assert contents(store) == OBJECTS
        assert revision_of(store.cache.get("namespaces", "", "default")) > LAST_REVISION


async def test_backup_format_1_restores_into_etcd_format_1_even_after_an_interrupted_try(etcd_url):
    with keys_of(etcd_url) as kv:
        kv.Put(rpc.PutRequest(key=b"/kubette/format", value=b"restoring"))
        kv.Put(rpc.PutRequest(key=b"/kubette/log/head"))
        kv.Put(rpc.PutRequest(key=b"/kubette/log/objects/pods/default/a", value=json.dumps(thing("a")).encode()))
    await restore(BACKUP, EtcdSettings([etcd_url]))
    found, wanted = keys_in(etcd_url), {key: value.encode() for key, value in fixture("etcd-1.json").items()}
    del found["/kubette/log/head"], wanted["/kubette/log/head"], wanted["/kubette/log/fence"]
    assert found == wanted


async def test_a_restore_never_overwrites_a_cluster(data_dir, filled_etcd):
    for place in (data_dir, EtcdSettings([filled_etcd])):
        with pytest.raises(InputError, match="already holds a cluster"):
            await restore(BACKUP, place)


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda text: gzip.compress(text.replace(b'"version":1', b'"version":2')), "format version 2: upgrade"),
        (lambda text: gzip.compress(text)[:-20], "not a whole kubette backup"),
        (lambda text: gzip.compress(b"".join(text.splitlines(True)[:-1])), "objects are missing"),
        (lambda text: gzip.compress(text.replace(b'"name":"web"', b'"name":1')), "not a whole kubette backup"),
        (lambda text: gzip.compress(b'{"kind":"Pod"}\n'), "not a whole kubette backup"),
        (lambda text: b"kind: Pod\n", "not a whole kubette backup"),
    ],
)
async def test_a_newer_or_broken_backup_is_refused_before_anything_is_written(tmp_path, change, why):
    (path := tmp_path / "backup").write_bytes(change(gzip.decompress(BACKUP.read_bytes())))
    with pytest.raises(InputError, match=why):
        await restore(path, tmp_path / "data")
    assert not (tmp_path / "data").exists()


async def test_a_backup_is_private_and_replaces_only_another_backup(data_dir):
    for _ in range(2):
        assert await back_up(data_dir, path := data_dir / "backup") == len(OBJECTS)
    assert path.stat().st_mode & 0o777 == 0o600
    with pytest.raises(InputError, match="not a kubette backup, so it is kept"):
        await back_up(data_dir, data_dir / "kubette.db")


async def test_identity_format_1_still_signs_and_admits_the_administrator():
    store, record = Store(), fixture("identity-1.json")
    await store.put("kubette.identity", record, 0)
    kept = await Identity.kept(store)
    assert (kept.last_port, kept.credentials.ca_certificate) == (6443, record["ca_certificate"])
    assert MASTERS in kept.tokens.static_user(record["admin_token"]).groups
    assert issue(kept.credentials.ca, "a").certificate.startswith("-----BEGIN CERTIFICATE-----")


async def test_a_newer_identity_is_refused():
    store = Store()
    await store.put(identity.COLLECTION, {**fixture("identity-1.json"), "version": 2}, 0)
    with pytest.raises(InputError, match="newer kubette"):
        await Identity.kept(store)
