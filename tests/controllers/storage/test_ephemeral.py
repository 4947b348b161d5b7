from kubette.api.objects import with_metadata
from tests.controllers.stage import add, claim, pod, reasons, settled, start


async def test_an_ephemeral_pvc_belongs_to_its_pod(plane):
    await start(plane, "ephemeral-volume", "garbagecollector", "pvc-protection")
    spec = {"volumes": [{"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": claim("")["spec"]}}}]}
    await add(plane, claim("squatted-tmp"))
    assert await reasons(plane, await add(plane, pod("squatted", spec=spec))) == ["FailedBinding"]
    tenant, scratch = (
        await add(plane, pod("tenant", "n1", spec=spec)),
        with_metadata(claim("tenant-tmp"), namespace="default"),
    )
    assert await plane.current(scratch)
    await plane.delete(tenant, grace_seconds=0, propagation="Foreground")
    assert (await settled(plane, tenant), await plane.current(scratch)) == (None, None)
