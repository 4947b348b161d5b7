"""kopf operators under `run_operator`, and spawned by hand."""

import asyncio
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import kopf
import pytest

import kubette
from kubette.testing import RaceFound, explore, simulate
from tests.support.objects import crd, widget

EXAMPLE = Path(__file__).parents[3] / "examples/operator"
SETUP = [EXAMPLE / name for name in ("crd.yaml", "rbac.yaml", "running.yaml")]
EVERYTHING = """
import time
import kopf
from kubernetes import client

@kopf.on.create("widgets")
def flaky(retry, patch, **_):
    if retry < 2:
        raise kopf.TemporaryError("not yet", delay=30)
    patch.metadata.annotations["created"] = time.strftime("%X", time.gmtime())

@kopf.timer("widgets", interval=600)
async def tick(memo, patch, **_):
    memo.ticks = memo.get("ticks", 0) + 1
    patch.metadata.annotations["ticks"] = str(memo.ticks)

@kopf.daemon("widgets")
def daemon(stopped, **_):
    began = time.monotonic()
    while not stopped:
        stopped.wait(60)
    record("lived", round(time.monotonic() - began))

@kopf.on.delete("widgets")
def slow_delete(**_):
    time.sleep(100)

def record(name, value):
    client.CoreV1Api().create_namespaced_config_map("default", {"metadata": {"name": name}, "data": {"v": str(value)}})
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(text, name="operator.py"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return name

    return write


def annotations(sim):
    return sim.get("widget", "a")["metadata"].get("annotations", {})


@simulate(manifests=[crd(), widget()])
def test_retries_timers_daemons_and_finalizers_follow_the_clock(sim, write):
    sim.run_operator(write(EVERYTHING))
    sim.advance(3601)
    assert (annotations(sim)["created"], annotations(sim)["ticks"]) == ("00:01:00", "7")
    sim.delete("widget", "a")
    sim.advance(99)
    assert sim.get("configmap", "lived")["data"] == {"v": "3601"}
    assert sim.get("widget", "a")["metadata"]["finalizers"]
    sim.advance(200)
    assert sim.list("widgets") == []


@simulate(manifests=[crd()])
def test_the_peer_of_higher_priority_works_alone(sim, write):
    peering = crd()
    peering["metadata"]["name"] = "clusterkopfpeerings.kopf.dev"
    names = {"kind": "ClusterKopfPeering", "plural": "clusterkopfpeerings"}
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    peering["spec"] = {"group": "kopf.dev", "scope": "Cluster", "names": names, "versions": versions}
    sim.apply([peering, {"apiVersion": "kopf.dev/v1", "kind": names["kind"], "metadata": {"name": "default"}}])
    for priority in (1, 2):
        text = f"""
        import kopf
        @kopf.on.event("widgets")
        def mark(patch, **_):
            patch.metadata.annotations["by-{priority}"] = "yes"
        """
        sim.run_operator(write(text, f"peer{priority}.py"), peering="default", priority=priority)
    sim.advance(300)
    sim.apply(widget())
    sim.advance(300)
    assert annotations(sim) == {"by-2": "yes"}


def test_a_module_and_what_it_imports_start_afresh_in_each_run(write, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    write("from . import handlers", "shop/__init__.py")
    write(
        """
        import kopf
        calls = []
        @kopf.on.create("widgets")
        def count(patch, **_):
            calls.append(1)
            patch.metadata.annotations["calls"] = str(len(calls))
        """,
        "shop/handlers.py",
    )

    @explore(seeds=2, faults=[], manifests=[crd(), widget()])
    def story(sim):
        sim.run_operator("shop")
        sim.settle()
        assert annotations(sim)["calls"] == "1"

    story()
    assert "shop.handlers" not in sys.modules


@simulate(manifests=SETUP)
def test_a_handlers_own_client_is_the_service_account_too(sim):
    sim.patch("clusterrole", "reports", [{"op": "remove", "path": "/rules/4"}])
    sim.run_operator(EXAMPLE / "reports.py", service_account="reports")
    sim.settle()
    refused = sim.requests(verb="create", resource="pods")
    assert {(each["user"], each["code"]) for each in refused} == {("system:serviceaccount:default:reports", 403)}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("import absent", "operator.py died"),
        ("import kopf\n@kopf.on.startup()\ndef start(**_): raise kopf.PermanentError('no')", "operator.py died"),
        ("import kopf\n@kopf.on.login()\ndef login(**_): raise OSError('no')", "operator.py has not logged in"),
        ("import kopf\n@kopf.on.login()\ndef login(**_): return None", "operator.py cannot log in"),
    ],
)
@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")  # kopf's own, when its start-up fails
def test_a_failure_says_what_became_of_the_operator(write, text, cause):
    def story(sim):
        sim.run_operator(write(text))
        sim.wait("configmap", "made")

    with pytest.raises(RaceFound, match=f"^seed 0 fails because {cause}"):
        explore()(story)()


@simulate
def test_bad_arguments_are_refused(sim, write):
    for arguments, message in [
        ({"operator": "absent.py"}, "no such file"),
        ({"operator": "absent"}, "no such module"),
        ({"operator": write(""), "service_account": "ops/me"}, "no ServiceAccount 'me' in the namespace 'ops'"),
    ]:
        with pytest.raises(kubette.InputError, match=message):
            sim.run_operator(**arguments)


@pytest.mark.filterwarnings("error")
@explore(seeds=6, manifests=[crd()])
async def test_an_operator_that_is_awaited_by_hand_crashes_quietly(sim, caplog):
    async def run_operator():
        registry = kopf.OperatorRegistry()
        kopf.on.login(registry=registry)(kopf.login_with_kubeconfig)

        @kopf.on.create("widgets", registry=registry)
        async def mark(patch, **_):
            await asyncio.sleep(30)
            patch.metadata.annotations["seen"] = "yes"

        await kopf.operator(registry=registry, clusterwide=True)

    sim.spawn(run_operator)
    await sim.apply(widget())
    await sim.advance(3600)
    assert (await sim.get("widget", "a"))["metadata"]["annotations"]["seen"] == "yes"
    assert not [record for record in caplog.records if record.levelname in ("WARNING", "ERROR")]


@simulate
async def test_the_timer_with_which_kopf_kills_its_process_spares_the_test(sim):
    operator = asyncio.create_task(kopf.operator(registry=type(kopf.get_default_registry())(), clusterwide=True))
    await sim.settle()
    operator.cancel()
    await sim.advance(3600)
    assert operator.cancelled()


def test_an_ordinary_cluster_runs_the_operator_as_its_service_account(cluster):
    cluster.apply(SETUP)
    cluster.run_operator(EXAMPLE / "reports.py", service_account="reports")
    cluster.wait("report", "sales", lambda report: report["status"]["pod"] == "sales", timeout=90)
    assert {each["user"] for each in cluster.requests()} == {"system:serviceaccount:default:reports"}


def test_an_ordinary_cluster_reports_an_operator_that_exits(cluster, write):
    cluster.run_operator(write("import absent"))
    with pytest.raises(RuntimeError, match=r"(?s)operator.py exited with code 1.*No module named 'absent'"):
        cluster.wait("configmap", "made", timeout=90)


def test_a_seed_gives_one_timeline_under_any_hash_seed_whatever_ran_before():
    def digests(hash_seed, *seeds):
        command = [sys.executable, "-m", "tests.support.replays", *seeds]
        printed = subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": hash_seed}, text=True)
        return sorted(printed.splitlines())

    assert len(first := digests("1", "3", "4", "5")) == 3
    assert digests("2", "5", "4", "3") == first
