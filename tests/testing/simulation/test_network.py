"""Real clients, unchanged, over the network in memory."""

import asyncio
import socket
import time
import urllib.request

import kr8s
import kubernetes
import kubernetes.aio
import kubernetes_asyncio
import lightkube
import pytest
from lightkube.resources.core_v1 import ConfigMap

from kubette.testing import RaceFound, explore, simulate
from tests.support.objects import config_map, job


def official(seen):
    kubernetes.config.load_kube_config()
    api = kubernetes.client.CoreV1Api()
    api.create_namespaced_config_map("default", config_map("mine"))
    for event in kubernetes.watch.Watch().stream(api.list_namespaced_config_map, "default"):
        seen.append(event["object"].metadata.name)


def generated(package):
    async def watch(seen):
        await package.config.load_kube_config()
        async with package.client.ApiClient() as client:
            api = package.client.CoreV1Api(client)
            await api.create_namespaced_config_map("default", config_map("mine"))
            async for event in package.watch.Watch().stream(api.list_namespaced_config_map, "default"):
                seen.append(event["object"].metadata.name)

    return watch


def kr8s_blocking(seen):
    kr8s.objects.ConfigMap(config_map("mine")).create()
    for _, each in kr8s.watch("configmaps"):
        seen.append(each.name)


async def kr8s_async(seen):
    await (await kr8s.asyncio.objects.ConfigMap(config_map("mine"))).create()
    async for _, each in kr8s.asyncio.watch("configmaps"):
        seen.append(each.name)


def lightkube_blocking(seen):
    client = lightkube.Client()
    client.create(ConfigMap.from_dict(config_map("mine")))
    for _, each in client.watch(ConfigMap):
        seen.append(each.metadata.name)


async def lightkube_async(seen):
    client = lightkube.AsyncClient()
    await client.create(ConfigMap.from_dict(config_map("mine")))
    async for _, each in client.watch(ConfigMap):
        seen.append(each.metadata.name)


CLIENTS = {
    "kubernetes": official,
    "kubernetes.aio": generated(kubernetes.aio),
    "kubernetes_asyncio": generated(kubernetes_asyncio),
    "kr8s": kr8s_blocking,
    "kr8s.asyncio": kr8s_async,
    "lightkube": lightkube_blocking,
    "lightkube async": lightkube_async,
}


@pytest.mark.parametrize("client", CLIENTS)
@explore(seeds=2, faults=["delay"])
async def test_a_client_writes_and_watches(sim, client):
    seen = []
    sim.spawn(CLIENTS[client], seen)
    await sim.advance(120)
    await sim.apply(config_map("later"))
    await sim.settle()
    assert {"mine", "later"} <= set(seen)


@pytest.mark.parametrize("client", CLIENTS)
def test_a_crash_reaches_a_client_and_the_timeline_names_its_program(client):
    async def story(sim):
        sim.spawn(CLIENTS[client], [])

    with pytest.raises(RaceFound, match="died, after 1 fault") as found:  # the second create is a conflict
        explore(faults=["crash"])(story)()
    name = CLIENTS[client].__name__
    lines = [" ".join(line.split()) for line in found.value.timeline.splitlines()]
    assert f">> 0s {name} create configmaps mine lands, and the controller crashes" in lines
    assert f"0s {name} starts again" in lines
    assert not hasattr(found.value, "__notes__")


@simulate
def test_six_hours_of_polling(sim):
    sim.script(image="etl:*", seconds=6 * 3600)
    began, batch = sim.now, kubernetes.client.BatchV1Api()
    name = batch.create_namespaced_job("default", job(image="etl:1")).metadata.name
    while not batch.read_namespaced_job(name, "default").status.succeeded:
        time.sleep(60)
    assert 6 * 3600 <= sim.now - began <= 6 * 3600 + 60


@simulate
async def test_blocking_clients_work_inside_a_coroutine(sim):
    await sim.apply(config_map("a"))
    assert kubernetes.client.CoreV1Api().read_namespaced_config_map("a", "default").metadata.name == "a"
    assert kr8s.objects.ConfigMap.get("a").name == "a"


@simulate
def test_a_message_larger_than_the_buffers_crosses_both_ways(sim):
    api, text = kubernetes.client.CoreV1Api(), "x" * 900_000
    assert api.create_namespaced_config_map("default", config_map("big", text=text)).data == {"text": text}


@simulate
def test_a_clients_timeout_is_in_the_clusters_time(sim):
    began = sim.now
    with sim.inject(hold=True, verb="create"), pytest.raises(Exception, match="timed out"):
        kubernetes.client.CoreV1Api().create_namespaced_config_map("default", config_map(), _request_timeout=45)
    assert sim.now == began + 45


@simulate
def test_a_log_is_followed_to_its_end(sim):
    sim.script(image="etl:*", seconds=600, logs="done")
    sim.apply(job(image="etl:1"))
    sim.settle()
    api, name = kubernetes.client.CoreV1Api(), sim.list("pods")[0]["metadata"]["name"]
    assert api.read_namespaced_pod_log(name, "default", follow=True, _preload_content=False).read() == b"done"


def test_any_other_connection_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as decoy:
        decoy.setblocking(False)
        host, port = decoy.getsockname()

        @simulate
        async def story(sim):
            with pytest.raises(OSError, match="reaches only its own cluster"):
                urllib.request.urlopen(f"http://{host}:{port}")
            with pytest.raises(OSError, match="reaches only its own cluster"):
                await asyncio.open_connection("localhost", port)

        story()
        with pytest.raises(BlockingIOError):
            decoy.accept()


def test_a_wrong_token_is_named_as_the_cause():
    def poller():
        configuration = kubernetes.client.Configuration.get_default_copy()
        configuration.api_key = dict.fromkeys(configuration.api_key, "Bearer wrong")
        kubernetes.client.CoreV1Api(kubernetes.client.ApiClient(configuration)).list_namespace()

    with pytest.raises(RaceFound, match="seed 0 fails because poller cannot log in"):
        explore()(lambda sim: sim.spawn(poller))()
