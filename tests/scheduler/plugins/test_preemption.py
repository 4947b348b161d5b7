import copy
import itertools

import pytest

from kubette.api.errors import internal
from kubette.api.objects import condition_of, name_of
from kubette.api.resources import PODS
from kubette.scheduler import Plugin, PodInfo, Status
from kubette.scheduler.plugins.preemption import plugin as preemption
from kubette.telemetry.logs import Lazy
from tests.scheduler.objects import REQUIRED, budget, node, pod, profile, term

GUARDED = {"app": "guarded"}
SLOW = {"terminationGracePeriodSeconds": 30}


def post_filters(*names):
    return profile(postFilter={"disabled": [{"name": "*"}], "enabled": [{"name": name} for name in names]})


def answering(named, calls, name, status):
    def post_filter(self, state, pod, rejections):
        calls.append((name, {node: each.reasons for node, each in rejections.items()}))
        return status

    return named(type(name, (Plugin,), {"post_filter": post_filter}))


async def full_node(world, **victim):
    await world.add(node("a"), pod("victim", "4", on="a", **victim))


async def test_post_filters_run_in_order_until_one_succeeds_and_that_binds_nothing(world, named):
    """Preemption is a PostFilter plugin, and follows that extension point's rules (kubernetes#91314)."""
    calls = []
    answers = {"X": Status.unschedulable("no"), "Y": Status().nominating("a"), "Z": Status()}
    await world.start(post_filters(*(answering(named, calls, *each) for each in answers.items())))
    await full_node(world)
    await world.add(pod("p"))
    assert calls == [(name, {"a": ("Insufficient cpu",)}) for name in "XY"]
    assert (await world.nomination("p"), await world.node_of("p")) == ("a", None)


@pytest.mark.parametrize(
    ("first", "ran", "text"),
    [
        (Status.unresolvable("never"), "X", "never"),
        (Status.unschedulable("no"), "XY", "no, nor I"),
        (Status.error("broken"), "X", 'running PostFilter plugin "plugins_under_test:X": broken'),
    ],
)
async def test_only_unschedulable_passes_on_to_the_next_post_filter(world, named, first, ran, text):
    """Preemption is a PostFilter plugin, and follows that extension point's rules (kubernetes#91314)."""
    calls = []
    names = answering(named, calls, "X", first), answering(named, calls, "Y", Status.unschedulable("nor I"))
    await world.start(post_filters(*names))
    await full_node(world)
    await world.add(pod("p"))
    assert "".join(name for name, _ in calls) == ran
    assert await world.refusal("p") == f"0/1 nodes are available: 1 Insufficient cpu. {text}"


async def test_no_post_filter_runs_if_a_node_fits_or_a_filter_raises(world, named):
    """Preemption is a PostFilter plugin, and follows that extension point's rules (kubernetes#91314)."""

    class Raises(Plugin):
        def filter(self, state, pod, node):
            assert pod.name == "fits"

    calls = []
    await world.start(profile(named(Raises), answering(named, calls, "X", Status())))
    await world.add(node("a"))
    await world.add(pod("fits"), pod("raises"))
    assert (await world.placement(), calls) == ({"fits": "a", "raises": None}, [])


async def test_nothing_is_deleted_with_preemption_disabled_or_declined(world):
    """Preemption is a PostFilter plugin, and follows that extension point's rules (kubernetes#91314)."""
    await full_node(world)
    await world.start(profile(disabled=["DefaultPreemption"]))
    await world.add(pod("urgent", priority=10))
    assert await world.placement() == {"victim": "a", "urgent": None}
    await world.start()
    assert await world.placement() == {"urgent": "a"}


async def test_a_node_whose_victims_break_no_budget_is_preferred(world):
    """Preemption respects PodDisruptionBudgets where it can, but is not stopped by them (kubernetes#56178)."""
    await world.add(node("a"), node("b"), budget("guard", GUARDED, 0))
    await world.add(pod("protected", "4", on="a", priority=1, labels=GUARDED), pod("plain", "4", on="b", priority=5))
    await world.add(pod("urgent", priority=10))
    assert await world.placement() == {"protected": "a", "urgent": "b"}


async def test_a_protected_pod_is_deleted_directly_if_there_is_no_other_way(world):
    """Preemption respects PodDisruptionBudgets where it can, but is not stopped by them (kubernetes#56178)."""
    await world.add(budget("guard", GUARDED, 0))
    await full_node(world, priority=1, labels=GUARDED)
    await world.add(pod("urgent", priority=10))
    assert await world.placement() == {"urgent": "a"}
    assert not world.calls("create", subresource="eviction")


async def test_within_a_node_the_protected_pod_is_spared_first(world):
    """Preemption respects PodDisruptionBudgets where it can, but is not stopped by them (kubernetes#56178)."""
    await world.add(node("a"), budget("guard", GUARDED, 0))
    await world.add(pod("protected", "2", on="a", priority=1, labels=GUARDED), pod("plain", "2", on="a", priority=5))
    await world.add(pod("urgent", "2", priority=10))
    assert await world.placement() == {"protected": "a", "urgent": "a"}


@pytest.mark.parametrize(("disrupted", "violations"), [([], 2), (["a-0"], 1)])
async def test_each_node_spends_its_own_copy_of_a_budget(world, disrupted, violations):
    """Preemption respects PodDisruptionBudgets where it can, but is not stopped by them (kubernetes#56178)."""
    await world.add(node("a"), node("b"), budget("guard", GUARDED, 1, disrupted))
    await world.add(*(pod(f"{name}-{n}", on=name, labels=GUARDED) for name in "ab" for n in range(3)))
    candidates = (await world.scheduler.explain(pod("urgent", "4", priority=10))).preemption.candidates
    assert {each.node_name: each.violations for each in candidates} == {"a": violations, "b": 2}


@pytest.mark.parametrize(
    ("on_a", "on_b", "why"),
    [
        ([(1, 2), (1, 2)], [(2, 2)], "lowest priority"),
        ([(2, 2), (0, 2)], [(2, 2), (1, 2)], "lowest sum of priorities"),
        ([(2, 2)], [(2, 2), (0, 2)], "lowest sum of priorities"),
        ([(2, 3), (1, 1)], [(2, 2), (1, 4)], "started last"),
    ],
)
async def test_ties_between_nodes_are_broken_rule_by_rule(world, on_a, on_b, why):
    await world.add(node("b"), node("a"))
    for name, pods in (("a", on_a), ("b", on_b)):
        for n, (priority, hour) in enumerate(pods):
            status = {"startTime": f"2025-01-01T0{hour}:00:00Z"}
            await world.add({**pod(f"{name}-{n}", on=name, priority=priority), "status": status})
    urgent = pod("urgent", "4", priority=10)
    assert why in (await world.scheduler.explain(urgent)).preemption.why
    await world.add(urgent)
    assert await world.node_of("urgent") == "a"


async def test_a_pod_is_preempted_for_its_anti_affinity(world):
    await world.add(node("a"), pod("rival", on="a", labels=GUARDED), pod("bystander", on="a"))
    await world.add(pod("urgent", priority=10, affinity={"podAntiAffinity": {REQUIRED: [term(GUARDED)]}}))
    assert await world.placement() == {"bystander": "a", "urgent": "a"}


async def default_preemption(world):
    return (await world.scheduler.ready()).profiles["default-scheduler"].plugins["DefaultPreemption"]


async def test_the_sample_is_a_tenth_of_the_nodes_but_at_least_a_hundred(world):
    """Preemption looks at a sample of the nodes, not at all of them (kubernetes#94814)."""
    plugin = await default_preemption(world)
    assert [plugin.wanted_candidates(count) for count in (50, 1000, 5000)] == [50, 100, 500]


@pytest.mark.parametrize(
    ("offset", "protected", "simulated", "chosen"),
    [(950, 0, [*range(950, 1000), *range(50)], "n950"), (0, 150, list(range(151)), "n150")],
)
async def test_the_scan_wraps_and_stops_at_enough_candidates_if_one_is_clean(
    world, monkeypatch, offset, protected, simulated, chosen
):
    """Preemption looks at a sample of the nodes, not at all of them (kubernetes#94814)."""
    await world.add(budget("guard", GUARDED, 0))
    for n in range(1000):  # straight into the cache, as the API would take seconds
        resident = pod(f"low-{n}", "4", on=f"n{n}", labels=GUARDED if n < protected else None)
        resident["metadata"] |= {"uid": str(n), "namespace": "default"}
        world.parts.cache.set_node(node(f"n{n}"))
        world.parts.cache.place(PodInfo(resident), f"n{n}")
    seen, select = [], preemption.select_victims
    monkeypatch.setattr(preemption, "select_victims", lambda f, node, b: seen.append(node.row) or select(f, node, b))
    monkeypatch.setattr((await default_preemption(world))._random, "randrange", lambda count: offset)
    world.plane.hold(verb="patch", name=f"low-{chosen[1:]}")
    await world.add(pod("urgent", priority=10))
    assert (seen, await world.nomination("urgent")) == (simulated, chosen)


async def test_a_node_that_arrives_after_filter_is_not_nominated_and_wakes_the_pod(world, named):
    """Preemption must see the same nodes as Filter did (kubernetes#72895)."""
    tried = []

    class AddsNode(Plugin):
        def pre_filter(self, state, pod):
            tried.append((pod.name, sum(not each.obj["spec"].get("taints") for each in self.handle.nodes())))

        def post_filter(self, state, pod, rejections):
            if len(tried) == 1:
                world.plane.scope.spawn(world.create(node("new", "1")), "a node arrives")
            return Status.unschedulable()

    await world.stop()
    await world.create(node("a"), pod("resident", "4", on="a"), *(pod(f"p{n:02}") for n in range(40)))
    name = named(AddsNode)
    await world.start(profile(name, postFilter={"enabled": [{"name": name}]}))
    first_to_see_it = next(name for name, nodes in tried if nodes == 2)
    assert [name for name, where in (await world.placement()).items() if where == "new"] == [first_to_see_it]
    assert not any("nominatedNodeName" in each["status"] for each in await world.client.list(PODS))
    assert not world.calls("delete")
    assert [nodes for name, nodes in tried if name == "p00"] == [1, 2]


async def nominated_but_unseen(world):
    """H has preempted a pod that is still terminating, and no write of its nomination has landed."""
    await full_node(world, **SLOW)
    world.plane.hold(verb="patch", name="high", user_agent="scheduler")
    await world.add(pod("high", "4", priority=100))
    assert await world.nomination("high") is None


async def victim_goes_while_high_backs_off(world, rival):
    world.plane.pause_watches("pods")
    await world.delete("victim")
    await world.add(rival)
    world.plane.resume_watches("pods")
    await world.settle()


@pytest.mark.parametrize("relabelled", [False, True])
@pytest.mark.parametrize("priority", [50, 100])
async def test_a_nomination_counts_before_it_is_written(world, priority, relabelled):
    """A nominated pod keeps its room before its status says so (kubernetes#72504)."""
    await nominated_but_unseen(world)
    if relabelled:
        await world.patch("high", {"metadata": {"labels": {"touched": "yes"}}})
    await victim_goes_while_high_backs_off(world, pod("low", priority=priority))
    assert "1 Insufficient cpu" in await world.refusal("low")
    assert [each.name for each in world.parts.cache.nodes["a"].pods] == ["high"]


async def test_a_pod_of_higher_priority_may_take_a_nominated_node(world):
    """A nominated pod keeps its room before its status says so (kubernetes#72504)."""
    await nominated_but_unseen(world)
    await victim_goes_while_high_backs_off(world, pod("higher", priority=200))
    assert await world.placement() == {"high": None, "higher": "a"}


async def test_nominations_are_rebuilt_from_status_before_the_first_cycle(world):
    """A nominated pod keeps its room before its status says so (kubernetes#72504)."""
    await full_node(world, **SLOW)
    await world.add(pod("high", "4", priority=100))
    await world.stop()
    await world.delete("victim")
    await world.add(pod("an-equal", priority=100))
    await world.start()
    assert await world.placement() == {"an-equal": None, "high": "a"}


async def test_deleting_a_nominated_pod_wakes_those_that_left_room_for_it(world):
    await world.add(node("a"), pod("victim", "2", on="a", **SLOW), pod("high", "4", priority=100))
    await world.add(pod("low"))
    assert await world.node_of("low") is None
    await world.delete("high")
    assert await world.node_of("low") == "a"


async def test_a_more_urgent_preemptor_takes_over_a_nomination(world):
    await full_node(world, **SLOW)
    await world.add(pod("high", "4", priority=100))
    await world.add(pod("higher", "4", priority=200))
    assert (await world.nomination("high"), await world.nomination("higher")) == (None, "a")
    await world.delete("victim")
    assert await world.placement() == {"high": None, "higher": "a"}


@pytest.mark.parametrize("change", ["relabelled", "deleted"])
async def test_a_simulation_keeps_one_version_of_a_nominated_pod(world, named, change):
    """Preemption's simulations work on copies, which updates and deletions must not corrupt (kubernetes#116439)."""
    records = []

    async def meddle():
        await world.client.patch(PODS, "default", "high", {"metadata": {"labels": {"v": "2"}}})
        if change == "deleted":
            await world.client.delete(PODS, "default", "high")

    class Meddles(Plugin):
        def filter(self, state, pod, node):
            return None

        def add_pod(self, state, pod, other, node):
            if other.name == "high":
                if not records:
                    world.plane.scope.spawn(meddle(), "meddling")
                records.append(other)

    await world.start(profile(named(Meddles)))
    await full_node(world, **SLOW)
    await world.add(pod("high", "4", priority=100, labels={"v": "1"}))
    await world.add(pod("rival", "4", priority=100))
    assert records[0].labels == records[0].obj["metadata"]["labels"] == {"v": "1"}
    nominated = [(each.name, dict(each.labels)) for each in world.parts.nominations.by_node["a"].values()]
    assert nominated == ([("high", {"v": "2"})] if change == "relabelled" else [("rival", {})])


async def test_a_preemptor_deleted_during_its_cycle_leaves_no_nomination(world):
    """Preemption's simulations work on copies, which updates and deletions must not corrupt (kubernetes#116439)."""
    await full_node(world, **SLOW)
    report = world.plane.hold(verb="patch", name="high")
    await world.add(pod("high", "4", priority=100))
    await world.delete("high")
    report.release()
    await world.settle()
    assert not world.parts.nominations.by_node


async def test_a_simulation_leaves_the_cache_as_it_was(world):
    """Preemption's simulations work on copies, which updates and deletions must not corrupt (kubernetes#116439)."""
    await world.add(node("a"), pod("x", "2", on="a", labels=GUARDED), pod("y", "2", on="a"))
    world.plane.hold(verb="patch", times=-1)
    cached = world.parts.cache.nodes["a"]
    before = copy.deepcopy((cached.requested, cached.held, [each.obj for each in cached.pods]))
    await world.add(pod("urgent", "3", priority=10, affinity={"podAntiAffinity": {REQUIRED: [term(GUARDED)]}}))
    assert world.parts.nominations.by_node
    assert (cached.requested, cached.held, [each.obj for each in cached.pods]) == before


AMOUNTS = {"cpu": "1", "memory": "1Gi"}
QOS = {"BestEffort": {}, "Burstable": {"requests": AMOUNTS}, "Guaranteed": {"limits": AMOUNTS}}


@pytest.mark.parametrize(("victim_class", "preemptor_class"), list(itertools.permutations(QOS, 2)))
async def test_the_victims_patch_holds_one_condition_and_precedes_its_deletion(world, victim_class, preemptor_class):
    """Marking a victim must not send fields that the API server would refuse (kubernetes#126691)."""
    running = {"phase": "Running", "podIP": "10.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]}
    victim = {**pod("victim", on="a", container={"resources": QOS[victim_class]}), "status": running}
    await world.add(node("a", offers={"pods": "1"}), victim)
    before, deletion = (await world.pod("victim"))["status"], world.plane.hold(verb="delete")
    await world.add(pod("urgent", priority=10, container={"resources": QOS[preemptor_class]}))
    [patch] = [call.body for call in world.calls("patch", subresource="status") if call.name == "victim"]
    [condition] = patch["status"]["conditions"]
    assert patch == {"status": {"conditions": [condition]}}
    assert (condition["type"], condition["status"], condition["reason"]) == (
        "DisruptionTarget",
        "True",
        "PreemptionByScheduler",
    )
    assert condition["message"] == "default-scheduler: preempting to accommodate a higher priority pod"
    marked = await world.pod("victim")
    assert {**marked["status"], "conditions": [condition_of(marked, "Ready")]} == before
    assert condition_of(marked, "DisruptionTarget")
    deletion.release()
    await world.settle()
    assert await world.placement() == {"urgent": "a"}
    [event] = await world.events("Preempted")
    assert event["message"] == f"Preempted by pod {(await world.pod('urgent'))['metadata']['uid']} on node a"


async def test_a_victim_that_cannot_be_marked_is_not_deleted_and_the_cluster_still_settles(world, logged):
    """Marking a victim must not send fields that the API server would refuse (kubernetes#126691)."""
    records = logged(0)
    await full_node(world)
    patches = world.plane.fail(internal("no"), verb="patch", name="victim", times=-1)
    await world.add(pod("urgent", priority=10))
    assert not world.calls("delete")
    assert {record["msg"] for record in records()} == {"Could not preempt a pod"}
    patches.release()
    await world.advance(11)
    assert await world.placement() == {"urgent": "a"}


async def test_a_victim_that_is_already_terminating_gets_no_call(world):
    """A preemptor must be requeued however its victims go (kubernetes#133167)."""
    await full_node(world, **SLOW)
    await world.client.delete(PODS, "default", "victim")
    await world.add(pod("urgent", priority=10))
    assert await world.nomination("urgent") == "a"
    assert not [
        call for call in world.calls("patch", subresource="status") + world.calls("delete") if call.name == "victim"
    ]
    await world.delete("victim")
    assert await world.placement() == {"urgent": "a"}


async def test_a_victim_that_vanishes_under_the_hold_does_not_strand_the_preemptor(world):
    """A preemptor must be requeued however its victims go (kubernetes#133167)."""
    await full_node(world)
    patch = world.plane.hold(verb="patch", name="victim")
    await world.add(pod("urgent", priority=10))
    await world.delete("victim")
    patch.release()
    await world.settle()
    assert await world.placement() == {"urgent": "a"}


async def test_the_preemptor_is_activated_when_every_victim_proves_to_be_gone(world):
    """A preemptor must be requeued however its victims go (kubernetes#133167)."""
    await full_node(world)
    patch = world.plane.hold(verb="patch", name="victim")
    await world.add(pod("urgent", priority=10))
    world.plane.pause_watches("pods")
    await world.delete("victim")
    patch.release()
    await world.settle()
    assert await world.failures("urgent") > 1
    world.plane.resume_watches("pods")
    await world.advance(11)
    await world.settle()
    assert await world.placement() == {"urgent": "a"}


async def test_the_last_victims_event_wakes_the_preemptor_before_the_call_returns(world):
    """A preemptor must be requeued however its victims go (kubernetes#133167)."""
    await full_node(world)
    reply = world.plane.hold(verb="delete", after=True)
    await world.add(pod("urgent", priority=10))
    assert (len(reply.caught), await world.placement()) == (1, {"urgent": "a"})


async def test_a_failed_deletion_lifts_the_hold_and_activates_the_preemptor(world, logged):
    """A preemptor must be requeued however its victims go (kubernetes#133167)."""
    logged(0)
    await full_node(world)
    world.plane.fail(internal("no"), verb="delete")
    await world.add(pod("urgent", priority=10))
    assert (len(world.calls("delete")), await world.placement()) == (2, {"urgent": "a"})


async def test_a_blocked_deletion_holds_up_no_other_pod_and_is_not_repeated(world):
    """A preemptor has one eviction in flight, and other pods do not wait for it (kubernetes#134730)."""
    await full_node(world)
    deletion = world.plane.hold(verb="delete", name="victim")
    await world.add(node("small", "1"), pod("urgent", "4", priority=10))
    await world.add(pod("other"), pod("neighbour", "0", on="a"))
    assert await world.node_of("other") == "small"
    await world.delete("other", "neighbour")
    assert [call.name for call in world.calls("delete")] == ["victim"]
    deletion.release()
    await world.settle()
    assert await world.placement() == {"urgent": "a"}


async def test_a_preemptor_does_not_preempt_again_while_its_victim_terminates(world):
    await world.add(node("a"), node("b"), pod("x", "4", on="a", **SLOW), pod("y", "4", on="b", priority=1, **SLOW))
    await world.add(pod("urgent", "4", priority=10), pod("bystander", "0", on="b", priority=10))
    await world.delete("bystander")
    assert (await world.refusal("urgent")).endswith("not eligible due to a terminating pod on the nominated node.")
    assert ([call.name for call in world.calls("delete")], await world.nomination("urgent")) == (["x"], "a")


async def test_a_victim_that_waits_at_permit_is_rejected_and_not_deleted(world, named):
    class Holds(Plugin):
        def permit(self, state, pod, node_name):
            return Status.wait(60) if pod.name == "victim" else None

    await world.start(profile(named(Holds)))
    await world.add(node("a"), pod("victim", "4"))
    await world.add(pod("urgent", "4", priority=10))
    assert await world.placement() == {"victim": None, "urgent": "a"}


async def test_a_burst_of_preemptors_evicts_no_more_than_it_needs(world):
    await world.add(*(node(f"n{n}") for n in range(12)))
    await world.add(*(pod(f"low-{n}", "900m", on=f"n{n % 12}") for n in range(48)))
    await world.add(*(pod(f"high-{n}", "3", priority=10) for n in range(6)))
    pods = await world.client.list(PODS)
    assert all("nodeName" in each["spec"] for each in pods)
    assert sum(name_of(each).startswith("low") for each in pods) == 48 - 6 * 3


async def test_preemptions_are_logged_with_one_message_and_references(world, logged):
    """The scheduler's logs are structured, and cost nothing below their level (kubernetes#105967)."""
    records = logged(2)
    await world.add(node("a"), pod("x", "2", on="a"), pod("y", "2", on="a"), pod("urgent", "4", priority=10))
    preemptions = [record for record in records() if "victim" in record]
    assert sorted(record["victim"]["name"] for record in preemptions) == ["x", "y"]
    assert {(each["msg"], each["preemptor"]["namespace"], each["node"]) for each in preemptions} == {
        ("Preempted a pod", "default", "a")
    }


@pytest.mark.parametrize(("verbosity", "scored"), [(2, []), (10, ["a", "b"])])
async def test_costly_values_are_logged_only_at_their_level(world, named, logged, verbosity, scored):
    """The scheduler's logs are structured, and cost nothing below their level (kubernetes#105967)."""
    note = 'a "quoted"\nline'

    class Logs(Plugin):
        def pre_filter(self, state, pod):
            self.handle.log(11, "Costly", value=Lazy(lambda: 1 / 0))
            self.handle.log(2, "Seen", pod=pod, note=note)

    await world.start(profile(named(Logs)))
    await world.add(node("a"), node("b"))
    records = logged(verbosity)
    await world.add(pod("p"))
    assert await world.node_of("p")
    assert [(each["pod"]["name"], each["note"]) for each in records() if each["msg"] == "Seen"] == [("p", note)]
    assert [each["node"]["name"] for each in records() if "score" in each] == scored


async def test_a_victim_frees_a_host_port_that_a_pod_which_stays_also_has(world):
    """Upstream does not count the holders of a port."""
    port = {"ports": [{"containerPort": 80, "hostPort": 80}]}
    await world.start()
    await world.add(node("a"), pod("low", on="a", container=port), pod("high", on="a", priority=10, container=port))
    await world.add(pod("p", priority=10, container=port))
    assert await world.node_of("p") == "a"
