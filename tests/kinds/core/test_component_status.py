from kubette.api.resources import COMPONENT_STATUSES
from tests.support.refusals import cells


async def test_component_statuses_report_the_store(plane, monkeypatch):
    assert {cells(plane, each)[1] for each in await plane.client.list(COMPONENT_STATUSES)} == {"Healthy"}
    monkeypatch.setattr(plane.registry.catalog[COMPONENT_STATUSES], "_health", lambda: "the disk is full")
    store = await plane.client.get(COMPONENT_STATUSES, "", "etcd-0")
    assert cells(plane, store) == ["etcd-0", "Unhealthy", "the disk is full", ""]
