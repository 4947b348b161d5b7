"""Programs from PyPI, unchanged, under `simulate`: JupyterHub's KubeSpawner and Dask's operator."""

import functools
import importlib.util
from pathlib import Path
from types import SimpleNamespace

import pytest

from kubette.testing import RaceFound, explore, simulate

DASK = "dask_kubernetes.operator.controller"


def spawner(**settings):
    from jupyterhub.objects import Hub, Server
    from kubespawner import KubeSpawner

    user = SimpleNamespace(name="ada", escaped_name="ada", id=1, url="/user/ada/", server=Server())
    return KubeSpawner(hub=Hub(), user=user, api_token="token", oauth_client_id="ada", namespace="default", **settings)


@simulate
async def test_kubespawner_starts_a_slow_notebook_with_its_volume_and_stops_it(sim):
    sim.script(ready_delay=240, seconds=86_400)
    began, notebook = sim.now, spawner(storage_pvc_ensure=True, storage_capacity="1Gi", start_timeout=600)
    url = await notebook.start()
    (pod,) = await sim.list("pods")
    assert url == f"http://{pod['status']['podIP']}:8888"
    assert 240 <= sim.now - began < 260
    assert len(await sim.list("persistentvolumeclaims")) == 1
    assert await notebook.poll() is None
    await notebook.stop()
    assert await sim.list("pods") == []
    await notebook._stop_all_reflectors()


@functools.cache
def dask_installed():
    package = Path(importlib.util.find_spec("dask_kubernetes").origin).parent
    snapshots = []
    crds = package / "operator/deployment/helm/dask-kubernetes-operator/crds"
    simulate(manifests=crds)(lambda sim: snapshots.append(sim.snapshot()))()
    return snapshots[0]


def dask_cluster(sim, workers):
    from dask_kubernetes.operator import make_cluster_spec

    sim.run_operator(DASK)
    sim.settle()
    sim.create(make_cluster_spec("etl", n_workers=workers))
    sim.advance(600)
    assert len(sim.list("pods", labels="dask.org/component=scheduler")) == 1
    assert len(sim.list("pods", labels="dask.org/component=worker")) == workers
    assert sim.get("daskcluster", "etl")["status"]["phase"] == "Running"


def test_dasks_operator_makes_scales_and_removes_a_cluster():
    @simulate(snapshot=dask_installed())
    def story(sim):
        dask_cluster(sim, workers=2)
        sim.patch("daskcluster", "etl", {"spec": {"worker": {"replicas": 4}}})
        sim.advance(60)
        assert len(sim.list("pods", labels="dask.org/component=worker")) == 4
        sim.delete("daskcluster", "etl")
        sim.advance(60)
        assert sim.list("pods") == []

    story()


def test_exploring_dasks_operator_finds_a_running_cluster_that_stays_pending():
    """Two handlers write the phase, and nothing orders them. A later release of dask-kubernetes may mend this."""
    with pytest.raises(RaceFound, match="assert 'Pending' == 'Running'") as found:
        explore(snapshot=dask_installed(), faults=["crash"])(dask_cluster)(workers=1)
    assert found.value.timeline.index("phase=Running)") < found.value.timeline.rindex("phase=Pending)")
