from kubette.api.resources import LEASES
from tests.support.refusals import causes


async def test_a_put_creates_a_lease_but_never_overwrites_one_blindly(plane):
    lease = {"metadata": {"name": "a", "namespace": "default"}, "spec": {"holderIdentity": "a"}}
    await plane.client.update(LEASES, lease)
    assert await causes(plane.client.update(LEASES, lease)) == {"Invalid metadata.resourceVersion"}
