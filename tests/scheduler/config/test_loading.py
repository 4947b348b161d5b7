import re

import pytest

from kubette.api.errors import InputError
from kubette.scheduler import Plugin
from kubette.scheduler.config.loading import default_config, lease_for, load_config
from tests.scheduler.objects import REQUIRED, ZONE, among, manifest, node, pod, profile, shape

HEADER = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"


def test_a_file_sets_profiles_weights_backoff_and_the_lease(tmp_path):
    (path := tmp_path / "scheduler.yaml").write_text(
        HEADER
        + """
podMaxBackoffSeconds: 60
leaderElection: {resourceName: mine, leaseDuration: 1m30s}
profiles:
- schedulerName: packer
  pluginConfig:
  plugins:
    score: {enabled: [{name: ImageLocality, weight: 9}], disabled: [{name: TaintToleration}]}
    multiPoint: {enabled: [{name: NodeAffinity, weight: 4}], disabled: [{name: PodTopologySpread}]}
"""
    )
    config = load_config(path)
    [packer] = config.profiles
    assert (packer.name, config.max_backoff) == ("packer", 60)
    assert (packer.weights["ImageLocality"], packer.weights["NodeAffinity"], packer.weights["InterPodAffinity"]) == (
        9,
        4,
        2,
    )
    assert "TaintToleration" in set(packer.plugins["filter"]) - set(packer.plugins["score"])
    assert "PodTopologySpread" not in packer.plugin_names
    assert (lease_for(config).name, lease_for(config).lease_seconds) == ("mine", 90)


def test_a_scheduler_contends_for_the_lease_of_those_that_schedule_the_same_pods():
    assert [lease_for(default_config(name)).name for name in ("default-scheduler", "mine")] == [
        "kube-scheduler",
        "mine",
    ]


def test_plugins_named_at_a_point_run_before_the_other_defaults():
    config = load_config(profile(filter={"enabled": [{"name": "NodePorts"}, {"name": "NodeName"}]}))
    assert config.profiles[0].plugins["filter"][:3] == ("NodePorts", "NodeName", "NodeUnschedulable")


def arguments(plugin, **args):
    return profile(args={plugin: args})


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ({"profles": []}, "unknown field `profles`"),
        ({"kind": "Policy"}, "Invalid enum value 'Policy' - at `$.kind`"),
        ({"extenders": [{"urlPrefix": "127.0.0.1"}]}, "urlPrefix"),
        ({"podInitialBackoffSeconds": 20}, "podMaxBackoffSeconds must be at least"),
        ({"leaderElection": {"leaseDuration": "soon"}}, "'soon' is not a duration"),
        ({"profiles": [{"schedulerName": "a"}, {"schedulerName": "a"}]}, "schedulerName 'a' is listed twice"),
        ({"profiles": [{"schedulerName": "a"}, {}]}, "each needs a schedulerName"),
        (profile("NodeResourceFit"), "unknown plugin 'NodeResourceFit'; did you mean NodeResourcesFit?"),
        (profile(disabled=["Preemption"]), "did you mean DefaultPreemption?"),
        (profile("no_such_module:Plugin"), "cannot import plugin 'no_such_module:Plugin': ModuleNotFoundError"),
        (profile("json:JSONDecoder"), "is not a subclass of kubette.scheduler.Plugin"),
        (profile("kubette.scheduler:Plugin"), "has none of the methods pre_enqueue, "),
        (profile("NodePorts", "NodePorts"), "plugin 'NodePorts' is listed twice"),
        (profile(disabled=["*"]), "exactly one queueSort plugin"),
        (profile(disabled=["DefaultBinder"]), "at least one bind plugin"),
        (profile(preBind={"enabled": [{"name": "NodePorts"}]}), "plugin 'NodePorts' does not extend preBind"),
        (
            arguments("NodeResourcesFit", strategy={}),
            "args of NodeResourcesFit: Object contains unknown field `strategy`",
        ),
        (arguments("NodeResourcesFit", kind="NodeAffinityArgs"), "cannot be of kind 'NodeAffinityArgs'"),
        (arguments("NodeResourcesFit", scoringStrategy=shape((50, 1), (50, 2))), "increasing order"),
        (arguments("DefaultPreemption", minCandidateNodesPercentage=101), "<= 100"),
        (arguments("DefaultPreemption", minCandidateNodesAbsolute=-1), ">= 0"),
        (arguments("DefaultPreemption", minCandidateNodesPercentage=0, minCandidateNodesAbsolute=0), "both be zero"),
    ],
)
def test_a_mistake_is_named(content, problem):
    with pytest.raises(InputError, match=re.escape(problem)):
        load_config(content)


@pytest.mark.parametrize(
    ("text", "problem"), [("", "found 0 documents"), ("[1]", "Expected `object`"), ("a: 1", "`a`")]
)
def test_a_file_that_is_no_configuration_is_named(tmp_path, text, problem):
    (path := tmp_path / "scheduler.yaml").write_text(text)
    with pytest.raises(InputError, match=f"scheduler.yaml: .*{problem}"):
        load_config(path)


def test_a_filter_cannot_be_async(named):
    class Slow(Plugin):
        async def filter(self, state, pod, node):
            return None

    with pytest.raises(InputError, match="filter must not be async"):
        load_config(profile(named(Slow)))


@pytest.mark.parametrize(
    ("strategy", "score"),
    [
        ({"type": "LeastAllocated"}, 37),
        ({"type": "MostAllocated"}, 62),
        ({"type": "MostAllocated", "resources": [{"name": "cpu", "weight": 3}, {"name": "memory"}]}, 68),
        (shape((0, 10), (90, 0)), 31),  # 17 and 45: a falling slope rounds toward zero
        (shape((60, 0), (100, 10)), 37),  # memory scores 0, and so is left out
    ],
)
async def test_each_scoring_strategy_rounds_as_upstream_does(world, strategy, score):
    await world.start(arguments("NodeResourcesFit", scoringStrategy=strategy))
    await world.add(node("a", offers={"memory": "10000"}))
    [verdict] = (await world.scheduler.explain(pod("p", "3", wants={"memory": "5000"}))).nodes
    assert (verdict.scores["NodeResourcesFit"], verdict.scores["NodeResourcesBalancedAllocation"]) == (score, 87)


async def test_ignored_resources_and_added_affinity(world):
    ignored, added = {"ignoredResourceGroups": ["example.com"]}, {"addedAffinity": {REQUIRED: among("pool", "batch")}}
    await world.start(profile(args={"NodeResourcesFit": ignored, "NodeAffinity": added}))
    await world.add(node("general"))
    await world.add(pod("p", wants={"example.com/dongle": "1"}))
    assert "1 node(s) didn't match scheduler-enforced node affinity" in await world.refusal("p")
    await world.add(node("batch", labels={"pool": "batch"}))
    assert await world.node_of("p") == "batch"


async def test_default_constraints_take_their_selector_from_the_pods_service(world):
    constraints = [{"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]
    await world.start(arguments("PodTopologySpread", defaultingType="List", defaultConstraints=constraints))
    await world.add(
        manifest("v1", "Service", "web", spec={"selector": {"app": "web"}, "ports": [{"port": 80}]}), node("a")
    )
    await world.add(pod("member", labels={"app": "web"}), pod("loner"))
    assert await world.placement() == {"member": None, "loner": "a"}
