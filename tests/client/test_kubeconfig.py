import json
import os
import sys

import pytest

from kubette.api.errors import ApiError, InputError
from kubette.api.requests import Request
from kubette.client.kubeconfig import default_connection, load_connection
from kubette.server.auth.credentials import issue
from tests.support.wire import connected, encoded

EXEC_VERSION = "client.authentication.k8s.io/v1"


@pytest.fixture
def wire(wire, tmp_path):
    (tmp_path / "ca.crt").write_text(wire.credentials.ca_certificate)
    return wire


def written(folder, cluster=(), user=(), **top):
    config = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a", "namespace": "team"}}],
        "clusters": [{"name": "a", "cluster": {"server": "https://127.0.0.1:1", **dict(cluster)}}],
        "users": [{"name": "a", "user": dict(user)}],
    }
    (folder / "config").write_text(json.dumps(config | top))
    return folder / "config"


def connection_for(wire, user, **cluster):
    cluster = {"server": wire.server.url, "certificate-authority": "ca.crt", **cluster}
    return load_connection(written(wire.kubeconfig.parent, cluster, user))


async def who(client):
    reply = await client.send(Request("create", "authentication.k8s.io", "v1", "selfsubjectreviews", body={}))
    return reply.body["status"]["userInfo"]["username"]


async def user_of(wire, connection):
    async with connected(connection, wire.plane.scope) as client:
        return await who(client)


async def test_a_certificate_in_a_relative_file_with_an_embedded_key(wire, tmp_path):
    pair = issue(wire.credentials.ca, "ann")
    (tmp_path / "ann.crt").write_text(pair.certificate)
    connection = connection_for(wire, {"client-certificate": "ann.crt", "client-key-data": encoded(pair.key)})
    assert (await user_of(wire, connection), connection.namespace) == ("ann", "team")
    assert "PRIVATE" not in repr(connection)


async def test_the_server_is_verified_unless_the_file_says_otherwise(wire):
    user = {"token": wire.credentials.admin_token, "as": "ann"}
    assert await user_of(wire, connection_for(wire, user, **{"tls-server-name": "kubernetes"})) == "ann"
    with pytest.raises(ApiError, match="failed to verify certificate"):
        await user_of(wire, connection_for(wire, user, **{"tls-server-name": "other.test"}))
    insecure = {"tls-server-name": "other.test", "certificate-authority": None, "insecure-skip-tls-verify": True}
    assert await user_of(wire, connection_for(wire, user, **insecure)) == "ann"


async def test_a_rotated_token_file_is_read_again(wire, tmp_path):
    (tmp_path / "token").write_text("stale\n")
    async with connected(connection_for(wire, {"tokenFile": "token"}), wire.plane.scope) as client:
        with pytest.raises(ApiError, match="Unauthorized"):
            await who(client)
        (tmp_path / "token").write_text(f"{wire.credentials.admin_token}\n")
        assert await who(client) == "admin"


def plugin(code, **variables):
    environment = [{"name": name, "value": value} for name, value in variables.items()]
    return {"exec": {"apiVersion": EXEC_VERSION, "command": sys.executable, "args": ["-Sc", code], "env": environment}}


async def test_an_exec_plugin_runs_again_when_its_credential_expires(wire, tmp_path):
    status = {"token": wire.credentials.admin_token, "expirationTimestamp": "2026-01-01T00:10:00Z"}
    code = "from os import environ as e; open(e['RUNS'], 'a').write(e['KUBERNETES_EXEC_INFO'] + '\\n'); print(e['OUT'])"
    user = plugin(code, RUNS=str(tmp_path / "runs"), OUT=json.dumps({"apiVersion": EXEC_VERSION, "status": status}))
    async with connected(connection_for(wire, user), wire.plane.scope) as client:
        for seconds, runs in ((0, 1), (599, 1), (1, 2)):
            await wire.plane.advance(seconds)
            assert await who(client) == "admin"
            assert len(infos := (tmp_path / "runs").read_text().splitlines()) == runs
    assert json.loads(infos[0])["spec"] == {"interactive": False}


@pytest.mark.parametrize(("code", "problem"), [("raise SystemExit(3)", "exit code 3"), ("print('{}')", "apiVersion")])
async def test_a_broken_exec_plugin_is_named(wire, code, problem):
    with pytest.raises(ApiError, match=f"exec plugin .*{problem}"):
        await user_of(wire, connection_for(wire, plugin(code)))


async def test_in_a_pod(wire, tmp_path, monkeypatch):
    (folder := tmp_path / "var/run/secrets/kubernetes.io/serviceaccount").mkdir(parents=True)
    monkeypatch.setenv("KUBETTE_ROOT", str(tmp_path))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(wire.server.port))
    (folder / "token").write_text(wire.credentials.admin_token)
    (folder / "ca.crt").write_text(wire.credentials.ca_certificate)
    assert await user_of(wire, load_connection(None)) == "admin"


def test_the_users_own_kubeconfig_is_not_a_fallback(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(written(tmp_path)))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    with pytest.raises(InputError, match="no kubeconfig was given"):
        load_connection(None)


@pytest.mark.parametrize(
    ("parts", "problem"),
    [
        ({"current-context": "b"}, r'no context "b" \(it has: a\)'),
        ({"current-context": ""}, "no current-context"),
        ({"clusters": 5}, 'no cluster "a"'),
        ({"cluster": {"server": "ftp://127.0.0.1"}}, "not an http or https URL"),
        ({"cluster": {"certificate-authority": "absent.crt"}}, "absent.crt"),
        ({"cluster": {"certificate-authority-data": encoded("no PEM")}}, "unable to load root certificates"),
        ({"user": {"token": 5}}, "Expected `str`"),
        ({"user": {"token": "a\nb"}}, "control character"),
        ({"user": {"client-key-data": encoded("key")}}, "both a client certificate and its key"),
        ({"user": {"auth-provider": {"name": "oidc"}}}, "no other is supported"),
    ],
)
def test_an_unusable_file_says_why(tmp_path, parts, problem):
    with pytest.raises(InputError, match=problem):
        load_connection(written(tmp_path, **parts))


def test_the_files_of_kubeconfig_are_merged_as_kubectl_merges_them(tmp_path, monkeypatch):
    """`use-context` writes to the first file, and a later file's own current context must not win."""

    def file(name, **config):
        (tmp_path / name).mkdir()
        (tmp_path / name / "token").write_text(name)
        (tmp_path / name / "config").write_text(json.dumps(config) if config else "")
        return str(tmp_path / name / "config")

    def whole(name, port):
        return {
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "user": "me"}}],
            "clusters": [{"name": name, "cluster": {"server": f"https://127.0.0.1:{port}"}}],
            "users": [{"name": "me", "user": {"tokenFile": "token"}}],
        }

    files = [file("empty"), file("main", **{"current-context": "prod"}), "", str(tmp_path / "absent")]
    files += [file("staging", **whole("staging", 1)), file("prod", **whole("prod", 2))]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(files))
    assert (default_connection().server, default_connection().token) == ("https://127.0.0.1:2", "staging")
    assert default_connection("staging").server == "https://127.0.0.1:1"
    assert load_connection(os.environ["KUBECONFIG"]) == default_connection()
