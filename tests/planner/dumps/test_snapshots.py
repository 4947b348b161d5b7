"""`kubette snapshot`."""

import gzip
import json
from pathlib import Path

import pytest

import kubette
from kubette.planner.dumps import snapshots
from tests.support.command import run_kubette
from tests.support.dumps import disk, hits, judged, obj, outcomes, pod_spec, policy, printed, workload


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


FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize("version", ["unversioned", "1"])
def test_the_snapshots_of_every_release_load(version):
    path = FIXTURES / f"snapshot-{version}.json"
    assert ("snapshot" in json.loads(path.read_text())) == (version != "unversioned")
    untouched = kubette.what_if(path)
    assert judged(untouched, "safe") and (untouched["pods"], untouched["warnings"]) == ([], [])
    assert hits(kubette.what_if(path, drain="node-1"), "PodDisruptionBudget") == ["Deployment/web"]


def test_a_stored_digest_still_matches_its_manifest():
    assert kubette.what_if(FIXTURES / "snapshot-1.json", apply=FIXTURES / "manifest.json")["pods"] == []


def test_a_snapshot_of_a_later_version_is_refused(tmp_path):
    (path := tmp_path / "dump.json").write_text(
        (FIXTURES / "snapshot-1.json").read_text().replace('"version":1', '"version":2')
    )
    with pytest.raises(kubette.InputError, match=r"version 2.*upgrade"):
        kubette.what_if(path)


def with_secrets(secret):
    """Manifests with the secret wherever people put one."""
    header = {
        "httpGet": {"port": 80, "path": f"/{secret}", "httpHeaders": [{"name": "Authorization", "value": secret}]}
    }
    container = {
        "command": [secret],
        "args": [secret],
        "env": [{"name": "A", "value": secret}],
        "readinessProbe": header,
    }
    container |= {
        "lifecycle": {"preStop": {"exec": {"command": [secret]}}},
        "volumeMounts": [{"name": "v", "mountPath": f"/{secret}"}],
    }
    spec = {
        "containers": [pod_spec()["containers"][0] | container],
        "volumes": [{"name": "v", "hostPath": {"path": f"/{secret}"}}],
    }
    marked = {"annotations": {"example.com/note": secret}}
    workloads = [workload(kind.lower(), 2, kind) for kind in ("Deployment", "StatefulSet", "DaemonSet")]
    for each in workloads:
        each["spec"]["template"] = {"metadata": each["spec"]["template"]["metadata"] | marked, "spec": spec}
    workloads[1]["spec"]["volumeClaimTemplates"] = [
        {
            "metadata": {"name": "data", "annotations": {"a": "FAKE"}},
            "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
        }
    ]
    once = {"template": {"spec": spec | {"restartPolicy": "Never"}}}
    volume = disk("d")[0]
    volume["spec"]["csi"]["volumeAttributes"], volume["spec"]["mountOptions"] = {"key": secret}, [secret]
    return [
        *workloads,
        obj("batch/v1", "Job", "etl", marked, spec=once),
        obj("batch/v1", "CronJob", "nightly", spec={"schedule": "@yearly", "jobTemplate": {"spec": once}}),
        obj("v1", "Pod", "bare", marked, spec=spec),
        obj(
            "storage.k8s.io/v1",
            "StorageClass",
            "smb",
            marked,
            provisioner="smb.example.com",
            parameters={"password": secret},
        ),
        obj("v1", "PersistentVolume", "d", marked, spec=volume["spec"]),
        obj("v1", "Service", "web", marked, spec={"ports": [{"port": 80}]}),
    ]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    path = tmp_path_factory.mktemp("snapshot") / "dump.json"
    with kubette.Cluster(nodes=2) as cluster:
        cluster.apply([*policy("has(object.spec.containers[0].readinessProbe)"), *with_secrets("FAKE")])
        cluster.settle()
        ended = {"name": "main", "lastState": {"terminated": {"exitCode": 1, "message": "FAKE"}}}
        cluster.patch(
            "pods", "bare", {"status": {"message": "FAKE", "containerStatuses": [ended]}}, subresource="status"
        )
        assert printed("snapshot", "--kubeconfig", cluster.env["KUBECONFIG"], "-o", path).exit_code == 0
    return path


def test_a_snapshot_is_safe_to_share_and_only_a_changed_manifest_rolls_out(shared, saved):
    assert "FAKE" not in shared.read_text()
    report = kubette.what_if(shared, apply=saved(with_secrets("FAKE")))
    assert judged(report, "safe") and report["pods"] == report["workloads"] == []
    report = kubette.what_if(shared, apply=saved(with_secrets("OTHER")[:3]))
    assert judged(report, "safe") and outcomes(report) == {"deleted": 6, "placed": 6}


def test_a_policy_judges_manifests_but_not_what_a_snapshot_left_out(shared, saved):
    assert judged(kubette.what_if(shared, apply=saved(workload("unprobed"))), "unsafe", "Admission refuses")
    assert judged(kubette.what_if(shared, scale="deploy/deployment=3"), "unknown", "a snapshot leaves out")


def test_a_snapshot_tells_no_budgets_from_refused_ones(tmp_path):
    verdicts = []
    with kubette.Cluster(nodes=2) as cluster:
        for refused in ("cronjobs", "poddisruptionbudgets", "resourcequotas"):
            cluster.inject(status=403, verb="list", resource=refused, times=1)
            printed("snapshot", "--kubeconfig", cluster.env["KUBECONFIG"], "-o", path := tmp_path / "dump.json")
            verdicts.append(
                [kubette.what_if(path, **{question: "node-1"})["verdict"] for question in ("drain", "fail")]
            )
    assert verdicts == [["safe", "safe"], ["unknown", "safe"], ["unknown", "unknown"]]
