"""The record of where each kubelet listens."""

import json
from pathlib import Path

import pytest

from kubette.api.requests import ADMIN, Request, User
from kubette.server.kubelets.joined import COLLECTION, endpoint_of, note_write
from kubette.store import Store

KUBELET = User("system:node:real", ("system:nodes",))


def node(name="real", uid="UID", address="10.250.0.1"):
    addresses = [{"type": "Hostname", "address": name}, {"type": "InternalIP", "address": address}]
    status = {"addresses": addresses, "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}}}
    return {"metadata": {"name": name, "uid": uid}, "status": status}


@pytest.fixture
async def store():
    """With a record of format 1."""
    store = Store()
    await store.put("nodes", node(), 0)
    await store.put(COLLECTION, json.loads((Path(__file__).parent / "fixtures/kubelet-v1.json").read_text()), 0)
    return store


async def test_a_record_holds_only_for_the_node_that_made_it(store):
    assert endpoint_of(store.cache, node()) == ("10.250.0.1", 10250)
    assert endpoint_of(store.cache, node(uid="a later node of that name")) is None


@pytest.mark.parametrize(
    ("user", "options", "address"),
    [
        (KUBELET, {}, "10.250.0.2"),
        (KUBELET, {"dryRun": "All"}, "10.250.0.1"),
        (ADMIN, {}, "10.250.0.1"),
        (User("system:node:other", ("system:nodes",)), {}, "10.250.0.1"),
        (User("system:node:real"), {}, "10.250.0.1"),
    ],
)
async def test_only_the_nodes_own_write_moves_its_address(store, user, options, address):
    moved = node(address="10.250.0.2")
    await note_write(store, Request("patch", user=user, options=options), moved)
    assert endpoint_of(store.cache, moved) == (address, 10250)


async def test_the_record_of_a_deleted_node_goes_when_another_joins(store):
    await store.remove("nodes", store.cache.get("nodes", "", "real"))
    other = await store.put("nodes", node("other"), 0)
    await note_write(store, Request("create", user=User("system:node:other", ("system:nodes",))), other)
    assert [record["metadata"]["name"] for record in store.cache.list(COLLECTION)] == ["other"]
