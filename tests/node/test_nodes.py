import pytest

from kubette.api.errors import ApiError, InputError, NotFound
from kubette.api.objects import condition_of, has_condition, is_terminating, with_condition
from kubette.api.pods import is_ready
from kubette.api.resources import LEASES
from kubette.api.times import parse_time
from kubette.node.templates import simulated_node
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
    """Upstream #31652."""
    for amount in ("4", "5", None):
        await plane.patch(NODE, {"status": {"capacity": {DONGLE: amount}}}, subresource="status")
        assert (await rig.after(0, NODE))["status"]["allocatable"].get(DONGLE) == amount


async def test_a_capacity_patch_between_the_agents_read_and_write_survives(rig, plane):
    """Upstream #31652."""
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
    plane.pause_watches("nodes")
    await rig.agent.fail_node("n")
    assert condition_of(await plane.current(NODE), "Ready")["status"] == "Unknown"
    unready = with_condition(
        staying["status"]["conditions"], {"type": "Ready", "status": "False"}, "2026-01-01T00:00:00Z"
    )
    await plane.patch(staying, {"status": {"conditions": unready}}, subresource="status")
    await plane.delete(leaving)
    plane.resume_watches("nodes")
    assert is_terminating(await rig.after(3600, leaving))
    assert not is_ready(await plane.current(staying))
    with pytest.raises(ApiError, match="not ready"):
        await rig.logs(staying)

    await rig.agent.recover_node("n")
    assert has_condition(await plane.current(NODE), "Ready")
    assert await rig.after(0, leaving) is None
    staying = await plane.current(staying)
    assert (is_ready(staying), status(staying)["restartCount"]) == (True, 0)


async def test_the_annotation_fails_and_recovers_a_node(rig, plane):
    for value, ready in (("true", "Unknown"), (None, "True")):
        await plane.patch(NODE, {"metadata": {"annotations": {"kubette.dev/failed": value}}})
        assert condition_of(await rig.after(0, NODE), "Ready")["status"] == ready


async def test_an_unknown_node_cannot_be_failed(rig):
    with pytest.raises(NotFound):
        await rig.agent.fail_node("nobody")


async def test_heartbeats_are_opt_in_and_stop_with_the_node(rig, plane):
    async def age():
        return plane.runtime.now() - parse_time((await plane.client.list(LEASES))[0]["spec"]["renewTime"])

    assert await plane.client.list(LEASES) == []
    await rig.start(heartbeats=True)
    await rig.advance(25)
    assert await age() == 5
    await rig.agent.fail_node("n")
    await rig.advance(60)
    assert await age() == 65
