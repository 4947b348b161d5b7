from kubette.api.resources import NODES
from tests.support.refusals import causes, cells, manifest


async def test_a_node_advertises_whole_extended_resources(plane):
    """Allocatable follows a patched capacity, and a fraction is refused (kubernetes/kubernetes#31652)."""
    node = await plane.create(manifest("Node"))
    patched = await plane.patch(node, {"status": {"capacity": {"example.com/dongle": "4"}}}, subresource="status")
    assert patched["status"]["allocatable"] == {"example.com/dongle": "4"}
    half = plane.patch(node, {"status": {"capacity": {"example.com/dongle": "500m"}}}, subresource="status")
    assert await causes(half) == {"Invalid status.capacity.example.com/dongle"}


async def test_cordoned_nodes_can_be_selected_and_show_it(plane):
    await plane.create(manifest("Node", "open"))
    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    await plane.create(manifest("Node", "closed", spec={"unschedulable": True}, status=ready))
    (node,) = await plane.client.list(NODES, fields="spec.unschedulable=true")
    assert cells(plane, node)[:3] == ["closed", "Ready,SchedulingDisabled", "<none>"]
