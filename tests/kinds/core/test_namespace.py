from kubette.api.resources import NAMESPACES
from tests.support.refusals import causes, manifest


async def test_a_namespace_goes_only_when_it_is_finalized(plane):
    created = await plane.create(manifest("Namespace"))
    assert (await plane.patch(created, {"spec": {"finalizers": None}}))["spec"] == {"finalizers": ["kubernetes"]}
    leaving = await plane.delete(created)
    assert leaving["status"]["phase"] == "Terminating"
    assert await plane.delete(created) == leaving
    revival = plane.patch(created, {"status": {"phase": "Active"}}, subresource="status")
    assert await causes(revival) == {"Invalid status.Phase"}
    await plane.client.update(NAMESPACES, {**leaving, "spec": {}}, subresource="finalize")
    assert await plane.current(created) is None


async def test_a_generated_namespace_is_labelled_with_its_name(plane):
    meta = (await plane.client.create(NAMESPACES, {"metadata": {"generateName": "a-"}}))["metadata"]
    assert meta["labels"] == {"kubernetes.io/metadata.name": meta["name"]}
