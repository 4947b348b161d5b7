from kubette.api.objects import with_value
from tests.support.refusals import causes, manifest


async def test_a_quota_keeps_its_scopes(plane):
    quota = await plane.create(manifest("ResourceQuota", spec={"scopes": ["BestEffort"]}))
    changed = with_value(quota, ("spec", "scopes"), ["Terminating"])
    assert await causes(plane.client.update(plane.resource_of(quota), changed)) == {"Invalid spec.scopes"}
