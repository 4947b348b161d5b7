"""Pods that pull from a real registry: the policy, the events and the back-off."""

import json

import pytest

from kubette import Cluster, InputError
from kubette.api.pods import is_finished
from tests.node.images.registries import HTPASSWD, docker_registry, push, secret_for
from tests.node.images.support import Built
from tests.node.runtimes.container.support import ContainerRig, job
from tests.node.support import container, core, state, status
from tests.support.command import run_kubette
from tests.support.containers import archive_of, busybox_layers
from tests.support.served import served
from tools import binaries

pytestmark = pytest.mark.no_route
OPEN, PRIVATE = "127.0.0.1:5000", "127.0.0.1:5001"


def publish(repository, word):
    push(OPEN, repository, "1", Built(*busybox_layers(), pack="plain", Cmd=["echo", word]))


@pytest.fixture(scope="module", autouse=True)
def registries(tmp_path_factory, image_store):
    (folder := tmp_path_factory.mktemp("registry")).joinpath("htpasswd").write_text(HTPASSWD)
    basic = {"htpasswd": {"realm": "test", "path": str(folder / "htpasswd")}}
    with docker_registry(folder, OPEN), docker_registry(folder, PRIVATE, auth=basic):
        yield


@pytest.fixture
async def node(plane, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    return await ContainerRig(plane).start()


async def test_the_policy_decides_whether_a_moved_tag_is_seen(node):
    async def printed(name, policy):
        return await node.lines(container(image=f"{OPEN}/moving:1", imagePullPolicy=policy), name=name)

    publish("moving", "old")
    assert await printed("first", "IfNotPresent") == ["old"]
    assert status(node.last)["imageID"].startswith(f"{OPEN}/moving@sha256:")
    assert [reason for reason, _ in await node.events()] == ["Pulling", "Pulled", "Created", "Started"]
    publish("moving", "new")
    assert await printed("second", "IfNotPresent") == ["old"]
    assert "already present on machine" in (await node.events("Pulled"))[1][1]
    assert await printed("third", "Always") == ["new"]


async def test_a_failed_pull_backs_off_and_is_tried_again(node):
    late = await node.run(job(container(image=f"{OPEN}/late:1")))
    failed = await node.until(late, lambda pod: state(pod) == "ErrImagePull")
    assert "not found" in status(failed)["state"]["waiting"]["message"]
    publish("late", "at last")
    assert state(await node.after(9, late)) == "ImagePullBackOff"
    assert [reason for reason, _ in await node.events()] == ["Pulling", "Failed", "Failed", "BackOff", "Failed"]
    await node.advance(1)
    assert await node.logs(await node.until(late, is_finished)) == "at last\n"


async def test_a_private_image_needs_its_pull_secret(node, plane):
    publish("private", "let in")
    wanted = container(image=f"{PRIVATE}/private:1", imagePullPolicy="Always")
    secrets = [{"name": "login"}]
    await node.until(await node.run(job(wanted, imagePullSecrets=secrets)), lambda pod: state(pod) == "ErrImagePull")
    assert await node.events("FailedToRetrieveImagePullSecret")
    await plane.create(core("Secret", "login", **secret_for(PRIVATE)))
    assert await node.lines(wanted, name="with", imagePullSecrets=secrets) == ["let in"]
    await node.until(await node.run(job(wanted, name="without")), lambda pod: state(pod) == "ErrImagePull")


def test_a_pod_that_waits_for_its_image_starts_once_it_is_loaded(tmp_path):
    (archive := tmp_path / "app.tar").write_bytes(archive_of("loaded:1", Cmd=["echo", "loaded"]))
    with served(runtime="container", nodes=1) as cluster:
        cluster.apply(job(container(image="loaded:1", imagePullPolicy="Never"), nodeName=None))
        cluster.wait("pod", "p", lambda pod: "ErrImageNeverPull" in json.dumps(pod["status"]))
        assert cluster.load_image(archive) == ["docker.io/library/loaded:1"]
        cluster.wait("pod", "p", is_finished)
        assert cluster.logs("pod", "p") == "loaded"
        with pytest.raises(InputError, match=r"cannot load .*absent"):
            cluster.load_image(tmp_path / "absent")


def test_a_cluster_pulls_a_short_name_through_its_mirror(tmp_path):
    publish("library/mirrored", "mirrored")
    (manifest := tmp_path / "pod.json").write_text(json.dumps(job(container(image="mirrored:1"), nodeName=None)))
    flags = "--runtime=container", f"--registry-mirror=http://{OPEN}", "-f", manifest
    wait = binaries.path("kubectl"), "wait", "pod/p", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=60s"
    assert (done := run_kubette("run", *flags, "--", *wait)).returncode == 0, done.stderr
    with pytest.raises(InputError, match="plain HTTP is only for loopback"):
        Cluster(runtime="container", registry_mirrors=["http://mirror.test"])
