import contextlib
import json
from pathlib import Path

import pytest

from kubette.api.errors import ApiError, InputError
from kubette.api.objects import annotations_of, condition_of
from kubette.api.requests import MASTERS
from kubette.api.resources import NODES
from kubette.api.streams import AGENT_ANNOTATION
from kubette.client.kubeconfig import Connection
from kubette.node.settings import NodeSettings
from kubette.node.standalone import Joining, join
from kubette.server.auth.credentials import front_proxy_ca, issue
from kubette.server.kubelets.routing import RoutedStreams
from tests.node.support import core, output_of, pod

FIXTURES = Path(__file__).parent / "fixtures"
SCRIPT = {"kubette.dev/script": "logs: far away, exec: {date: {stdout: today, exit_code: 7}}"}


async def joined(plane, name="far", **options):
    scope = plane.scope.child("standalone")
    connection = Connection("https://127.0.0.1:1", plane.identity.credentials.ca_certificate)
    await join(plane.client, scope, connection, Joining(name, **options), NodeSettings())
    await plane.settle()
    return scope


def call_as(rig, name="apiserver", groups=(MASTERS,), ca=None):
    credentials = rig.plane.identity.credentials
    pair = issue(ca or credentials.ca, name, groups=groups)
    rig.streams = RoutedStreams(
        rig.plane.scope,
        lambda: rig.plane.store.cache,
        lambda: rig.agent.streams,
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
        await rig.streams.dial(far, 80)
    reader, writer = await rig.streams.connect(far, 80)
    with contextlib.closing(writer), pytest.raises(ApiError, match=r"error forwarding port 80 .* is simulated"):
        await reader.read()
    assert await rig.logs(far, limit_bytes=3, since_time=0, tail_lines=1) == "far"
    with pytest.raises(ApiError, match="previous terminated container") as refused:
        await rig.logs(far, previous=True)
    assert refused.value.code == 400


async def test_a_node_that_is_gone_hides_no_others_metrics(rig, plane, far):
    """One node that cannot be reached must not empty `kubectl top`."""

    async def measured():
        return [each["metadata"]["name"] for each in await rig.streams.node_metrics(await plane.client.list(NODES))]

    assert await measured() == ["far", "n"]
    await rig.standalone.stop()
    assert await measured() == ["n"]


async def test_another_user_of_the_cluster_is_refused(rig, far):
    call_as(rig, groups=())
    with pytest.raises(ApiError, match=r"Forbidden \(user=apiserver, verb=get, resource=nodes"):
        await rig.logs(far)


async def test_a_certificate_of_another_ca_is_refused(rig, plane, far):
    call_as(rig, ca=front_proxy_ca(plane.identity.credentials.ca_key))
    with pytest.raises(ApiError, match="error dialing backend"):
        await rig.logs(far)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"cluster": "another"}, "did not register with this cluster"),
        ({"version": 1}, "another kubette release"),
        ({"port": None}, "cannot be read"),
    ],
)
async def test_only_a_node_that_registered_with_this_cluster_is_dialled(rig, plane, far, change, complaint):
    node = await plane.current(core("Node", "far"))
    registration = json.loads(annotations_of(node)[AGENT_ANNOTATION]) | change
    await plane.patch(node, {"metadata": {"annotations": {AGENT_ANNOTATION: json.dumps(registration)}}})
    with pytest.raises(ApiError, match=complaint):
        await rig.logs(far)


async def test_an_agent_takes_over_a_node_of_the_previous_release(rig, plane):
    registration = (FIXTURES / "registration-v1.json").read_text()
    await plane.create(
        {**core("Node", "far"), "metadata": {"name": "far", "annotations": {AGENT_ANNOTATION: registration}}}
    )
    await joined(plane)
    call_as(rig)
    assert await rig.logs(await rig.run(pod(nodeName="far", annotations=SCRIPT))) == "far away"


@pytest.mark.parametrize("version", [1, 2])
async def test_a_registration_from_a_dump_is_read_but_neither_served_nor_dialled(rig, plane, version):
    registration = (FIXTURES / f"registration-v{version}.json").read_text()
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
