"""A whole cluster under the programs that people point at it."""

import json
import sys

import pytest

from tests.support.served import served
from tools import upstream

DEPLOYMENT = """
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: web, image: "web:1"}]}
"""


@pytest.fixture(scope="module")
def cluster():
    with served() as running:
        yield running


def test_upstreams_scheduler_and_controllers_run_a_rollout_and_a_foreground_deletion(tmp_path):
    # Simulated nodes send no heartbeats, so upstream would take them for dead.
    flags = ["--controllers=*,-node-lifecycle-controller"]
    with (
        served(disable=["scheduler", "controllers"]) as cluster,
        upstream.scheduler(tmp_path, cluster.kubeconfig, leader_elect=True),
        upstream.controllers(tmp_path, cluster.kubeconfig, leader_elect=True, flags=flags),
    ):
        kubectl = cluster.kubectl
        kubectl("apply", "-f", "-", stdin=DEPLOYMENT)
        kubectl("rollout", "status", "deployment/web")
        kubectl("set", "image", "deployment/web", "web=web:2")
        kubectl("rollout", "status", "deployment/web")
        assert sorted(each["spec"]["replicas"] for each in cluster.list("replicasets")) == [0, 2]
        kubectl("delete", "deployment/web", "--cascade=foreground")
        assert not cluster.list("replicasets") and not cluster.list("pods")
        for name in ("kube-scheduler", "kube-controller-manager"):
            assert cluster.get("lease", name, namespace="kube-system")["spec"]["holderIdentity"]


def test_helm_installs_waits_and_uninstalls(cluster, tmp_path):
    (tmp_path / "templates").mkdir()
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: web, version: 1.0.0}")
    (tmp_path / "templates" / "web.yaml").write_text(DEPLOYMENT)
    cluster.helm("install", "web", tmp_path, "--wait")
    assert "2/2" in cluster.helm("status", "web")
    cluster.helm("uninstall", "web", "--wait")
    assert not cluster.list("deployments")


def test_lightkube_applies_and_watches(cluster):
    from lightkube import Client, KubeConfig
    from lightkube.models.meta_v1 import ObjectMeta
    from lightkube.resources.core_v1 import ConfigMap, Node

    client = Client(KubeConfig.from_file(cluster.kubeconfig), field_manager="test", trust_env=False)
    client.apply(ConfigMap(metadata=ObjectMeta(name="lightkube"), data={"key": "value"}))
    event, obj = next(iter(client.watch(ConfigMap, fields={"metadata.name": "lightkube"})))
    assert (event, obj.data) == ("ADDED", {"key": "value"})
    assert len(list(client.list(Node, chunk_size=2))) == 3
    client.close()


async def test_kubernetes_asyncio_creates_and_watches(cluster):
    from kubernetes_asyncio import client, config, watch

    async with await config.new_client_from_config(str(cluster.kubeconfig)) as connection, watch.Watch() as watcher:
        core = client.CoreV1Api(connection)
        assert (await client.VersionApi(connection).get_code()).minor == "34"
        await core.create_namespaced_secret("default", {"metadata": {"name": "async"}, "stringData": {"key": "a"}})
        event = await anext(
            watcher.stream(core.list_namespaced_secret, "default", field_selector="metadata.name=async")
        )
        assert (event["type"], event["object"].data) == ("ADDED", {"key": "YQ=="})


def test_copying_into_a_real_process_and_reading_it_back_through_the_proxies(tmp_path):
    (tmp_path / "page").write_text(text := "0123456789" * 50_000)
    (site := tmp_path / "site").mkdir()
    port = upstream.free_port()
    container = {
        "name": "web",
        "image": "web",
        "command": [sys.executable, "-m", "http.server", "--bind=127.0.0.1", f"--directory={site}", str(port)],
        "ports": [{"containerPort": port}],
        "readinessProbe": {"tcpSocket": {"port": port}, "periodSeconds": 1},
    }
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web", "labels": {"app": "web"}}}
    with served(runtime="process", nodes=1, writable=[site]) as cluster:
        kubectl = cluster.kubectl
        kubectl("create", "-f", "-", stdin=json.dumps(pod | {"spec": {"containers": [container]}}))
        kubectl("expose", "pod/web", "--port=80", f"--target-port={port}")
        kubectl("wait", "--for=condition=Ready", "pod/web")
        kubectl("cp", tmp_path / "page", f"web:{site}/copy")
        cluster.settle()
        for target in ("pods/web", "services/web:80"):
            assert kubectl("get", "--raw", f"/api/v1/namespaces/default/{target}/proxy/copy") == text
        kubectl("cp", f"web:{site}/copy", tmp_path / "back")
    assert (tmp_path / "back").read_text() == text
