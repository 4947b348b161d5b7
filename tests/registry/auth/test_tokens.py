import pytest

from kubette.api.objects import uid_of
from kubette.api.resources import PODS, SERVICE_ACCOUNTS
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
