"""`plan`, `why`, `snapshot` and `up --from`."""

import gzip
import json

from click.testing import CliRunner

import kubette
from kubette.cli.app import app
from kubette.planner.dumps import snapshots
from kubette.planner.why import why
from tests.planner.sketches import (
    EXAMPLE,
    HOSTNAME,
    node,
    obj,
    pod,
    workload,
)
from tests.support.command import kubette_up, run_kubette
from tests.support.objects import crd, widget


def printed(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_plan_reads_standard_input_and_prints_what_python_returns():
    result = run_kubette("plan", "-f", "-", "--drain", "node-5", "-o", "json", input=EXAMPLE.read_text())
    assert (result.returncode, result.stderr) == (1, "")
    assert json.loads(result.stdout) == kubette.what_if(EXAMPLE, drain="node-5")


def test_bad_input_exits_with_2():
    result = run_kubette("plan", "-f", EXAMPLE, "--drain", "mars")
    assert (result.returncode, result.stdout, result.stderr) == (2, "", "kubette: the dump has no node 'mars'\n")


def test_the_summary_leads_with_the_answer_and_keeps_markup_as_text(saved, monkeypatch):
    monkeypatch.setattr("gc.set_threshold", lambda *thresholds: None)
    result = printed("plan", "-f", saved(node("n1"), pod("[/bold]\x1b[2J", "n1")), "--drain", "n1")
    assert (result.exit_code, result.output.splitlines()[0]) == (0, "Nothing is left pending or blocked.")
    assert "default/[/bold]?[2J on n1" in result.output
    result = printed("why", "big", "-f", saved(node("n1"), pod("big", cpu="4300m")))
    assert result.exit_code == 1 and "n1 is short of 300m CPU" in result.output


def test_why_groups_verdicts_and_puts_the_nearest_miss_first(saved):
    tainted = node("gpu", taints=[{"key": "gpu", "value": "yes", "effect": "NoSchedule"}])
    nodes = [node("closed", unschedulable=True), tainted, node("n1"), node("n2")]
    dump = saved(nodes, pod("a", "n1", cpu="3"), pod("b", "n2", cpu="2300m"), pod("waiting", cpu="2"))
    found = why([dump], "default/waiting", "", None)
    assert found["nearest"] == [
        "n2 is short of 300m CPU",
        "n1 is short of 1 CPU",
        "closed is cordoned",
        "gpu has the taint gpu=yes:NoSchedule",
    ]
    assert (found["verdicts"][0]["nodes"], found["verdicts"][0]["reasons"]) == (["n1", "n2"], ["Insufficient cpu"])
    assert not found["ok"]


def test_why_gives_scores_and_victims(saved):
    dump = saved(
        node("n1"),
        node("n2"),
        pod("a", "n1"),
        pod("b", "n2", cpu="2"),
        pod("small"),
        pod("urgent", cpu="4", priority=5, nodeSelector={HOSTNAME: "n2"}),
    )
    best, second = why([dump], "small", "", None)["verdicts"]
    assert best["nodes"] == ["n1"] and best["score"] == sum(best["scores"].values()) > second["score"]
    assert why([dump], "urgent", "", None)["victims"] == ["default/b"]


def test_a_snapshot_only_lists_in_pages_and_holds_no_secret(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots, "PAGE_SIZE", 2)
    monkeypatch.setattr("gc.set_threshold", lambda *thresholds: None)
    path = tmp_path / "dump.json.gz"
    with kubette.Cluster(nodes=2) as cluster:
        cluster.apply(obj("v1", "Secret", "key", stringData={"key": "hunter0"}))
        for password in ("hunter1", "hunter2"):  # revisions that differ in nothing else
            for kind in ("Deployment", "StatefulSet"):
                app = workload(kind.lower(), 3, kind)
                app["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "PASSWORD", "value": password}]
                copy = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(app)}
                cluster.apply(app | {"metadata": app["metadata"] | {"annotations": copy}})
            cluster.settle()
        before = len(cluster.requests())
        assert printed("snapshot", "--kubeconfig", cluster.env["KUBECONFIG"], "-o", path).exit_code == 0
        requests = cluster.requests()[before:]
    assert {each["verb"] for each in requests} == {"list"}
    listed = [each["resource"] for each in requests]
    assert listed.count("pods") == 3 and "secrets" not in listed and "configmaps" not in listed
    text = gzip.decompress(path.read_bytes()).decode()
    assert "PASSWORD" in text and "hunter" not in text and path.stat().st_mode & 0o077 == 0
    untouched = kubette.what_if(path)
    assert (untouched["pods"], untouched["warnings"]) == ([], [])


def test_a_snapshot_that_fails_keeps_the_old_file_and_one_kind_may_be_forbidden(tmp_path):
    (path := tmp_path / "dump.json").write_text("old")
    with kubette.Cluster(nodes=1) as cluster:
        cluster.inject(status=403, verb="list", resource="jobs")
        cluster.inject(status=403, verb="list", resource="pods", times=1)
        failed = run_kubette("snapshot", "-o", path, env=cluster.env)
        assert (failed.returncode, path.read_text()) == (2, "old") and "cannot list pods" in failed.stderr
        partial = run_kubette("snapshot", env=cluster.env)
    assert "you may not list them: jobs.batch" in partial.stderr
    assert json.loads(partial.stdout)["items"][0]["kind"] == "Node"


def test_a_served_dump_keeps_its_pods_until_kubectl_changes_something(saved):
    leaving = pod(
        "leaving", "node-1", {"deletionTimestamp": "2020-01-01T00:00:00Z", "deletionGracePeriodSeconds": 30}, cpu="0"
    )
    dumped = [each for each in json.loads(EXAMPLE.read_text())["items"] if each["kind"] == "Pod"]
    service = obj("v1", "Service", "web", spec={"clusterIP": "172.20.0.9", "ports": [{"port": 80}]})
    with kubette_up("--from", EXAMPLE, "--from", saved(leaving, service, crd(), widget())) as served:
        assert served.kubectl("get", "widgets", "-o", "name") == "widget.example.com/a\n"
        assert "172.20.0.9" in served.kubectl("get", "service/web")
        pods = {
            each["metadata"]["name"]: each
            for each in json.loads(served.kubectl("get", "pods", "-A", "-o", "json"))["items"]
        }
        assert "deletionTimestamp" in pods.pop("leaving")["metadata"]
        assert {name: (each["metadata"]["uid"], each["status"]) for name, each in pods.items()} == {
            each["metadata"]["name"]: (each["metadata"]["uid"], each["status"]) for each in dumped
        }
        served.kubectl("-n", "shop", "scale", "deployment/web", "--replicas=2")
        served.kubectl("-n", "shop", "wait", "deployment/web", "--for=jsonpath={.status.replicas}=2")
