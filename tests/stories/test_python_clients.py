"""Each Python client, unmodified, takes a Deployment from creation to deletion; kopf runs an operator."""

import asyncio

import kopf
import kr8s.objects
import kubernetes
import kubernetes_asyncio
import lightkube
import lightkube.codecs
from lightkube.resources.apps_v1 import Deployment
from lightkube.resources.core_v1 import Pod

from tests.support.objects import config_map, crd, deployment, widget


def test_the_official_client(cluster):
    cluster.script(logs="hello")
    apps, core = kubernetes.client.AppsV1Api(), kubernetes.client.CoreV1Api()
    apps.create_namespaced_deployment("default", deployment())
    apps.patch_namespaced_deployment_scale("web", "default", {"spec": {"replicas": 3}})
    events = kubernetes.watch.Watch().stream(apps.list_namespaced_deployment, "default")
    assert any(event["object"].status.available_replicas == 3 for event in events)
    pods = core.list_namespaced_pod("default", label_selector="app=web").items
    assert core.read_namespaced_pod_log(pods[0].metadata.name, "default", _preload_content=False).data == b"hello"
    assert core.read_node(pods[0].spec.node_name).status.node_info.kubelet_version.startswith("v1.34")
    apps.delete_namespaced_deployment("web", "default")
    cluster.settle()
    assert core.list_namespaced_pod("default").items == []


async def test_kubernetes_asyncio(cluster):
    async with kubernetes_asyncio.client.ApiClient() as api, kubernetes_asyncio.watch.Watch() as watch:
        apps = kubernetes_asyncio.client.AppsV1Api(api)
        await apps.create_namespaced_deployment("default", deployment())
        async for event in watch.stream(apps.list_namespaced_deployment, "default"):
            if event["object"].status.available_replicas == 2:
                break
        assert (await apps.delete_namespaced_deployment("web", "default")).status == "Success"


def test_kr8s(cluster):
    web = kr8s.objects.Deployment(deployment())
    web.create()
    web.scale(3)
    cluster.settle()
    web.wait("condition=Available")
    assert [pod.ready() for pod in web.pods()] == [True] * 3
    web.delete()
    assert not web.exists()
    # kr8s has no way to close its client, whose socket would then warn in some later test.
    kr8s._async_utils.Portal().call(web.api._session.aclose)


def test_lightkube(cluster):
    client = lightkube.Client(field_manager="test")
    client.apply(lightkube.codecs.from_dict(deployment()))
    client.wait(Deployment, "web", for_conditions=["Available"])
    assert [pod.status.phase for pod in client.list(Pod, labels={"app": "web"}, chunk_size=1)] == ["Running"] * 2
    client.delete(Deployment, "web")
    cluster.wait("deployment", "web", "deleted")
    client.close()


async def test_a_kopf_operator_with_a_finalizer_and_an_owned_child(cluster):
    registry, stop, farewells = kopf.OperatorRegistry(), asyncio.Event(), []
    kopf.on.login(registry=registry)(kopf.login_via_client)

    @kopf.on.create("widgets", id="make_child", registry=registry)
    def make_child(name, **_):
        kopf.adopt(child := config_map(name))
        kubernetes.client.CoreV1Api().create_namespaced_config_map("default", child)
        return "made"

    @kopf.on.delete("widgets", registry=registry)
    def say_farewell(name, **_):
        farewells.append(name)

    await cluster.aio.apply([crd(), widget()])
    operator = asyncio.create_task(kopf.operator(registry=registry, stop_flag=stop, clusterwide=True, standalone=True))
    try:
        handled = await cluster.aio.wait("widget", "a", lambda found: found["status"]["make_child"] == "made")
        assert handled["metadata"]["finalizers"] == ["kopf.zalando.org/KopfFinalizerMarker"]
        assert cluster.get("configmap", "a")["metadata"]["ownerReferences"][0]["uid"] == handled["metadata"]["uid"]
        await cluster.aio.delete("widget", "a")
        await cluster.aio.wait("configmap", "a", "deleted")
        assert farewells == ["a"]
    finally:
        stop.set()
        await operator
