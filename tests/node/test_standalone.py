import json
from pathlib import Path

import pytest

from kubette.api.errors import ApiError, InputError
from kubette.api.objects import annotations_of, condition_of
from kubette.api.requests import MASTERS
from kubette.api.resources import NODES
from kubette.client.kubeconfig import Connection
from kubette.node.kubelet.nodes import AGENT_ANNOTATION
from kubette.node.remote.routing import RoutedStreams
from kubette.node.remote.standalone import Joining, join
from kubette.node.remote.wire import CALLER_NAME
from kubette.node.settings import NodeSettings
from kubette.server.auth.credentials import front_proxy_authority, issue
from tests.node.support import core, output_of, pod

SCRIPT = {"kubette.dev/script": "logs: far away, exec: {date: {stdout: today, exit_code: 7}}"}


async def joined(plane, name="far", **options):
    scope = plane.scope.child("standalone")
    connection = Connection("https://127.0.0.1:1", plane.identity.credentials.ca_certificate)
    await join(plane.client, scope, connection, Joining(name, **options), NodeSettings())
    await plane.settle()
    return scope


def call_as(rig, name=CALLER_NAME, groups=(MASTERS,), authority=None):
    credentials = rig.plane.identity.credentials
    pair = issue(authority or credentials.authority, name, groups=groups)
    rig.streams = RoutedStreams(
        rig.plane.scope,
        lambda: rig.agent.streams,
        lambda name: rig.plane.store.cache.get("nodes", "", name),
        lambda: (credentials.ca_certificate, pair.certificate + pair.key),
    )


@pytest.fixture
async def far(rig, plane):
    rig.standalone = await joined(plane)
    call_as(rig)
    return await rig.run(pod(nodeName="far", annotations=SCRIPT))


async def test_calls_reach_the_nodes_own_agent(rig, far):
    assert not far["status"]["podIP"].startswith("10.244.")
    assert await rig.logs(far) == "far away"
    assert await output_of(await rig.exec(far, "date")) == ("today", "", 7)
    with pytest.raises(ApiError, match="is simulated"):
        await rig.streams.connect(far, 80)


async def test_a_node_that_is_gone_hides_no_others_metrics(rig, plane, far):
    """Upstream #65176."""

    async def measured():
        return [each["metadata"]["name"] for each in await rig.streams.node_metrics(await plane.client.list(NODES))]

    assert await measured() == ["far", "n"]
    await rig.standalone.stop()
    assert await measured() == ["n"]


@pytest.mark.parametrize("caller", [{"name": "someone"}, {"groups": ()}])
async def test_another_user_of_the_cluster_is_refused(rig, far, caller):
    call_as(rig, **caller)
    with pytest.raises(ApiError, match="only the cluster's API server"):
        await rig.logs(far)


async def test_a_certificate_of_another_authority_is_refused(rig, plane, far):
    call_as(rig, authority=front_proxy_authority(plane.identity.credentials.ca_key))
    with pytest.raises(ApiError, match="error dialing backend"):
        await rig.logs(far)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"cluster": "another"}, "did not register with this cluster"),
        ({"version": 2}, "speaks version 2"),
        ({"port": None}, "cannot be read"),
    ],
)
async def test_only_a_node_that_registered_with_this_cluster_is_dialled(rig, plane, far, change, complaint):
    node = await plane.current(core("Node", "far"))
    registration = json.loads(annotations_of(node)[AGENT_ANNOTATION]) | change
    await plane.patch(node, {"metadata": {"annotations": {AGENT_ANNOTATION: json.dumps(registration)}}})
    with pytest.raises(ApiError, match=complaint):
        await rig.logs(far)


async def test_a_version_1_registration_from_a_dump_is_read_but_neither_served_nor_dialled(rig, plane):
    registration = (Path(__file__).parent / "fixtures/registration-v1.json").read_text()
    await plane.patch(core("Node", "n"), {"metadata": {"annotations": {AGENT_ANNOTATION: registration}}})
    await rig.settle()
    call_as(rig)
    waiting = await rig.run(pod())
    assert waiting["status"]["phase"] == "Pending"
    with pytest.raises(ApiError, match="did not register with this cluster"):
        await rig.logs(waiting)


async def test_an_agent_that_comes_back_revives_its_node(rig, plane, far):
    await rig.standalone.stop()
    lost = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
    node = await plane.patch(core("Node", "far"), lost, subresource="status")
    await joined(plane)
    assert condition_of(await plane.current(node), "Ready")["status"] == "True"
    assert await rig.logs(far) == "far away"


@pytest.mark.parametrize(
    ("options", "complaint"), [({"name": "n"}, "choose another name"), ({"address": "here"}, "IP address")]
)
async def test_a_bad_way_to_join_is_refused(rig, plane, options, complaint):
    with pytest.raises(InputError, match=complaint):
        await joined(plane, **options)
