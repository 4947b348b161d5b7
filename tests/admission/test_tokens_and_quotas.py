import pytest

from kubette.api.resources import RESOURCE_QUOTAS, SERVICE_ACCOUNTS, TOKEN_REVIEWS
from kubette.store.sqlite import SqliteStore
from tests.support.objects import config_map, pod
from tests.support.plane import running_plane
from tests.support.refusals import manifest, refusal


async def token_for(plane, **spec):
    reply = await plane.client.call("create", SERVICE_ACCOUNTS, "default", "default", "token", {"spec": spec})
    return reply["status"]["token"]


async def test_a_token_expires_by_the_clusters_clock(plane):
    token = await token_for(plane, expirationSeconds=600)
    await plane.advance(650)
    assert plane.registry.authenticate(token).name == "system:serviceaccount:default:default"
    await plane.advance(20)
    assert plane.registry.authenticate(token) is None


async def test_a_token_dies_with_its_pod_even_if_another_takes_the_name(plane):
    bound = await plane.create(pod())
    token = await token_for(plane, boundObjectRef={"kind": "Pod", "name": "a"})
    assert plane.registry.authenticate(token).extra["authentication.kubernetes.io/pod-name"] == ["a"]
    await plane.delete(bound)
    await plane.create(pod())
    assert plane.registry.authenticate(token) is None


@pytest.mark.parametrize(("audiences", "authenticated"), [(["vault"], True), (["other"], False), ([], False)])
async def test_a_token_is_good_only_for_its_audience(plane, audiences, authenticated):
    spec = {"token": await token_for(plane, audiences=["vault"]), "audiences": audiences}
    review = await plane.client.call("create", TOKEN_REVIEWS, body={"spec": spec})
    assert review["status"].get("authenticated", False) is authenticated


async def test_concurrent_creates_never_overshoot_a_quota(tmp_path):
    async with running_plane(make_store=lambda scope: SqliteStore(tmp_path, scope)) as plane:
        status = {"hard": {"configmaps": "5"}, "used": {"configmaps": "0"}}
        await plane.create(manifest("ResourceQuota", spec={"hard": status["hard"]}, status=status))
        results = await plane.scope.gather((plane.create(config_map(f"c{number}")) for number in range(20)), "burst")
        assert sum(isinstance(result, dict) for result in results) == 5
        assert (await plane.client.get(RESOURCE_QUOTAS, "default", "a"))["status"]["used"] == {"configmaps": "5"}
        assert "exceeded quota" in (await refusal(plane.create(config_map()))).message
