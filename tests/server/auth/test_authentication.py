"""Certificates, tokens and impersonation."""

import base64
import ssl

import aiohttp
import jwt
import pytest

from kubette.client.tls import client_context
from kubette.server.auth.credentials import front_proxy_ca, issue, new_credentials
from kubette.server.auth.tokens import TokenSigner
from tests.support.wire import CONFIG_MAPS, config_map

WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


async def who(wire, **options):
    answer = await wire("POST", WHO_AM_I, json={}, **options)
    return answer.json["status"]["userInfo"] if answer.status == 201 else answer.status


def certified(wire, ca, name, *groups):
    pair = issue(ca, name, groups=groups)
    return {"token": "", "ssl": client_context(wire.credentials.ca_certificate, pair.certificate + pair.key)}


async def test_strict_verification_accepts_the_chain(wire):
    strict = ssl.create_default_context(cadata=wire.credentials.ca_certificate)
    strict.verify_flags |= ssl.VERIFY_X509_STRICT
    for name in ("127.0.0.1", "localhost", "kubernetes.default.svc"):
        assert (await wire.get("/version", ssl=strict, server_hostname=name)).json["minor"] == "34"


async def test_only_health_and_version_need_no_credentials(wire):
    for path in ("/healthz", "/livez", "/readyz", "/version", "/version/"):
        assert (await wire.get(path, token="")).status == 200
    for path in ("/", "/api", "/openapi/v3", "/readyz/etcd", "/absent", CONFIG_MAPS):
        assert (await wire.get(path, token="")).json["reason"] == "Unauthorized"


@pytest.mark.parametrize("token", ["wrong", "a.b.c", "é.é.é"])
async def test_a_wrong_token_is_refused_everywhere(wire, token):
    assert (await wire.get("/version", token=token)).status == 401


async def test_another_clusters_token_is_refused(wire):
    assert await who(wire, token=new_credentials().admin_token) == 401


async def test_a_client_certificate_names_a_user_and_groups(wire):
    info = await who(wire, **certified(wire, wire.credentials.ca, "ann", "dev", "ops"))
    assert (info["username"], info["groups"]) == ("ann", ["dev", "ops", "system:authenticated"])


async def test_a_certificate_of_another_ca_gets_nothing(wire):
    stranger = certified(wire, front_proxy_ca(wire.credentials.ca_key), "ann", "system:masters")
    with pytest.raises((OSError, aiohttp.ClientError)):
        await who(wire, **stranger)


async def test_a_service_account_token_verifies_against_the_published_keys(wire):
    request = await wire("POST", "/api/v1/namespaces/default/serviceaccounts/default/token", json={"spec": {}})
    token = request.json["status"]["token"]
    assert (await who(wire, token=token))["username"] == "system:serviceaccount:default:default"
    keys_url = (await wire.get("/.well-known/openid-configuration", token=token)).json["jwks_uri"]
    keys = jwt.PyJWKSet.from_dict((await wire.get(keys_url.removeprefix(wire.server.url))).json)
    unchecked = dict.fromkeys(("verify_exp", "verify_nbf", "verify_iat", "verify_aud"), False)
    claims = jwt.decode(token, keys[jwt.get_unverified_header(token)["kid"]], options=unchecked)
    assert claims["sub"] == "system:serviceaccount:default:default"


def test_a_changed_or_unsigned_token_does_not_verify():
    signer = TokenSigner(new_credentials())
    head, _, signature = (token := signer.sign({"sub": "ann"})).split(".")
    assert signer.verify(token) == {"sub": "ann"}
    assert signer.verify(f"{head}.{signer.sign({'sub': 'root'}).split('.')[1]}.{signature}") is None
    assert signer.verify(jwt.encode({"sub": "root"}, None, "none")) is None


async def test_impersonation_sets_the_whole_user(wire):
    headers = [("Impersonate-User", "ann"), ("Impersonate-Group", "dev"), ("Impersonate-Uid", "7")]
    headers += [("Impersonate-Extra-Example.com%2FScope", "a"), ("Impersonate-Extra-Example.com%2FScope", "b")]
    assert await who(wire, headers=headers) == {
        "username": "ann",
        "uid": "7",
        "groups": ["dev", "system:authenticated"],
        "extra": {"example.com/scope": ["a", "b"]},
    }
    account = await who(wire, headers={"Impersonate-User": "system:serviceaccount:team:robot"})
    assert account["groups"] == ["system:serviceaccounts", "system:serviceaccounts:team", "system:authenticated"]
    assert await who(wire, headers={"Impersonate-Group": "dev"}) == 500


async def test_each_part_of_an_impersonation_needs_its_own_permission(wire):
    ann, bob = certified(wire, wire.credentials.ca, "ann"), {"Impersonate-User": "bob"}
    assert await who(wire, headers=bob, **ann) == 403
    await wire.grant("ann", verbs=["impersonate"], resources=["users"], resourceNames=["bob"])
    assert (await who(wire, headers=bob, **ann))["username"] == "bob"
    for more in ({"Impersonate-Group": "system:masters"}, {"Impersonate-Uid": "1"}, {"Impersonate-Extra-A": "b"}):
        assert await who(wire, headers=bob | more, **ann) == 403


async def test_forbidden_comes_before_a_bad_body_or_an_unknown_path(wire):
    ann = {"Impersonate-User": "ann", "Content-Type": "application/json"}
    for path in (CONFIG_MAPS, "/api/v1/absent", "/absent"):
        assert (await wire("POST", path, data="{", headers=ann)).status == 403


async def test_resource_names_can_grant_a_list_of_one_name(wire):
    await wire.grant("ann", verbs=["list"], resources=["configmaps"], resourceNames=["a"])
    for name in "ab":
        await wire.plane.create(config_map(name))
    ann = {"Impersonate-User": "ann"}
    assert len((await wire.get(f"{CONFIG_MAPS}?fieldSelector=metadata.name=a", headers=ann)).json["items"]) == 1
    assert (await wire.get(CONFIG_MAPS, headers=ann)).status == 403


async def test_a_browser_sends_its_token_as_a_subprotocol(wire):
    token = base64.urlsafe_b64encode(wire.credentials.admin_token.encode()).decode().rstrip("=")
    protocols = f"base64url.bearer.authorization.k8s.io.{token}", "base64.binary.k8s.io"
    async with wire.websocket("/api/v1/namespaces?watch=1", *protocols, token="") as socket:
        assert socket.protocol == "base64.binary.k8s.io"
        assert (await socket.receive_json())["type"] == "ADDED"
