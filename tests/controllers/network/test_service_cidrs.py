from kubette.api.objects import condition_of
from tests.controllers.stage import add, core, service, settled, start


async def test_a_deleted_range_goes_once_its_last_service_has_gone(plane):
    await start(plane, "service-cidr")
    fields = {"apiVersion": "networking.k8s.io/v1", "spec": {"cidrs": ["10.200.0.0/24"]}}
    added = await add(plane, core("ServiceCIDR", "added", fields))
    web = await add(plane, service("web", clusterIP="10.200.0.9"))
    await plane.delete(added)
    await plane.advance(60)
    assert condition_of(await plane.current(added), "Ready")["reason"] == "Terminating"
    entries = (await plane.current(added))["metadata"]["managedFields"]
    assert ("service-cidr-controller", "Apply") in [(entry["manager"], entry["operation"]) for entry in entries]
    await plane.delete(web)
    assert await settled(plane, added) is None
