"""`kubette snapshot`."""

import gzip
import json

import kubette
from kubette.planner.dumps import snapshots
from tests.support.command import run_kubette
from tests.support.dumps import (
    obj,
    printed,
    workload,
)


def test_a_snapshot_only_lists_in_pages_and_holds_no_secret(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots, "PAGE_SIZE", 2)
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
    assert "hunter" not in text and path.stat().st_mode & 0o077 == 0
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
