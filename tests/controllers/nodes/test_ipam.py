from kubette.api import errors
from kubette.controllers.nodes import ipam
from tests.controllers.stage import add, node, reasons, settled, start


async def cidr_of(plane, machine):
    return (await settled(plane, machine))["spec"].get("podCIDR")


async def test_nodes_get_ranges_that_overlap_no_other(plane):
    await plane.create(node("given") | {"spec": {"podCIDR": "10.244.0.0/23"}})
    first = await plane.create(node("first"))
    controllers = await start(plane, "nodeipam")
    await controllers.stop()
    second = await plane.create(node("second"))
    await start(plane, "nodeipam")
    assert [await cidr_of(plane, each) for each in (first, second)] == ["10.244.2.0/24", "10.244.3.0/24"]


async def test_a_range_whose_write_lost_its_reply_is_not_given_twice(plane):
    nodes = [await plane.create(node(name)) for name in "ab"]
    plane.pause_watches("nodes")
    plane.fail(errors.ReplyLost(), after=True, verb="patch", plural="nodes")
    await start(plane, "nodeipam")
    plane.resume_watches("nodes")
    assert [await cidr_of(plane, each) for each in nodes] == ["10.244.0.0/24", "10.244.1.0/24"]


async def test_with_no_range_left_a_node_waits_for_one(plane, monkeypatch):
    monkeypatch.setattr(ipam, "BLOCKS", range(ipam.FIRST_BLOCK, ipam.FIRST_BLOCK + 1))
    await start(plane, "nodeipam")
    first, second = await add(plane, node("first")), await add(plane, node("second"))
    assert (await cidr_of(plane, second), await reasons(plane, second)) == (None, ["CIDRNotAvailable"])
    await plane.delete(first)
    assert await cidr_of(plane, second) == "10.244.0.0/24"
