import json
import signal
import socket
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.command import KUBETTE, kubeconfig_in, kubette_up, run_kubette
from tests.support.programs import kubectl_for
from tools import binaries

SHOP = Path(__file__).parents[3] / "examples" / "shop.yaml"


def assert_refused(result, *causes):
    assert result.returncode == 2
    assert result.stdout == ""
    assert len(result.stderr.splitlines()) == 1, result.stderr
    for cause in causes:
        assert str(cause) in result.stderr


def test_an_application_becomes_available_and_survives_kill_9(tmp_path):
    def pods(kubectl):
        return json.loads(kubectl("get", "pods", "-o", "json"))["items"]

    with kubette_up("--data-dir", tmp_path / "data", "--kubeconfig", tmp_path / "config") as cluster:
        kubectl = cluster.kubectl
        assert cluster.kubeconfig.stat().st_mode & 0o777 == 0o600
        kubectl("create", "deployment", "hello", "--image=hello:1")
        kubectl("apply", "-f", SHOP)
        kubectl("wait", "--for=condition=Available", "deployment", "--all")
        kubectl("scale", "deployment/api", "--replicas=4")
        kubectl("set", "image", "deployment/api", "api=shop/api:2")
        assert "successfully rolled out" in kubectl("rollout", "status", "deployment/api")
        kubectl("rollout", "status", "statefulset/db")
        assert "Scaled up replica set" in kubectl("describe", "deployment", "api")
        before = [pod for pod in pods(kubectl) if "deletionTimestamp" not in pod["metadata"]]
        assert {pod["spec"]["nodeName"] for pod in before} == {"node-1", "node-2", "node-3"}
        assert_refused(run_kubette("up", "--data-dir", tmp_path / "data"), "locked")
        credentials = cluster.kubeconfig.read_text()
        cluster.kill()
    with kubette_up("--data-dir", tmp_path / "data") as cluster:
        assert cluster.kubeconfig.read_text() == credentials
        assert [pod for pod in pods(cluster.kubectl) if "deletionTimestamp" not in pod["metadata"]] == before


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_it_cleanly_with_a_watch_open(stop):
    with kubette_up("--nodes", 1, stderr=subprocess.PIPE) as cluster:
        with cluster.kubectl.start("get", "nodes", "--watch", "-o", "name") as watch:
            assert watch.stdout.readline() == "node/node-1\n"
            cluster.send_signal(stop)
            assert cluster.wait(30) == 0
            watch.kill()
        assert len(cluster.stderr.read().splitlines()) == 1
        assert not cluster.kubeconfig.exists()


def test_detach_and_down(tmp_path):
    env = {"XDG_STATE_HOME": str(tmp_path), "KUBECONFIG": ""}
    first, second = (run_kubette("up", "--detach", "--kubeconfig", tmp_path / name, env=env) for name in ("a b", "c"))
    try:
        kubectl = kubectl_for(kubeconfig_in(first.stdout))
        assert kubectl("get", "nodes", "-o", "name").count("node/") == 3
        assert_refused(run_kubette("down", env=env), "--all", tmp_path / "a b")
        assert run_kubette("down", env=env | {"KUBECONFIG": str(tmp_path / "a b")}).returncode == 0
        assert kubectl.run("get", "nodes").returncode == 1
        kubectl_for(kubeconfig_in(second.stdout))("get", "nodes")
    finally:
        run_kubette("down", "--all", env=env)
    assert list((tmp_path / "kubette").iterdir()) == []


def test_down_never_signals_the_pid_of_a_stale_record(tmp_path):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as bystander:
        (tmp_path / "kubette").mkdir()
        record = {"version": 1, "pid": bystander.pid, "kubeconfig": "gone", "url": "https://127.0.0.1:1"}
        (tmp_path / "kubette" / "cluster-a.json").write_text(json.dumps(record))
        assert "No detached cluster" in run_kubette("down", env={"XDG_STATE_HOME": str(tmp_path)}).stderr
        bystander.communicate(b"\n")
    assert bystander.returncode == 0


def test_run_gives_the_commands_output_and_exit_code(tmp_path):
    (faults := tmp_path / "faults.yaml").write_text("- {status: 403, resource: secrets}")
    script = '"$0" get deployments -o name; "$0" get secrets || exit 7'
    command = ["sh", "-c", script, binaries.path("kubectl")]
    result = run_kubette("run", "-f", SHOP, "--faults", faults, "--", *command, env={"HOME": str(tmp_path)})
    assert (result.returncode, result.stdout) == (7, "deployment.apps/api\ndeployment.apps/web\n")
    assert run_kubette("run", "--", tmp_path / "absent").returncode == 127


def test_run_says_what_is_stuck_when_its_command_fails(tmp_path):
    manifest = tmp_path / "pod.yaml"
    manifest.write_text(
        "{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: c, image: Bad Name}]}}"
    )
    wait = "kubectl wait pod/p --for 'jsonpath={.status.containerStatuses[0].state.waiting.reason}=InvalidImageName'"
    failed = run_kubette(
        "run", "-f", manifest, "--", "sh", "-c", f"{wait} && exit 3".replace("kubectl", str(binaries.path("kubectl")))
    )
    assert failed.returncode == 3
    assert "default/p: container c: InvalidImageName" in failed.stderr
    assert run_kubette("run", "-f", manifest, "--", "true").stderr == ""


def test_run_passes_a_signal_on_to_its_command():
    with subprocess.Popen(
        [*KUBETTE, "run", "--", "sh", "-c", "echo up; exec sleep 100"], stdout=subprocess.PIPE
    ) as run:
        assert run.stdout.readline() == b"up\n"
        run.terminate()
        assert run.wait(30) == 128 + signal.SIGTERM


SIGNALLED_WHILE_STARTING = """
import asyncio, runpy, signal

start = asyncio.create_subprocess_exec

async def held(*arguments, **options):
    process, delivered = await start(*arguments, **options), asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, delivered.set)
    signal.raise_signal(signal.SIGTERM)
    signal.raise_signal(signal.SIGUSR1)
    await delivered.wait()
    return process

asyncio.create_subprocess_exec = held
runpy.run_module("kubette", run_name="__main__")
"""


def test_run_passes_on_a_signal_that_comes_while_its_command_starts():
    command = [sys.executable, "-c", SIGNALLED_WHILE_STARTING, "run", "--", "sleep", "20"]
    assert subprocess.run(command, timeout=60, check=False).returncode == 128 + signal.SIGTERM


@pytest.mark.parametrize("flags", [[], ["--detach"]])
def test_a_port_in_use_is_one_clear_message(flags, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert_refused(run_kubette("up", "--port", port, *flags, env={"XDG_STATE_HOME": str(tmp_path)}), port, "in use")


def test_an_unknown_name_to_disable_is_one_clear_message():
    assert_refused(run_kubette("up", "--disable", "node,schedular"), "'schedular'", "did you mean scheduler")


def test_a_newer_data_directory_is_one_clear_message(tmp_path):
    run_kubette("run", "--data-dir", tmp_path, "--", "true")
    database = sqlite3.connect(tmp_path / "kubette.db")
    database.execute("PRAGMA user_version = 99")
    database.close()
    assert_refused(run_kubette("up", "--data-dir", tmp_path), "format version 99", "upgrade")


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("a: 1\n b: 2\n", 2, "mapping values"),
        ("---\n\nkind: Pod\n", 3, "no apiVersion"),
        ("apiVersion: v1\nkind: Pod\nmetadata: {name: a}\nspec: {}\n", 1, "spec.containers: Required value"),
        ("apiVersion: apps/v1beta1\nkind: Deployment\nmetadata: {name: a}\n", 1, "served as apps/v1"),
    ],
)
def test_a_broken_manifest_is_one_clear_message_and_no_kubeconfig(tmp_path, text, line, cause):
    (path := tmp_path / "app.yaml").write_text(text)
    assert_refused(run_kubette("up", "-f", path, "--kubeconfig", tmp_path / "config"), f"{path}:{line}: ", cause)
    assert not (tmp_path / "config").exists()
