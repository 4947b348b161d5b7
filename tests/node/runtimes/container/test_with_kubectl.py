"""Whole clusters with the container runtime, as a user meets them."""

import contextlib
import json
import os
import re
from pathlib import Path

import psutil
import pytest

from kubette.api.pods import is_ready
from tests.node.runtimes.container.support import IDLE, box, mounts
from tests.node.support import core, pod
from tests.support.command import kubette_up
from tests.support.served import served

pytestmark = pytest.mark.usefixtures("image_store")
FLAGS = ("--runtime=container", "--no-egress", "--nodes=1")
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


def unscheduled(*arguments, **spec):
    obj = pod(*arguments, **spec)
    del obj["spec"]["nodeName"]
    return obj


def start(kubectl, *objects):
    kubectl("apply", "-f-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
    kubectl("wait", "--for=condition=Ready", "pod", "--all", "--timeout=90s")


def kill_9(up):
    """Returns once every process that it started is gone."""
    started = psutil.Process(up.pid).children(recursive=True)
    assert len(started) >= 3
    up.kill()
    for process in started:
        with contextlib.suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE:  # whoever inherits it may never reap it
                with contextlib.suppress(psutil.TimeoutExpired):
                    process.wait(0.05)


def test_two_clusters_at_once_serve_exec_cp_attach_and_top(tmp_path, monkeypatch):
    monkeypatch.setattr("kubette.node.kubelet.kuberuntime.instance.SHORTEST_WINDOW", 0)
    options = {"runtime": "container", "no_egress": True, "nodes": 2, "seed": 1}
    with served(**options) as one, served(**options) as two:
        for cluster in (one, two):
            cluster.apply(unscheduled("p", box("read word; echo got $word", stdin=True, stdinOnce=True)))
            cluster.wait("pod", "p", is_ready, timeout=90)
        (tmp_path / "sent").write_bytes(content := bytes(range(256)) * 1024)
        one.kubectl("cp", "--no-preserve", tmp_path / "sent", "p:/copy")
        one.kubectl("cp", "p:/copy", tmp_path / "back")
        assert (tmp_path / "back").read_bytes() == content
        assert two.kubectl.run("exec", "p", "--", "test", "-e", "/copy").returncode == 1
        assert re.search(r"p +\d+m +[0-9]Mi", one.kubectl("top", "pod", "p"))
        for cluster in (one, two):
            assert cluster.kubectl("attach", "-i", "p", stdin="it\n") == "got it\n"


def test_a_claim_survives_kill_9_on_a_data_directory_and_the_rest_is_swept(tmp_path):
    script = f"echo row >> /data/rows; touch /scratch; {IDLE}"
    volumes = [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]
    db = unscheduled("db", box(script, volumeMounts=mounts(v="/data")), volumes=volumes)
    with kubette_up(*FLAGS, "--data-dir", tmp_path / "data") as up:
        start(up.kubectl, core("PersistentVolumeClaim", "data", spec=CLAIM), db)
        up.kubectl("exec", "db", "--", "sh", "-c", "until [ -e /scratch ]; do :; done")
        (stale,) = (tmp_path / "data/node/containers").iterdir()
        kill_9(up)
    assert str(tmp_path) not in Path("/proc/self/mounts").read_text()
    with kubette_up(*FLAGS, "--data-dir", tmp_path / "data") as up:
        up.kubectl("wait", "--for=jsonpath={.status.containerStatuses[0].restartCount}=1", "pod/db", "--timeout=90s")
        start(up.kubectl, db)
        script = "until [ -e /scratch ]; do :; done; cat /data/rows"
        assert up.kubectl("exec", "db", "--", "sh", "-c", script) == "row\nrow\n"
        assert not stale.exists()


def test_the_next_start_sweeps_the_folder_of_a_killed_cluster_and_of_no_other(tmp_path, monkeypatch):
    with kubette_up(*FLAGS, env=os.environ | {"TMPDIR": str(tmp_path)}) as up:
        start(up.kubectl, unscheduled("p", box(IDLE)))
        (stale,) = tmp_path.glob("kubette-node-*")
        monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
        with served(runtime="container", no_egress=True):
            pass
        assert list(stale.glob("pods/*"))
        kill_9(up)
    with served(runtime="container", no_egress=True):
        pass
    assert list(tmp_path.glob("kubette-node-*")) == []
