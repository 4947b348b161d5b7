import importlib.metadata
from pathlib import Path

import pytest

import kubette.scheduler
from kubette.api.errors import InputError
from kubette.api.objects import annotations_of, condition_of
from kubette.api.resources import CONFIG_MAPS
from kubette.scheduler import Plugin, Status
from tests.scheduler.objects import manifest, node, pod, profile

EXAMPLES = Path(__file__).parents[3] / "examples" / "plugins"
GPU = "nvidia.com/gpu"
SYNC = ["pre_enqueue", "pre_filter", "filter", "pre_score", "score", "normalize_score", "reserve", "permit"]
ASYNC = ["pre_bind", "bind", "post_bind"]


def calling(name, action, methods):
    """A plugin that calls `action(method, pod)` and otherwise does as the base class does."""

    def sync(method):
        def hook(self, *arguments):
            return action(method, arguments[0 if method == "pre_enqueue" else 1]) or getattr(Plugin, method)(
                self, *arguments
            )

        return hook

    def asynchronous(method):
        async def hook(self, state, pod, node_name):
            return action(method, pod) or await getattr(Plugin, method)(self, state, pod, node_name)

        return hook

    return type(name, (Plugin,), {each: (asynchronous if each in ASYNC else sync)(each) for each in methods})


def binding_first(name):
    return profile(name, bind={"enabled": [{"name": name}]})


def test_the_public_names():
    assert kubette.scheduler.__all__ == ["CycleState", "Handle", "Hint", "NodeInfo", "Plugin", "PodInfo", "Status"]


async def test_the_extension_points_run_in_order(world, named):
    calls = []
    await world.add(node("a"), node("b"))
    await world.start(binding_first(named(calling("Spy", lambda method, pod: calls.append(method), SYNC + ASYNC))))
    await world.add(pod("p"))
    assert list(dict.fromkeys(calls)) == SYNC + ASYNC
    assert (calls.count("filter"), calls.count("score")) == (2, 2)
    assert await world.node_of("p")


@pytest.mark.parametrize("method", [*SYNC[1:], "pre_bind", "bind"])
async def test_a_plugin_that_raises_fails_that_pods_attempt_only(world, named, logged, method):
    def fail(called, pod):
        if (called, pod.name) == (method, "cursed"):
            raise KeyError("oops")

    records = logged(0)
    await world.add(node("a"), node("b", "1"))
    await world.start(binding_first(named(calling("Broken", fail, SYNC + ASYNC))))
    await world.add(pod("cursed"))
    await world.add(pod("fine", "4"))
    condition = condition_of(await world.pod("cursed"), "PodScheduled")
    assert condition["reason"] == "SchedulerError"
    assert condition["message"].endswith("plugin \"plugins_under_test:Broken\": KeyError: 'oops'")
    assert await world.placement() == {"cursed": None, "fine": "a"}
    assert "Traceback" in records()[0]["exception"]


@pytest.mark.parametrize(
    ("method", "answer", "problem"),
    [
        ("filter", True, "it returned True, which is neither None nor a Status"),
        ("filter", Status.wait(1), "it cannot answer Wait here"),
        ("score", 101, "101 is not a whole number from 0 to 100"),
        ("score", 0.5, "0.5 is not a whole number from 0 to 100"),
        ("normalize_score", [1], "one score for each node"),
    ],
)
async def test_a_wrong_answer_is_named(world, named, method, answer, problem):
    await world.add(node("a"), node("b"))
    await world.start(
        profile(named(calling("Wrong", lambda called, pod: called == method and answer, [method, "score"])))
    )
    await world.add(pod("p"))
    assert problem in await world.refusal("p")


async def test_unreserve_runs_in_reverse_for_every_plugin(world, named):
    undone = []

    class First(Plugin):
        def reserve(self, state, pod, node_name):
            return Status.unschedulable("taken")

        def unreserve(self, state, pod, node_name):
            undone.append(type(self).__name__)

    class Second(First):
        pass

    await world.add(node("a"))
    await world.start(profile(named(First), named(Second)))
    await world.add(pod("p"))
    assert (undone, await world.refusal("p")) == (["Second", "First"], "0/1 nodes are available: 1 taken.")
    assert not world.parts.cache.placed


async def test_a_plugin_reads_a_resource_and_is_woken_by_it(world, named):
    class Allowed(Plugin):
        reads = ["configmaps"]

        def pre_filter(self, state, pod):
            return Status.only(self.handle.get("configmaps", "default", self.args["list"])["data"]["nodes"].split())

        async def post_bind(self, state, pod, node_name):
            await self.handle.patch("pods", pod.namespace, pod.name, {"metadata": {"annotations": {"at": node_name}}})

    name = named(Allowed)
    await world.add(node("a"), node("b", "64"), manifest("v1", "ConfigMap", "allowed", data={"nodes": ""}))
    await world.start(profile(name, args={name: {"list": "allowed"}}))
    await world.add(pod("p"))
    assert f"node(s) didn't satisfy plugin {name}." in await world.refusal("p")
    await world.patch("allowed", {"data": {"nodes": "a"}}, CONFIG_MAPS)
    assert annotations_of(await world.pod("p")) == {"at": "a"}


async def test_preemption_consults_a_plugin_on_a_copy_of_its_state(world, named):
    class OneOfAKind(Plugin):
        def pre_filter(self, state, pod):
            state["rivals"] = {other.uid for each in self.handle.nodes() for other in each.pods if other.labels}

        def add_pod(self, state, pod, other, node):
            if other.labels:
                state["rivals"].add(other.uid)

        def remove_pod(self, state, pod, other, node):
            state["rivals"].discard(other.uid)

        def filter(self, state, pod, node):
            return Status.unschedulable("rivals") if state["rivals"] else None

    await world.add(node("a"), node("b"), pod("plain", on="a"), pod("rival", on="b", priority=5, labels={"kind": "x"}))
    await world.start(profile(named(OneOfAKind)))
    await world.add(pod("urgent", priority=10))
    assert await world.placement() == {"plain": "a", "urgent": "b"}


async def test_a_post_filter_can_ask_whether_a_pod_would_fit(world, named):
    class Advises(Plugin):
        def post_filter(self, state, pod, rejections):
            [only] = self.handle.nodes()
            return Status.unresolvable(*(each.name for each in only.pods if self.handle.fits(state, pod, only, [each])))

    await world.add(node("a"), pod("small", on="a"), pod("large", "3", on="a"))
    await world.start(profile(named(Advises)))
    await world.add(pod("p", "2"))
    assert (await world.refusal("p")).endswith("Insufficient cpu. large")


async def test_a_plugin_can_order_the_queue_even_with_keys_that_do_not_compare(world, named):
    class Smallest(Plugin):
        def queue_sort(self, pod):
            return pod.requests.get("cpu")

    await world.stop()
    await world.create(node("a"), pod("large", "4"), pod("small", "1"), pod("unsized", None))
    await world.start(profile(named(Smallest), disabled=["PrioritySort"]))
    assert await world.placement() == {"large": None, "small": "a", "unsized": "a"}


async def test_a_plugin_that_cannot_start_is_a_clear_error(world, named):
    class Picky(Plugin):
        def __init__(self, args, handle):
            super().__init__(args["needed"], handle)

        def filter(self, state, pod, node):
            return None

    with pytest.raises(InputError, match="cannot start plugin 'plugins_under_test:Picky': KeyError: 'needed'"):
        await world.start(profile(named(Picky)))


async def test_a_plugin_is_found_by_its_entry_point(world, monkeypatch, tmp_path):
    (info := tmp_path / "packing-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: packing\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[kubette.scheduler.plugins]\nPacking = gpu_packing:GpuPacking\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    assert importlib.metadata.version("packing") == "1.0"
    await world.start(profile(("Packing", 7)))
    await world.add(node("a"))
    assert (await world.scheduler.explain(pod("p"))).nodes[0].scores["Packing"] == 700


@pytest.fixture
async def examples(world, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    await world.start(EXAMPLES / "scheduler.yaml")
    return world


def member(number):
    return pod(f"member-{number}", "2", labels={"example.com/gang": "train", "example.com/gang-size": "3"})


async def test_a_gang_is_bound_when_its_last_member_arrives(examples):
    await examples.add(node("a"), node("b"), member(1), member(2))
    assert not any((await examples.placement()).values())
    await examples.add(member(3))
    assert all((await examples.placement()).values())


async def test_a_gang_that_does_not_fit_gives_its_room_up_and_returns_with_a_new_node(examples):
    await examples.add(node("a"), member(1), member(2), member(3))
    await examples.advance(100)
    await examples.add(pod("outsider", "4"))
    await examples.advance(100)
    assert await examples.placement() == {"member-1": None, "member-2": None, "member-3": None, "outsider": "a"}
    await examples.add(node("b", "8"))
    assert all((await examples.placement()).values())


async def test_gpu_pods_are_packed_and_other_pods_keep_off_their_nodes(examples):
    await examples.add(node("plain"), *(node(f"gpu-{n}", "64", offers={GPU: "4"}) for n in range(3)))
    await examples.add(*(pod(f"small-{n}", wants={GPU: "1"}) for n in range(4)), pod("web"))
    placed = await examples.placement()
    assert placed.pop("web") == "plain"
    assert len(set(placed.values())) == 1
