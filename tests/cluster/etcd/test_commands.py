"""`--etcd` with TLS, and `kubette backup` and `restore`, as real processes."""

import pytest

from kubette.api.errors import InputError
from kubette.cluster.wiring.storage import restore
from kubette.server.auth.credentials import front_proxy_ca, issue, new_credentials
from kubette.store.backup import read_backup
from kubette.store.etcd import members
from kubette.store.etcd.settings import EtcdSettings
from tests.support.command import run_kubette
from tests.support.stores import contents, store_at
from tools.etcd import etcd
from tools.faults.disks import API_ONLY
from tools.faults.servers import Server

SERVICES = "/api/v1/namespaces/default/services"


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    folder, credentials = tmp_path_factory.mktemp("pem"), new_credentials()
    other = front_proxy_ca(credentials.ca_key)
    pairs = {
        "ca": credentials.ca,
        "other-ca": other,
        "server": issue(credentials.ca, "etcd", hosts=["127.0.0.1"]),
        "client": issue(credentials.ca, "kubette"),
        "stranger": issue(other, "kubette"),
    }
    for name, pair in pairs.items():
        (folder / f"{name}.crt").write_text(pair.certificate)
        (folder / f"{name}.key").write_text(pair.key)
    return folder


@pytest.fixture(scope="module")
def url(pem):
    """Of an etcd that wants a client certificate."""
    files = {"trusted-ca": "ca.crt", "cert": "server.crt", "key": "server.key"}
    flags = ["--client-cert-auth", *(f"--{flag}-file={pem / name}" for flag, name in files.items())]
    with etcd(pem, flags=flags, scheme="https") as secured:
        yield secured.urls[0]


async def test_a_cluster_moves_from_sqlite_to_an_etcd_with_tls_and_back(tmp_path, pem, url):
    on_etcd = ["--etcd", url, "--etcd-ca", pem / "ca.crt", "--etcd-cert", pem / "client.crt"]
    on_etcd += ["--etcd-key", pem / "client.key"]
    backup, spec = tmp_path / "backup", {"type": "NodePort", "ports": [{"port": 80, "nodePort": 30080}]}
    async with Server(tmp_path / "old", "--data-dir", tmp_path / "first", API_ONLY) as old:
        await old.start()
        before = await old.must("POST", SERVICES, {"metadata": {"name": "web"}, "spec": spec})
    assert run_kubette("backup", backup, "--data-dir", tmp_path / "first").stderr.startswith("Wrote ")
    assert run_kubette("restore", backup, *on_etcd).stderr.startswith("Restored ")
    async with Server(tmp_path / "new", *on_etcd, API_ONLY) as new:
        await new.start()
        assert (new.ca, new.token) == (old.ca, old.token)
        after = await new.must("GET", f"{SERVICES}/web")
        assert (after["metadata"]["uid"], after["spec"]) == (before["metadata"]["uid"], before["spec"])
        assert (await new.ask("POST", SERVICES, {"metadata": {"name": "rival"}, "spec": spec})).code == 422
        await new.must("POST", "/api/v1/namespaces", {"metadata": {"name": "later"}})
        assert run_kubette("backup", backup, *on_etcd).returncode == 0
    assert "later" in [namespace["metadata"]["name"] for namespace in read_backup(backup)[0]["namespaces"]]
    await restore(backup, tmp_path / "last")
    async with store_at(tmp_path / "first") as first, store_at(tmp_path / "last") as last:
        moved = contents(last)
        del moved["namespaces", "", "later"]
        assert moved == contents(first)


@pytest.mark.parametrize(("ca", "client"), [("other-ca", "client"), ("ca", "stranger"), ("ca", None)])
async def test_each_side_refuses_a_certificate_that_it_does_not_trust(pem, url, ca, client, monkeypatch):
    monkeypatch.setattr(members, "CALL_SECONDS", 0)
    identity = (pem / f"{client}.crt", pem / f"{client}.key") if client else ()
    with pytest.raises(InputError, match=f"cannot use the etcd at {url}"):
        async with store_at(EtcdSettings([url], pem / f"{ca}.crt", *identity)):
            pass


@pytest.mark.parametrize(
    ("urls", "files", "why"),
    [
        ([], (), "at least one"),
        (["127.0.0.1:2379"], (), "must be http://HOST:PORT"),
        (["http://root:secret@127.0.0.1"], (), "no user or path"),
        (["http://127.0.0.1:99999"], (), "must be http://HOST:PORT"),
        (["http://127.0.0.1"], ("ca.crt",), "must be https"),
        (["https://127.0.0.1"], ("ca.crt", "client.crt"), "given together"),
    ],
)
def test_settings_that_cannot_work_are_refused(urls, files, why):
    with pytest.raises(InputError, match=why):
        EtcdSettings(urls, *files)
