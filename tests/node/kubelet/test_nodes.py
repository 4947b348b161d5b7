import pytest

from kubette.api.errors import ApiError, InputError
from kubette.api.objects import condition_of, has_condition, is_terminating, with_condition
from kubette.api.pods import is_ready
from kubette.api.resources import LEASES, NODES
from kubette.api.times import parse_time
from kubette.node.kubelet.node_templates import simulated_node
from tests.node.support import core, pod, status

NODE, DONGLE = core("Node", "n"), "example.com/dongle"


async def test_a_node_made_by_hand_is_completed_and_gets_its_waiting_pods(rig, plane):
    early = await rig.run(pod(nodeName="mine"))
    assert early["status"]["phase"] == "Pending"
    node = await rig.run(core("Node", "mine", spec={"podCIDR": "10.9.0.0/24"}, status={"capacity": {"cpu": "2"}}))
    assert has_condition(node, "Ready")
    assert (node["status"]["allocatable"]["cpu"], node["status"]["allocatable"]["pods"]) == ("2", "110")
    assert (await plane.current(early))["status"]["podIP"] == "10.9.0.2"


async def test_a_node_from_the_template_needs_no_write(rig):
    assert not rig.status_writes("nodes")


@pytest.mark.parametrize("options", [{"cpu": "lots"}, {"memory": "-1"}, {"taints": ["gpu"]}])
def test_the_template_refuses_nonsense(options):
    with pytest.raises(InputError):
        simulated_node("n", now=0, **options)


async def test_extended_resources_are_mirrored_into_allocatable(rig, plane):
    """Pods can use an extended resource only once it is allocatable (kubernetes#31652)."""
    for amount in ("4", "5", None):
        await plane.patch(NODE, {"status": {"capacity": {DONGLE: amount}}}, subresource="status")
        assert (await rig.after(0, NODE))["status"]["allocatable"].get(DONGLE) == amount


async def test_a_capacity_patch_between_the_agents_read_and_write_survives(rig, plane):
    """The agent's status write must not erase a resource that was just added (kubernetes#31652)."""
    held = plane.hold(verb="update", plural="nodes", subresource="status")
    node = await rig.run(core("Node", "fresh"))
    assert held.caught
    await plane.patch(node, {"status": {"capacity": {DONGLE: "4"}}}, subresource="status")
    held.release()
    node = await rig.after(0, node)
    assert has_condition(node, "Ready")
    assert node["status"]["capacity"][DONGLE] == node["status"]["allocatable"][DONGLE] == "4"


async def test_nothing_happens_on_a_failed_node_until_it_is_recovered(rig, plane):
    staying, leaving = await rig.run(pod("staying")), await rig.run(pod("leaving"))
    await rig.fail("n")
    assert condition_of(await plane.current(NODE), "Ready")["status"] == "Unknown"
    unready = with_condition(
        staying["status"]["conditions"], {"type": "Ready", "status": "False"}, "2026-01-01T00:00:00Z"
    )
    await plane.patch(staying, {"status": {"conditions": unready}}, subresource="status")
    await plane.delete(leaving)
    assert is_terminating(await rig.after(3600, leaving))
    assert not is_ready(await plane.current(staying))
    with pytest.raises(ApiError, match="not ready"):
        await rig.logs(staying)

    await rig.fail("n", None)
    assert has_condition(await plane.current(NODE), "Ready")
    assert await rig.after(0, leaving) is None
    staying = await plane.current(staying)
    assert (is_ready(staying), status(staying)["restartCount"]) == (True, 0)


async def test_a_node_that_was_recovered_while_no_agent_ran_comes_back(rig, plane):
    await rig.fail("n")
    await rig.stop()
    await rig.fail("n", None)
    await rig.start()
    assert {
        each["type"] for each in (await plane.current(NODE))["status"]["conditions"] if each["status"] != "False"
    } == {"Ready"}
    assert is_ready(await rig.run(pod()))


async def test_a_stale_view_of_a_node_does_not_make_its_pods_ready_again(rig, plane):
    running = await rig.run(pod())
    plane.pause_watches("nodes")
    lost = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
    for obj in (NODE, running):
        await plane.patch(obj, lost, subresource="status")
    assert not is_ready(await rig.after(0, running))
    plane.resume_watches("nodes")
    assert not has_condition(await rig.after(60, NODE), "Ready")


async def test_heartbeats_are_opt_in_and_stop_with_the_node(rig, plane):
    async def age():
        return plane.scope.now() - parse_time((await plane.client.list(LEASES))[0]["spec"]["renewTime"])

    assert await plane.client.list(LEASES) == []
    await rig.start(heartbeats=True)
    await rig.advance(25)
    assert await age() == 5
    await rig.fail("n")
    await rig.advance(60)
    assert await age() == 65


@pytest.mark.parametrize(("creator", "simulated"), [("kubelet", False), ("kubectl", True)])
async def test_a_node_that_registered_itself_is_left_alone(rig, plane, creator, simulated):
    node = simulated_node("real", now=plane.scope.now())
    status = {"daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}}, "nodeInfo": node["status"]["nodeInfo"]}
    created = await plane.client.named(creator).create(NODES, {**node, "status": status})
    assert is_ready(await rig.run(pod(nodeName="real"))) is simulated
    assert (await plane.current(created) != created) is simulated


async def test_a_kubelet_may_take_over_a_node_that_was_made_for_it(rig, plane):
    await plane.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "real", "labels": {"a": "b"}}})
    await rig.settle()
    status = {"daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}}}
    await plane.client.named("kubelet").patch(NODES, "", "real", {"status": status}, subresource="status")
    assert "startTime" not in (await rig.run(pod(nodeName="real")))["status"]
