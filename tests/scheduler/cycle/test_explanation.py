from kubette.api.objects import name_of
from tests.scheduler.objects import node, pod

TAINT = {"key": "spot", "effect": "NoSchedule"}


async def test_each_node_has_all_its_reasons_and_its_shortfall(world):
    await world.add(node("full"), node("both", "1", taints=[TAINT]), pod("old", "3500m", on="full"))
    explanation = await world.scheduler.explain(pod("hypothetical", "2"))
    both, full = explanation.nodes
    assert [(each.plugin, each.status.message) for each in both.rejections] == [
        ("TaintToleration", "node(s) had untolerated taint(s)"),
        ("NodeResourcesFit", "Insufficient cpu"),
    ]
    assert (both.shortfall, full.shortfall, explanation.best) == ({"cpu": 1000}, {"cpu": 1500}, ())
    assert explanation.message.startswith("0/2 nodes are available: 1 Insufficient cpu, 1 node(s) had untolerated")


async def test_a_bound_pod_is_judged_as_if_it_had_left_its_node(world):
    await world.add(node("a"), node("b", "8"), pod("p", "4", on="a"))
    explanation = await world.scheduler.explain(await world.pod("p"))
    assert [each.feasible for each in explanation.nodes] == [True, True]
    assert (explanation.best, explanation.nodes[0].scores["TaintToleration"]) == (["b"], 300)
    assert world.parts.cache.nodes["a"].requested == {"cpu": 4000}


async def test_victims_are_named_and_nothing_is_touched(world):
    await world.add(node("a"), node("b"), pod("low", "4", on="a", priority=1), pod("middle", "4", on="b", priority=5))
    world.plane.requests.clear()
    preemption = (await world.scheduler.explain(pod("urgent", priority=10))).preemption
    await world.settle()
    assert (preemption.node, list(map(name_of, preemption.victims))) == ("a", ["low"])
    assert preemption.why == "its most important victim has the lowest priority"
    assert (world.plane.requests, world.parts.nominations.by_node) == ([], {})


async def test_a_pod_that_would_not_be_tried_says_why(world):
    await world.add(node("a"))
    gated = await world.scheduler.explain(pod("p", schedulingGates=[{"name": "quota"}]))
    assert (gated.held_by, gated.best) == ("waiting for scheduling gates: [quota]", ["a"])
    assert "'other'" in (await world.scheduler.explain(pod("p", schedulerName="other"))).held_by
