"""The examples that define the public API. Their text is a promise, so it must not be edited to make them pass."""

import asyncio
import json
import os
import subprocess
from contextlib import suppress
from pathlib import Path

import kopf
import kubernetes
import pytest

import kubette
from kubette.testing import Informer, WorkQueue
from tests.support import objects
from tools import binaries

widget = [objects.crd(), objects.widget()]


def launch_job():
    kubernetes.config.load_kube_config()
    kubernetes.client.BatchV1Api().create_namespaced_job("default", objects.job(image="etl:1"))


async def my_controller(client):
    async def reconcile(name):
        with suppress(kubette.AlreadyExists):
            await client.create(objects.pod(name, labels={"app": name}))

    queue = WorkQueue(client, reconcile)
    await Informer(client, "widgets", on_change=lambda old, new: queue.add(new["metadata"]["name"])).start()
    await queue.run()


@pytest.fixture(autouse=True)
def users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBETTE_SEEDS", "10")
    Path("widget.yaml").write_text(json.dumps(objects.widget()))


@pytest.fixture
async def kopf_operator(cluster):
    registry, stop = kopf.OperatorRegistry(), asyncio.Event()
    kopf.on.login(registry=registry)(kopf.login_via_client)

    @kopf.on.event("widgets", registry=registry)
    def mark_seen(name, **_):
        api = kubernetes.client.CustomObjectsApi()
        for _ in range(3):
            with suppress(kubernetes.client.ApiException):
                api.patch_namespaced_custom_object(
                    "example.com", "v1", "default", "widgets", name, {"status": {"a": 1}}
                )
                return

    await cluster.aio.apply(objects.crd())
    tasks = await kopf.spawn_tasks(registry=registry, stop_flag=stop, clusterwide=True, standalone=True)
    operator = asyncio.create_task(kopf.run_tasks(tasks, ignored=(spared := set())))
    yield
    spared.add(asyncio.current_task())  # kopf cancels every other task as it stops
    stop.set()
    await operator
    assert [each["code"] for each in cluster.requests(verb="patch", resource="widgets")][:3] == [409, 409, 200]


def test_job(cluster):
    cluster.add_nodes(3, cpu="4")
    cluster.script(image="etl:*", seconds=90, logs="done")
    launch_job()
    cluster.advance(90)
    assert cluster.get("job", "etl")["status"]["succeeded"] == 1
    assert cluster.logs("job", "etl") == "done"


@pytest.mark.usefixtures("kopf_operator")
@pytest.mark.kubette(disable=["scheduler"], seed=7)
async def test_operator(cluster):
    cluster.inject(status=409, verb="patch", resource="widgets", times=2)
    await cluster.aio.apply(Path("widget.yaml"))
    await cluster.aio.wait("widget", "a", lambda widget: "status" in widget)


@kubette.testing.explore(seeds=200)
async def test_race(sim):
    sim.spawn(my_controller, sim.client(user="me"))
    await sim.apply(widget)
    await sim.settle()
    assert len(await sim.list("pods", labels="app=a")) == 1


def test_subprocess(monkeypatch, capfd):
    monkeypatch.setenv("PATH", str(Path(binaries.path("helm")).parent), prepend=os.pathsep)
    with kubette.Cluster(nodes=3, data_dir="state") as cluster:
        subprocess.run(["helm", "list"], env=os.environ | cluster.env)
        assert cluster.requests(verb="list", resource="secrets")
    assert capfd.readouterr().out.startswith("NAME")
