import base64
import json

import pytest

from kubette.api.objects import uid_of
from kubette.api.resources import PODS, SERVICE_ACCOUNTS, TOKEN_REVIEWS
from tests.support.refusals import manifest


@pytest.mark.parametrize(
    ("kind", "gone", "replaced"),
    [
        ("ServiceAccount", 'serviceaccounts "a" not found', "service account UID ({}) does not match claim ({})"),
        (
            "Secret",
            "service account token has been invalidated",
            "secret UID ({}) does not match service account secret ref claim ({})",
        ),
    ],
)
async def test_a_token_ends_with_the_object_that_it_is_bound_to(plane, kind, gone, replaced):
    old = await plane.create(manifest(kind))
    account, spec = ("default", {"boundObjectRef": {"apiVersion": "v1", "kind": kind, "name": "a"}})
    account, spec = ("a", {}) if kind == "ServiceAccount" else (account, spec)
    issued = await plane.client.call("create", SERVICE_ACCOUNTS, "default", account, "token", {"spec": spec})

    def error():
        return plane.registry.authenticator.review(issued["status"]["token"]).error

    assert not error()
    await plane.delete(old)
    assert error() == f"[invalid bearer token, {gone}]"
    new = await plane.create(manifest(kind))
    assert error() == f"[invalid bearer token, {replaced.format(uid_of(new), uid_of(old))}]"


async def test_a_token_cannot_be_bound_to_the_wrong_object(both):
    await both("create", SERVICE_ACCOUNTS, body=manifest("ServiceAccount"))
    await both("create", PODS, body=manifest("Pod", spec={"containers": [{"name": "a", "image": "a"}]}))
    for account, uid, code in (("a", "", 400), ("default", "other", 409)):
        spec = {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": "a", "uid": uid}}
        assert (await both("create", SERVICE_ACCOUNTS, account, "token", {"spec": spec})).code == code


def edited(part, **changes):
    fields = json.loads(base64.urlsafe_b64decode(part + "==")) | changes
    return base64.urlsafe_b64encode(json.dumps(fields).encode()).decode().rstrip("=")


async def test_the_review_of_a_damaged_token_says_what_upstreams_does(both):
    async def verdicts(client):
        issued = await client.call("create", SERVICE_ACCOUNTS, both.namespace, "default", "token", {"spec": {}})
        token = issued["status"]["token"]
        head, claims, signature = token.split(".")
        damaged = [
            token + "\n",
            token + "==",
            token[:-6],
            f"{head}.{claims}.",
            f"{head}.{edited(claims, sub='root')}.{signature}",
            f"{head}.{edited(claims, iss='other')}.{signature}",
            f"{edited(head, kid='other')}.{claims}.{signature}",
        ]
        reviews = [await client.create(TOKEN_REVIEWS, {"metadata": {}, "spec": {"token": each}}) for each in damaged]
        return [review["status"].get("error") for review in reviews]

    theirs = await verdicts(both.upstream)
    assert await verdicts(both.kubette) == theirs
    assert list(map(bool, theirs)) == [False, *[True] * 6]
