import subprocess
import sys

import pytest

from kubette.api.errors import ApiError, expired, internal
from kubette.api.objects import condition_of
from kubette.api.requests import JSON_PATCH
from kubette.api.resources import NAMESPACES, NODES
from tests.scheduler.objects import HOST, REQUIRED, ZONE, among, manifest, node, pod, profile, spread, term
from tests.scheduler.world import World
from tests.support.plane import running_plane

DONGLE = "example.com/dongle"
WEB = {"app": "web"}


async def test_a_pod_is_bound_to_the_emptiest_node_with_an_event(world):
    await world.add(node("a"), node("b"), pod("old", "2", on="a"), pod("new"))
    assert await world.node_of("new") == "b"
    [event] = await world.events("Scheduled")
    assert (event["message"], event["reportingComponent"]) == (
        "Successfully assigned default/new to b",
        "default-scheduler",
    )


async def test_a_refusal_counts_each_reason_in_upstreams_words(world):
    taint = {"key": "spot", "effect": "NoSchedule"}
    await world.add(node("a", taints=[taint]), node("b"), node("c"), pod("x", "4", on="b"), pod("y", "4", on="c"))
    await world.add(pod("late"))
    expected = (
        "0/3 nodes are available: 1 node(s) had untolerated taint(s), 2 Insufficient cpu. no new claims to deallocate, "
        "preemption: 0/3 nodes are available: 1 Preemption is not helpful for scheduling, "
        "2 No preemption victims found for incoming pod."
    )
    condition = condition_of(await world.pod("late"), "PodScheduled")
    assert (condition["status"], condition["reason"], condition["message"]) == ("False", "Unschedulable", expected)
    assert [(event["type"], event["message"]) for event in await world.events("FailedScheduling")] == [
        ("Warning", expected)
    ]


async def test_a_pod_waits_for_the_first_node(world):
    await world.add(pod("early"))
    assert await world.refusal("early") == "no nodes available to schedule pods"
    await world.add(node("a"))
    assert await world.node_of("early") == "a"


async def test_pods_of_other_schedulers_are_left_alone(world):
    await world.add(node("a"), pod("theirs", schedulerName="other"))
    assert await world.placement() == {"theirs": None}


async def test_absurd_amounts_overflow_nothing(world):
    await world.add(node("vast", offers={"memory": "1e400"}), node("small"))
    await world.add(pod("large", wants={"memory": "1Ei"}), pod("larger", "1e300"))
    assert await world.placement() == {"large": "vast", "larger": None}


async def test_a_resize_holds_the_larger_size_until_the_node_has_shrunk_the_pod(world):
    status = {"name": "main", "image": "app", "imageID": "", "ready": True, "restartCount": 0}
    shrinking = {
        **pod("old", "1", on="a"),
        "status": {"containerStatuses": [{**status, "resources": {"requests": {"cpu": "4"}}}]},
    }
    await world.add(node("a"), shrinking, pod("new"))
    assert await world.node_of("new") is None
    shrunk = {"containerStatuses": [{**status, "resources": {"requests": {"cpu": "1"}}}]}
    await world.patch("old", {"status": shrunk}, subresource="status")
    assert await world.node_of("new") == "a"


@pytest.mark.parametrize("relief", ["finishes", "is deleted", "capacity grows"])
async def test_an_extended_resource_counts_while_its_binding_is_held(world, relief):
    """Extended resources are counted in whole units, and never overcommitted (kubernetes#31652)."""
    await world.add(node("a"))
    patch = [
        {"op": "add", "path": f"/status/{side}/example.com~1dongle", "value": "4"}
        for side in ("capacity", "allocatable")
    ]
    await world.patch("a", patch, NODES, patch_type=JSON_PATCH, subresource="status")
    binding = world.plane.hold(subresource="binding")
    await world.add(pod("three", wants={DONGLE: "3"}), pod("two", wants={DONGLE: "2"}))
    assert f"1 Insufficient {DONGLE}." in await world.refusal("two")
    binding.release()
    await world.settle()
    assert await world.placement() == {"three": "a", "two": None}
    if relief == "finishes":
        await world.patch("three", {"status": {"phase": "Succeeded"}}, subresource="status")
    else:
        await (world.delete("three") if relief == "is deleted" else world.offer("a", {DONGLE: "5"}))
    assert await world.node_of("two") == "a"


@pytest.mark.parametrize(
    ("resources", "problem"),
    [
        ({"limits": {DONGLE: "500m"}}, "must be an integer"),
        ({"requests": {DONGLE: "1"}, "limits": {DONGLE: "2"}}, f"must be equal to {DONGLE} limit of 2"),
        ({"requests": {DONGLE: "1"}}, "Limit must be set for non overcommitable resources"),
    ],
)
async def test_extended_resources_are_whole_and_never_overcommitted(world, resources, problem):
    """Extended resources are counted in whole units, and never overcommitted (kubernetes#31652)."""
    with pytest.raises(ApiError, match=problem) as refusal:
        await world.add(pod("bad", container={"resources": resources}))
    assert refusal.value.code == 422


async def test_a_limit_alone_asks_for_an_extended_resource_that_other_nodes_have_none_of(world):
    """Extended resources are counted in whole units, and never overcommitted (kubernetes#31652)."""
    await world.add(node("without", "64"), node("with", offers={DONGLE: "3"}))
    await world.add(pod("p", container={"resources": {"limits": {DONGLE: "3000m"}}}))
    assert await world.node_of("p") == "with"


async def test_a_burst_obeys_spreading_and_anti_affinity_before_any_binding_lands(world):
    await world.add(*(node(f"n{n}", labels={ZONE: zone}) for n, zone in enumerate("aaaabbcc")))
    bindings = world.plane.hold(subresource="binding", times=-1)
    rules = {"topologySpreadConstraints": [spread(WEB)], "affinity": {"podAntiAffinity": {REQUIRED: [term(WEB)]}}}
    await world.add(*(pod(f"web-{n}", labels=WEB, **rules) for n in range(8)))
    assert len(bindings.caught) == 7
    bindings.release()
    await world.settle()
    used = {name for name in (await world.placement()).values() if name}
    assert len(used) == 7
    assert {"n4", "n5", "n6", "n7"} < used


PORT = {"ports": [{"containerPort": 80, "hostPort": 80}]}
TAINT = {"key": "spot", "effect": "NoSchedule"}
TEAM = {"namespaceSelector": {"matchLabels": {"team": "red"}}}
WAKE_UPS = {
    "uncordoned": (
        [node("a", unschedulable=True)],
        {},
        lambda w: w.patch("a", {"spec": {"unschedulable": False}}, NODES),
    ),
    "untainted": ([node("a", taints=[TAINT])], {}, lambda w: w.patch("a", {"spec": {"taints": None}}, NODES)),
    "tolerating": (
        [node("a", taints=[TAINT])],
        {"tolerations": [{"operator": "Exists", "effect": "NoExecute"}]},
        lambda w: w.patch(
            "p", [{"op": "add", "path": "/spec/tolerations/-", "value": {"key": "spot"}}], patch_type=JSON_PATCH
        ),
    ),
    "node labelled": (
        [node("a")],
        {"affinity": {"nodeAffinity": {REQUIRED: among("disk", "ssd")}}},
        lambda w: w.patch("a", {"metadata": {"labels": {"disk": "ssd"}}}, NODES),
    ),
    "port freed": ([node("a"), pod("x", on="a", container=PORT)], {"container": PORT}, lambda w: w.delete("x")),
    "friend arrives": (
        [node("a")],
        {"affinity": {"podAffinity": {REQUIRED: [term(WEB)]}}},
        lambda w: w.add(pod("x", labels=WEB)),
    ),
    "friend's namespace labelled": (
        [node("a"), pod("x", on="a", labels=WEB)],
        {"affinity": {"podAffinity": {REQUIRED: [term(WEB, **TEAM)]}}},
        lambda w: w.patch("default", {"metadata": {"labels": {"team": "red"}}}, NAMESPACES),
    ),
    "rival relabelled": (
        [node("a"), pod("x", on="a", labels=WEB)],
        {"affinity": {"podAntiAffinity": {REQUIRED: [term(WEB)]}}},
        lambda w: w.patch("x", {"metadata": {"labels": None}}),
    ),
    "repelling pod leaves": (
        [node("a"), pod("x", on="a", affinity={"podAntiAffinity": {REQUIRED: [term(WEB)]}})],
        {"labels": WEB},
        lambda w: w.delete("x"),
    ),
    "empty domain goes": (
        [node("a"), node("b", taints=[TAINT]), pod("x", on="a", labels=WEB)],
        {"labels": WEB, "topologySpreadConstraints": [spread(WEB, HOST)]},
        lambda w: w.delete("b", resource=NODES),
    ),
    "empty domain fills": (
        [node("a"), node("b", taints=[TAINT]), pod("x", on="a", labels=WEB)],
        {"labels": WEB, "topologySpreadConstraints": [spread(WEB, HOST)]},
        lambda w: w.add(pod("y", on="b", labels=WEB)),
    ),
}


@pytest.mark.parametrize("story", WAKE_UPS)
async def test_a_refused_pod_sleeps_until_the_change_that_helps_it(world, story):
    objects, options, relieve = WAKE_UPS[story]
    await world.add(*objects)
    await world.add(pod("p", **options))
    await world.add(pod("unrelated", "0", on="a"))
    await world.patch("a", {"metadata": {"annotations": {"note": "unrelated"}}}, NODES)
    assert (await world.node_of("p"), await world.failures("p")) == (None, 1)
    await relieve(world)
    assert await world.node_of("p") == "a"


async def test_pods_are_spread_by_default_among_those_of_their_service(world):
    service = manifest("v1", "Service", "web", spec={"selector": WEB, "ports": [{"port": 80}]})
    await world.add(
        node("large", "64"), node("small"), service, *(pod(f"old-{n}", on="large", labels=WEB) for n in range(4))
    )
    await world.add(pod("loner"), pod("member", labels=WEB))
    assert (await world.node_of("loner"), await world.node_of("member")) == ("large", "small")


async def test_a_failed_binding_gives_its_room_back_and_is_retried(world):
    await world.add(node("a"))
    world.plane.fail(internal("disk full"), subresource="binding", name="p")
    await world.add(pod("p", "4"))
    [event] = await world.events("FailedScheduling")
    assert event["message"] == 'running Bind plugin "DefaultBinder": Internal error occurred: disk full'
    assert await world.node_of("p") == "a"


async def test_a_binding_whose_reply_was_lost_is_not_reported_on_the_bound_pod(world):
    await world.add(node("a"))
    binding = world.plane.hold(subresource="binding")
    world.plane.fail(internal("timed out"), subresource="binding", after=True)
    await world.add(pod("p"))
    world.plane.pause_watches("pods")
    binding.release()
    await world.settle()
    assert condition_of(await world.pod("p"), "PodScheduled")["status"] == "True"


async def test_a_slow_report_of_failure_never_lands_on_the_bound_pod(world):
    report = world.plane.hold(verb="patch", plural="pods", subresource="status")
    await world.add(pod("p"))
    await world.add(node("a"))
    report.release()
    await world.settle()
    bound = await world.pod("p")
    assert (bound["spec"]["nodeName"], condition_of(bound, "PodScheduled")["status"]) == ("a", "True")


async def test_an_unchanged_refusal_is_not_written_again(world):
    await world.add(node("a"), pod("x", "4", on="a"), pod("y", "0", on="a"))
    await world.add(pod("p"))
    await world.delete("y")
    assert (await world.failures("p"), len(world.calls("patch", subresource="status"))) == (2, 1)


async def test_a_node_that_returns_still_has_its_pods(world):
    await world.add(node("a"), pod("x", "4", on="a"))
    await world.delete("a", resource=NODES)
    await world.add(node("a"), pod("p"))
    assert "1 Insufficient cpu" in await world.refusal("p")


async def test_profiles_share_one_picture_of_the_cluster(world):
    packing = profile(
        args={"NodeResourcesFit": {"scoringStrategy": {"type": "MostAllocated"}}},
        disabled=["NodeResourcesBalancedAllocation"],
    )
    await world.start(
        {"profiles": [{"schedulerName": "default-scheduler"}, {**packing["profiles"][0], "schedulerName": "packer"}]}
    )
    await world.add(
        node("a"), node("b"), pod("first", schedulerName="packer"), pod("second", schedulerName="packer"), pod("third")
    )
    placed = await world.placement()
    assert placed["first"] == placed["second"] != placed["third"]


async def test_the_seed_decides_ties():
    async def placement(seed):
        async with running_plane(seed=seed) as plane:
            world = World(plane)
            await world.start()
            await world.add(*(node(f"n{n}") for n in range(8)), *(pod(f"p{n}") for n in range(8)))
            return await world.placement()

    assert await placement(1) == await placement(1) != await placement(2)


def test_numpy_is_not_imported_until_a_pod_needs_scheduling():
    program = "import sys, kubette.scheduler.service; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


async def test_what_happened_while_the_watch_was_lost_is_caught_up_on(world):
    await world.add(node("a"), pod("old", "4", on="a"))
    await world.stop()
    lost = world.plane.hold(verb="watch", plural="pods")
    world.plane.fail(expired("too old resource version"), verb="watch", plural="pods")
    await world.start()
    await world.delete("old")
    await world.add(pod("old", "4"))
    lost.release()
    await world.settle()
    assert (await world.node_of("old"), len(world.calls("list"))) == ("a", 3)


@pytest.mark.parametrize("updated", [False, True])
async def test_a_host_port_that_two_pods_had_is_free_until_the_one_left_is_updated(world, updated):
    await world.start()
    await world.add(node("a"), pod("x", on="a", container=PORT), pod("y", on="a", container=PORT))
    await world.delete("x")
    if updated:
        await world.patch("y", {"metadata": {"annotations": {"a": "b"}}})
    await world.add(pod("p", container=PORT))
    assert await world.node_of("p") == (None if updated else "a")
