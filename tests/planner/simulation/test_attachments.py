"""Volumes that only one node can use."""

from tests.support.dumps import TWO, disk, entries, judged, node, obj, running, using, workload

APP = running("app", ["n1"], **using("data"))
NEWER = workload("app", cpu="900m", **using("data"))


def test_a_rolling_update_waits_for_ever_for_the_old_pods_disk(plan, saved):
    report = plan(TWO, disk("data"), APP, apply=saved(NEWER))
    assert judged(report, "unsafe", "ReadWriteOnce") and "app-0 holds on n1" in entries(report, "pending")[0]["message"]
    assert judged(plan(TWO, disk("data"), APP, scale="deploy/app=2"), "unsafe", "ReadWriteOnce")


def test_it_does_not_if_the_disk_is_let_go_shared_or_never_attached(plan, saved):
    recreating = NEWER | {"spec": NEWER["spec"] | {"strategy": {"type": "Recreate"}}}
    unattached = obj("storage.k8s.io/v1", "CSIDriver", "disk.example.com", spec={"attachRequired": False})
    assert judged(plan(TWO, disk("data"), APP, apply=saved(recreating)), "safe")
    assert judged(plan(TWO, disk("data"), APP, drain="n1"), "safe")
    assert judged(plan(TWO, disk("data", mode="ReadWriteMany"), APP, apply=saved(NEWER)), "safe")
    assert judged(plan(TWO, disk("data"), unattached, APP, apply=saved(NEWER)), "safe")


def test_a_local_volume_stays_on_its_node_whether_it_is_new_or_not_in_the_dump(plan):
    kind = obj(
        "storage.k8s.io/v1",
        "StorageClass",
        "fast",
        provisioner="rancher.io/local-path",
        volumeBindingMode="WaitForFirstConsumer",
    )
    bound, nodes = disk("data")[1], [node("n1", cpu="8"), node("n2")]
    bound["spec"]["storageClassName"] = "fast"
    assert judged(plan(nodes, kind, bound, APP, drain="n1"), "unsafe", "volume (in n1)")
    new = obj("v1", "PersistentVolumeClaim", "data", spec=bound["spec"] | {"volumeName": ""})
    assert judged(plan(nodes, kind, new, APP[0], drain="n1"), "unsafe", "volume (in n1)")
