"""A user's day with real kubectl. Each test has a namespace of its own in one cluster."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.objects import config_map, deployment, namespace
from tests.support.served import served

SHOP = Path(__file__).parents[2] / "examples" / "shop.yaml"


@pytest.fixture(scope="module")
def shared():
    with served() as cluster:
        yield cluster


@pytest.fixture
def kubectl(shared, request):
    name = request.node.name.removeprefix("test_").replace("_", "-").replace("[", "-").strip("]")[:60].strip("-")
    shared.apply(namespace(name))

    def run(command, *arguments, check=True, **options):
        words = ["--namespace", name, *command.split(), *arguments]
        result = shared.kubectl(*words, **options) if check else shared.kubectl.run(*words, **options)
        shared.settle()
        return result

    run.namespace = name
    run.get = lambda kind, what: shared.get(kind, what, namespace=name)
    run.list = lambda kind: shared.list(kind, namespace=name)
    return run


def test_create_expose_and_look_around(kubectl):
    kubectl("create deployment web --image=web:1 --replicas=2 --port=80")
    kubectl("expose deployment web")
    kubectl("wait --for=condition=Available deployment/web")
    rows = [line.split() for line in kubectl("get pods -o wide").splitlines()]
    assert [(row[1], row[2], row[6][:5]) for row in rows[1:]] == [("1/1", "Running", "node-")] * 2
    assert f"{rows[1][5]}:80" in kubectl("describe service web")
    assert "Successfully assigned" in kubectl("describe pod", rows[1][0])
    assert "ScalingReplicaSet" in kubectl("events --for deployment/web")
    assert "maxSurge\t<IntOrString>" in kubectl("explain deployment.spec.strategy --recursive")


def test_every_way_to_apply(kubectl, tmp_path):
    app = deployment()
    app["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "OLD", "value": "1"}]
    kubectl("apply -f -", stdin=json.dumps(app))
    difference = kubectl("diff -f -", stdin=json.dumps(deployment()), check=False)
    assert (difference.returncode, "-        - name: OLD" in difference.stdout) == (1, True)
    kubectl("apply -f -", stdin=json.dumps(deployment()))
    assert "env" not in kubectl.get("deployment", "web")["spec"]["template"]["spec"]["containers"][0]
    assert "serverside-applied" in kubectl("apply --server-side -f -", stdin=json.dumps(deployment(replicas=3)))
    conflict = kubectl("apply --server-side --field-manager=other -f -", stdin=json.dumps(deployment()), check=False)
    assert 'conflict with "kubectl": .spec.replicas' in conflict.stderr
    both = {"apiVersion": "v1", "kind": "List", "items": [config_map("a"), config_map("b")]}
    assert kubectl("apply -f -", stdin=json.dumps(both)).count("created") == 2
    (tmp_path / "shop.yaml").write_text(SHOP.read_text())
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump({"resources": ["shop.yaml"], "namePrefix": "eu-"}))
    kubectl("apply -k", tmp_path)
    assert kubectl.get("statefulset", "eu-db")["status"]["readyReplicas"] == 1


def test_a_rollout_and_its_undoing(kubectl):
    def images():
        return [pod["spec"]["containers"][0]["image"] for pod in kubectl.list("pods")]

    kubectl("create deployment web --image=web:1")
    kubectl("scale deployment web --replicas=3")
    kubectl("set image deployment/web web=web:2")
    assert "successfully rolled out" in kubectl("rollout status deployment/web")
    assert images() == ["web:2"] * 3
    kubectl("rollout undo deployment/web")
    assert images() == ["web:1"] * 3
    kubectl("rollout restart deployment/web")
    assert kubectl("rollout history deployment/web").split()[3::2] == ["2", "3", "4"]


def test_label_patch_and_watch(kubectl, shared):
    kubectl("create configmap a")
    with shared.kubectl.start("get", "configmap", "a", "-w", "--show-labels", "-n", kubectl.namespace) as watch:
        try:
            assert watch.stdout.readline().split() == ["NAME", "DATA", "AGE", "LABELS"]
            assert watch.stdout.readline().split()[-1] == "<none>"
            kubectl("label configmap a tier=web")
            assert watch.stdout.readline().split()[-1] == "tier=web"
            kubectl("patch configmap a -p", '{"data": {"key": "value"}}')
            assert watch.stdout.readline().split()[1] == "1"
        finally:
            watch.kill()


def test_a_drain_is_held_up_by_a_budget(kubectl, shared):
    kubectl("cordon node-2")
    kubectl("taint node node-3 dedicated=batch:NoSchedule")
    kubectl("create deployment web --image=web:1 --replicas=2")
    kubectl("create poddisruptionbudget web --selector=app=web --min-available=2")
    assert {pod["spec"]["nodeName"] for pod in kubectl.list("pods")} == {"node-1"}
    kubectl("uncordon node-2")
    kubectl("taint node node-3 dedicated-")
    with shared.kubectl.start("drain", "node-1", stderr=subprocess.PIPE) as drain:
        assert "would violate the pod's disruption budget" in drain.stderr.readline()
        kubectl("patch poddisruptionbudget web -p", '{"spec": {"minAvailable": 0}}')
        assert "node/node-1 drained" in drain.communicate(timeout=60)[0]
    kubectl("uncordon node-1")
    assert [pod["spec"]["nodeName"] != "node-1" for pod in kubectl.list("pods")] == [True, True]


@pytest.mark.parametrize(("mode", "pods_left"), [("background", 0), ("foreground", 0), ("orphan", 2)])
def test_deleting(kubectl, mode, pods_left):
    kubectl("create deployment web --image=web:1 --replicas=2")
    kubectl(f"delete deployment web --cascade={mode}")
    assert (kubectl.list("deployments"), len(kubectl.list("pods"))) == ([], pods_left)


def test_deleting_a_namespace_takes_everything_in_it(kubectl, shared):
    kubectl("apply -f", SHOP)
    volume = kubectl.get("pvc", "data-db-0")["spec"]["volumeName"]
    kubectl("delete namespace", kubectl.namespace)
    assert (kubectl.list("pods"), kubectl.list("services")) == ([], [])
    assert volume not in [each["metadata"]["name"] for each in shared.list("pv")]


def test_asking_what_a_service_account_may_do(kubectl):
    kubectl(f"create rolebinding viewer --clusterrole=view --serviceaccount={kubectl.namespace}:default")
    token = kubectl("create token default").strip()
    verdicts = [
        kubectl(f"auth can-i {what} --token", token, check=False).stdout for what in ("list pods", "get secrets")
    ]
    assert verdicts == ["yes\n", "no\n"]
