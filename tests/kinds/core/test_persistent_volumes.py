from tests.support.refusals import causes, manifest

CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "2Gi"}}}


async def test_a_claim_is_bound_once_and_then_only_grows(plane):
    def resized(size):
        return plane.patch(claim, {"spec": {"resources": {"requests": {"storage": size}}}})

    expandable = {"api_version": "storage.k8s.io/v1", "provisioner": "a", "allowVolumeExpansion": True}
    await plane.create(manifest("StorageClass", "fast", **expandable))
    claim = await plane.create(manifest("PersistentVolumeClaim", spec=CLAIM))
    assert await causes(resized("3Gi")) == {"Forbidden spec"}
    await plane.patch(claim, {"spec": {"volumeName": "a", "storageClassName": "fast"}})
    assert await causes(plane.patch(claim, {"spec": {"volumeName": "b"}})) == {"Forbidden spec"}
    await plane.patch(claim, {"status": {"phase": "Bound", "capacity": {"storage": "2Gi"}}}, subresource="status")
    await resized("9Gi")
    await resized("3Gi")  # a failed expansion can be tried again at a smaller size
    assert await causes(resized("2Gi")) == {"Forbidden spec.resources.requests.storage"}


async def test_a_volume_records_when_its_phase_last_changed(plane):
    spec = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/a"}}
    volume = await plane.create(manifest("PersistentVolume", spec=spec))
    await plane.advance(60)
    bound = await plane.patch(volume, {"status": {"phase": "Bound"}}, subresource="status")
    await plane.advance(60)
    noted = await plane.client.update_status(plane.resource_of(volume), bound, {"phase": "Bound", "reason": "Fine"})
    assert noted["status"]["lastPhaseTransitionTime"] == "2026-01-01T00:01:00Z"
