"""Scheduler extenders, against a real HTTP server."""

import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from kubette.api.errors import InputError
from kubette.api.objects import condition_of, name_of
from kubette.api.resources import PODS
from tests.scheduler.objects import node, pod

FPGA = "example.com/fpga"


class Extender:
    """`answers` has a function for each verb. `calls` lists each verb with its arguments."""

    def __init__(self):
        self.answers, self.calls, self.url = {}, [], ""

    async def handle(self, request):
        verb, arguments = request.match_info["verb"], await request.json()
        self.calls.append((verb, arguments))
        answer = self.answers[verb](arguments)
        answer = await answer if asyncio.iscoroutine(answer) else answer
        return answer if isinstance(answer, web.Response) else web.json_response(answer)

    def config(self, **fields):
        verbs = {f"{verb}Verb": verb for verb in self.answers}
        return {"extenders": [{"urlPrefix": self.url, "nodeCacheCapable": True, "weight": 1, **verbs, **fields}]}


@pytest.fixture
async def extender():
    made, app = Extender(), web.Application()
    app.router.add_post("/scheduler/{verb}", made.handle)
    async with TestServer(app) as server:
        made.url = str(server.make_url("/scheduler"))
        yield made


async def test_it_filters_the_nodes_that_the_plugins_passed(world, extender):
    extender.answers["filter"] = lambda _: {"nodenames": ["c"], "failedNodes": {"b": "no license"}}
    await world.start(extender.config())
    await world.add(node("a", cpu="1"), node("b", cpu="64"), node("c"), pod("one", "2"))
    assert await world.node_of("one") == "c"
    ((_, arguments),) = extender.calls
    assert (name_of(arguments["Pod"]), arguments["NodeNames"]) == ("one", ["b", "c"])


async def test_without_a_node_cache_it_gets_and_returns_whole_nodes(world, extender):
    extender.answers["filter"] = lambda given: {"Nodes": {"items": given["Nodes"]["items"][1:]}}
    await world.start(extender.config(nodeCacheCapable=False))
    await world.add(node("a", cpu="64"), node("b"), pod("one"))
    assert await world.node_of("one") == "b"


async def test_its_reasons_are_in_the_refusal_and_a_change_wakes_the_pod(world, extender):
    def only_b(given):
        return {"NodeNames": [name for name in given["NodeNames"] if name == "b"], "FailedNodes": {"a": "no license"}}

    extender.answers["filter"] = only_b
    await world.start(extender.config())
    await world.add(node("a"), pod("one"))
    assert (await world.refusal("one")).startswith("0/1 nodes are available: 1 no license.")
    await world.add(node("b"))
    await world.advance(10)
    assert await world.node_of("one") == "b"


async def test_its_weighted_scores_outweigh_the_plugins(world, extender):
    extender.answers["prioritize"] = lambda _: [{"Host": "small", "Score": 10}, {"Host": "large", "Score": 0}]
    await world.start(extender.config(weight=5))
    await world.add(node("small", cpu="2"), node("large", cpu="64"), pod("one"))
    assert await world.node_of("one") == "small"


async def test_it_binds_in_place_of_the_scheduler(world, extender):
    async def bind(given):
        binding = {"metadata": {"name": given["PodName"]}, "target": {"name": given["Node"]}}
        await world.client.call("create", PODS, given["PodNamespace"], given["PodName"], "binding", binding)
        return {}

    extender.answers["bind"] = bind
    await world.start(extender.config())
    await world.add(node("a"), pod("one"))
    assert await world.node_of("one") == "a"
    assert not world.calls("create", subresource="binding")


async def test_it_chooses_among_the_candidates_for_preemption(world, extender):
    extender.answers["preempt"] = lambda given: {"NodeNameToMetaVictims": {"b": given["NodeNameToMetaVictims"]["b"]}}
    await world.start(extender.config())
    await world.add(node("a"), node("b"), pod("least", "4", on="a", priority=1), pod("low", "4", on="b", priority=2))
    await world.add(pod("high", "4", priority=9))
    await world.advance(10)
    assert await world.placement() == {"least": "a", "high": "b"}


async def test_it_sees_only_pods_that_ask_for_its_resources_which_nodes_need_not_offer(world, extender):
    extender.answers["filter"] = lambda given: {"NodeNames": given["NodeNames"]}
    await world.start(extender.config(managedResources=[{"name": FPGA, "ignoredByScheduler": True}]))
    await world.add(node("a"), pod("plain"), pod("fpga", wants={FPGA: "1"}))
    assert await world.placement() == {"plain": "a", "fpga": "a"}
    assert [name_of(arguments["Pod"]) for _, arguments in extender.calls] == ["fpga"]


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (lambda _: web.Response(status=500), "failed filter with extender at URL"),
        (lambda _: web.Response(text="<html>"), "is not JSON"),
        (lambda _: {"NodeNames": "a"}, "is not valid"),
        (lambda _: {"NodeNames": ["elsewhere"]}, 'claims a filtered node "elsewhere"'),
        (lambda _: {"Error": "out of licenses"}, "out of licenses"),
    ],
)
async def test_its_failure_is_the_pods_error_unless_it_is_ignorable(world, extender, answer, said):
    extender.answers["filter"] = answer
    await world.start(extender.config())
    await world.add(node("a"), pod("one"))
    condition = condition_of(await world.pod("one"), "PodScheduled")
    assert condition["reason"] == "SchedulerError" and said in condition["message"]
    await world.start(extender.config(ignorable=True))
    assert await world.node_of("one") == "a"


async def test_a_node_that_fills_while_it_is_asked_is_not_overcommitted(world, extender):
    async def fill(given):
        await world.create(pod("sudden", "4", on="a"))
        while "a" not in {each.name for each in world.parts.cache.placed.values()}:
            await asyncio.sleep(0)
        return {"NodeNames": given["NodeNames"]}

    extender.answers["filter"] = fill
    await world.start(extender.config())
    await world.add(node("a"), pod("one"))
    assert "Insufficient cpu" in await world.refusal("one")


async def test_an_unreadable_certificate_is_an_error_at_the_start(world, tmp_path):
    broken = {"urlPrefix": "https://127.0.0.1", "tlsConfig": {"caFile": str(tmp_path / "missing")}}
    with pytest.raises(InputError, match="tlsConfig of the extender"):
        await world.start({"extenders": [broken]})
