import json
import sys
from dataclasses import replace

from kubette.api.resources import SELF_SUBJECT_REVIEWS
from kubette.client.kubeconfig import EXEC_VERSIONS, ExecPlugin, load_connection
from kubette.server.auth.credentials import issue
from tests.support.wire import connected


async def who(client):
    return (await client.call("create", SELF_SUBJECT_REVIEWS, body={}))["status"]["userInfo"]["username"]


async def test_a_rotated_certificate_is_read_again_once_its_key_is_there_too(wire, tmp_path):
    ann, bob = (issue(wire.credentials.ca, name) for name in ("ann", "bob"))
    (tmp_path / "crt").write_text(ann.certificate)
    (tmp_path / "key").write_text(ann.key)
    cluster = {"server": wire.server.url, "insecure-skip-tls-verify": True}
    config = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": cluster}],
        "users": [{"name": "a", "user": {"client-certificate": "crt", "client-key": "key"}}],
    }
    (tmp_path / "config").write_text(json.dumps(config))
    async with connected(load_connection(tmp_path / "config"), wire.plane.scope) as client:
        for file, text, user in (("crt", bob.certificate, "ann"), ("key", bob.key, "bob")):
            (tmp_path / file).write_text(text)
            await wire.plane.advance(1)
            assert await who(client) == user


async def test_an_exec_plugin_may_print_null_for_what_it_does_not_give(wire):
    unused = dict.fromkeys(("clientCertificateData", "clientKeyData", "expirationTimestamp"))
    output = {"apiVersion": EXEC_VERSIONS[0], "spec": None, "status": {"token": wire.connection.token, **unused}}
    plugin = ExecPlugin(EXEC_VERSIONS[0], sys.executable, ["-Sc", f"print({json.dumps(output)!r})"])
    async with connected(replace(wire.connection, token="", plugin=plugin), wire.plane.scope) as client:
        assert await who(client) == "admin"
