from kubette.controllers.workloads.daemon_plan import target_node
from tests.controllers.workloads import manifests as m


async def test_daemons_follow_nodes_as_they_come_change_and_go(stage):
    await stage.settled(m.daemon_set(template=m.template(nodeSelector={"gpu": "yes"})))
    first, second = await m.add_node(stage, "a", {"gpu": "yes"}), await m.add_node(stage, "b")
    await stage.settle()
    assert list(map(target_node, await stage.pods())) == ["a"]
    await stage.delete(first)
    await stage.change(second, {"metadata": {"labels": {"gpu": "yes"}}})
    assert list(map(target_node, await stage.pods())) == ["b"]


async def test_a_rolling_update_keeps_to_its_limits(stage):
    for name in "abcde":
        await m.add_node(stage, name)
    app = await stage.settled(m.daemon_set(updateStrategy=m.rolling(maxUnavailable="30%")))
    await stage.converge()
    await stage.change(app, m.with_image("two"))
    assert len(await stage.pods()) == 3
    await stage.converge()
    surging = {"template": m.template("three"), "updateStrategy": m.rolling(maxUnavailable=0, maxSurge=2)}
    await stage.change(app, {"spec": surging})
    assert len(await stage.pods()) == 7
    await stage.converge()
    assert [pod["spec"]["containers"][0]["image"] for pod in await stage.pods()] == ["three"] * 5


async def test_a_node_that_keeps_failing_its_daemon_waits_ever_longer(stage):
    await m.add_node(stage, "a")
    await stage.settled(m.daemon_set())
    waits = []
    for _ in range(4):
        await stage.end(*await stage.pods(), code=1)
        await stage.settle()
        waits.append(0)
        while not await stage.pods():
            await stage.advance(1)
            waits[-1] += 1
    assert waits == [0, 1, 2, 4]
