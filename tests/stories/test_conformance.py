"""Short forms of those of upstream's conformance tests in which a test's writes meet a controller's or a kubelet's."""

import pytest

from kubette import ApiError
from kubette.api.objects import condition_of, name_of, uid_of
from kubette.api.pods import is_ready
from tests.controllers.stage import budget, claim, core, owned_by, quota, service, volume
from tests.controllers.workloads import manifests as m
from tests.support.objects import pod
from tests.support.served import served

CUSTOM = {"type": "StatusUpdate", "status": "True", "reason": "E2E", "message": "Set by a test"}


@pytest.fixture
def cluster():
    with served() as running:
        yield running


def settled(cluster, obj):
    created = cluster.create(obj)
    cluster.settle()
    return cluster.get(created["kind"], name_of(created))


def change(cluster, kind, name, patch, **options):
    cluster.patch(kind, name, patch, **options)
    cluster.settle()


def controller(replicas, name="app"):
    return core("ReplicationController", name, {"spec": {"replicas": replicas, "template": m.template()}})


def test_a_daemon_sets_revisions_can_be_written_by_hand(cluster):
    daemons = settled(cluster, m.daemon_set())
    [first] = cluster.list("controllerrevisions")
    labels = {**m.LABELS, "controller-revision-hash": "other"}
    metadata = {"name": "second", "labels": labels, "ownerReferences": owned_by(daemons, controller=True)}
    settled(cluster, {**first, "metadata": metadata, "revision": 2})
    cluster.delete("controllerrevision", name_of(first))
    cluster.settle()
    assert list(map(name_of, cluster.list("controllerrevisions"))) == ["second"]
    change(cluster, "ds", "app", m.with_image("two"))
    cluster.delete("controllerrevision", "second")
    cluster.settle()
    assert [each["revision"] for each in cluster.list("controllerrevisions")] == [3]


def test_a_daemon_pod_that_is_marked_as_failed_is_replaced(cluster):
    settled(cluster, m.daemon_set())
    failed = name_of(cluster.list("pods")[0])
    change(cluster, "pod", failed, {"status": {"phase": "Failed"}}, subresource="status")
    pods = cluster.list("pods")
    assert (sum(map(is_ready, pods)), failed in map(name_of, pods)) == (3, False)


def test_a_daemon_set_rolls_back_without_restarting_its_old_pods(cluster):
    cluster.script(image="missing", pull_error=True)
    settled(cluster, m.daemon_set())
    change(cluster, "ds", "app", m.with_image("missing"))
    old = set(map(uid_of, filter(is_ready, cluster.list("pods"))))
    change(cluster, "ds", "app", m.with_image("one"))
    assert len(old) == 2
    assert old < set(map(uid_of, filter(is_ready, cluster.list("pods"))))


def test_a_stateful_set_takes_a_canary_and_then_a_phased_update(cluster):
    def images():
        return [each["spec"]["containers"][0]["image"] for each in cluster.list("pods")]

    settled(cluster, m.stateful_set(3, updateStrategy=m.rolling(partition=3)))
    change(cluster, "sts", "app", m.with_image("two"))
    for partition in (3, 2, 1, 0):
        change(cluster, "sts", "app", {"spec": {"updateStrategy": m.rolling(partition=partition)}})
        cluster.delete("pod", "app-0")
        cluster.settle()
        assert images() == ["one"] * partition + ["two"] * (3 - partition)
    status = cluster.get("sts", "app")["status"]
    assert status["currentRevision"] == status["updateRevision"]


@pytest.mark.parametrize("workload", [m.deployment(1), m.replica_set(1), m.stateful_set(1), m.daemon_set(), m.job()])
def test_a_workloads_status_takes_a_condition_from_outside(cluster, workload):
    kind = settled(cluster, workload)["kind"]
    change(cluster, kind, "app", {"status": {"conditions": [CUSTOM]}}, subresource="status")
    assert condition_of(cluster.get(kind, "app"), "StatusUpdate")


def test_a_deployment_adopts_a_replica_set_with_a_very_high_revision(cluster):
    revision = "deployment.kubernetes.io/revision"
    settled(cluster, {**m.replica_set(1), "metadata": {"name": "old", "labels": m.LABELS}})
    change(cluster, "rs", "old", {"metadata": {"annotations": {revision: "3546343826724305832"}}})
    deployment = settled(cluster, m.deployment(1, template=m.template("two"), revisionHistoryLimit=0))
    assert deployment["metadata"]["annotations"][revision] == "3546343826724305833"
    assert len(cluster.list("rs")) == 1


def test_a_replication_controller_reports_a_quota_and_corrects_its_status(cluster):
    settled(cluster, quota({"pods": "2"}))
    assert condition_of(settled(cluster, controller(3)), "ReplicaFailure")
    change(cluster, "rc", "app", {"spec": {"replicas": 2}})
    change(cluster, "rc", "app", {"status": {"readyReplicas": 0, "availableReplicas": 0}}, subresource="status")
    status = cluster.get("rc", "app")["status"]
    assert (status["readyReplicas"], status.get("conditions")) == (2, None)


def test_pods_with_a_second_owner_outlive_a_foreground_deletion(cluster):
    settled(cluster, controller(4))
    other = settled(cluster, core("ConfigMap", "other"))
    for each in cluster.list("pods")[:2]:
        owners = [*each["metadata"]["ownerReferences"], *owned_by(other)]
        cluster.patch("pod", name_of(each), {"metadata": {"ownerReferences": owners}})
    cluster.delete("rc", "app", cascade="foreground")
    cluster.settle()
    assert cluster.list("rc") == []
    assert [each["metadata"]["ownerReferences"] for each in cluster.list("pods")] == [owned_by(other)] * 2


def test_a_circle_of_pods_that_own_each_other_is_deleted(cluster):
    pods = [settled(cluster, pod(name)) for name in "abc"]
    for each, owner in zip(pods, pods[-1:] + pods, strict=False):
        owners = owned_by(owner, controller=True, blockOwnerDeletion=True)
        cluster.patch("pod", name_of(each), {"metadata": {"ownerReferences": owners}})
    cluster.delete("pod", "a", cascade="foreground")
    cluster.settle()
    assert cluster.list("pods") == []


def test_a_disruption_that_a_test_records_stays_in_the_budget(cluster):
    settled(cluster, pod(labels={"app": "web"}))
    settled(cluster, budget(minAvailable=1))
    disrupted = {"a": cluster.get("pod", "a")["metadata"]["creationTimestamp"]}
    change(cluster, "pdb", "web", {"status": {"disruptedPods": disrupted}}, subresource="status")
    assert cluster.get("pdb", "web")["status"]["disruptedPods"] == disrupted


def test_a_named_port_with_two_numbers_gives_two_slices_which_come_back_when_deleted(cluster):
    for number in (3000, 3001):
        each = pod(f"p{number}", m.LABELS)
        each["spec"]["containers"][0]["ports"] = [{"name": "http", "containerPort": number}]
        cluster.create(each)
    settled(cluster, service("web", selector=m.LABELS, ports=[{"port": 80, "targetPort": "http"}]))
    assert len(cluster.get("endpoints", "web")["subsets"]) == 2
    for _ in range(2):
        slices = cluster.list("endpointslices", labels="kubernetes.io/service-name=web")
        assert sorted(each["ports"][0]["port"] for each in slices) == [3000, 3001]
        for each in slices:
            cluster.delete("endpointslice", name_of(each))
        cluster.settle()


def test_a_volume_attachment_and_a_csi_node_that_a_test_makes_are_left_alone(cluster):
    storage = {"apiVersion": "storage.k8s.io/v1"}
    spec = {"attacher": "e2e.example.com", "nodeName": "node-1", "source": {"persistentVolumeName": "absent"}}
    settled(cluster, core("VolumeAttachment", "a", {**storage, "spec": spec}))
    settled(cluster, core("CSINode", "absent", {**storage, "spec": {"drivers": []}}))
    change(cluster, "volumeattachment", "a", {"status": {"attached": True}}, subresource="status")
    cluster.advance(120)
    assert cluster.get("volumeattachment", "a")["status"] == {"attached": True}
    assert cluster.get("csinode", "absent")


def test_a_bound_volume_and_its_claim_can_be_deleted_as_collections(cluster):
    settled(cluster, volume("a", storageClassName="none"))
    assert settled(cluster, claim("a", storageClassName="none"))["status"]["phase"] == "Bound"
    cluster.kubectl("delete", "--raw", "/api/v1/namespaces/default/persistentvolumeclaims")
    cluster.kubectl("delete", "--raw", "/api/v1/persistentvolumes")
    cluster.settle()
    assert cluster.list("pv") == cluster.list("pvc") == []


def test_a_shorter_deadline_ends_a_running_pod(cluster):
    settled(cluster, pod())
    cluster.patch("pod", "a", {"spec": {"activeDeadlineSeconds": 5}})
    cluster.advance(7)
    status = cluster.get("pod", "a")["status"]
    assert (status["phase"], status["reason"]) == ("Failed", "DeadlineExceeded")


def test_a_new_image_reaches_a_running_pod(cluster):
    settled(cluster, pod())
    cluster.kubectl("set", "image", "pod/a", "main=app:2")
    cluster.advance(2)
    assert cluster.get("pod", "a")["status"]["containerStatuses"][0]["image"].endswith("app:2")


def test_lifting_a_taint_cancels_the_eviction(cluster):
    toleration = {"key": "a", "value": "b", "effect": "NoExecute", "tolerationSeconds": 70}
    node = settled(cluster, pod(tolerations=[toleration]))["spec"]["nodeName"]
    cluster.kubectl("taint", "node", node, "a=b:NoExecute")
    cluster.advance(65)
    cluster.kubectl("taint", "node", node, "a-")
    cluster.advance(75)
    assert is_ready(cluster.get("pod", "a"))


def test_a_resource_added_to_a_nodes_capacity_becomes_allocatable(cluster):
    needy = pod()
    needy["spec"]["containers"][0]["resources"] = {"limits": {"example.com/dongle": "1"}}
    cluster.create(needy)
    change(cluster, "node", "node-2", {"status": {"capacity": {"example.com/dongle": "1"}}}, subresource="status")
    assert cluster.get("pod", "a")["spec"].get("nodeName") == "node-2"
    change(cluster, "node", "node-2", {"status": {"capacity": {"example.com/dongle": None}}}, subresource="status")
    assert "example.com/dongle" not in cluster.get("node", "node-2")["status"]["allocatable"]


def test_a_runtime_class_gives_its_overhead_until_it_is_deleted(cluster):
    fields = {"apiVersion": "node.k8s.io/v1", "handler": "runc", "overhead": {"podFixed": {"cpu": "10m"}}}
    cluster.create(core("RuntimeClass", "runc", fields))
    assert settled(cluster, pod(runtimeClassName="runc"))["spec"]["overhead"] == {"cpu": "10m"}
    cluster.delete("runtimeclass", "runc")
    with pytest.raises(ApiError, match="not found"):
        cluster.create(pod("b", runtimeClassName="runc"))
