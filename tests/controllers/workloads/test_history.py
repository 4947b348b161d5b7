"""Revisions: their limits, and history that another cluster wrote."""

import pytest

from kubette.api.objects import controller_reference, deep_copy, labels_of, with_metadata
from kubette.api.resources import CONTROLLER_REVISIONS, REPLICA_SETS
from tests.controllers.workloads import manifests as m

FOREIGN = "5d59d67564"


async def foreign_pod(stage, name, owner, labels):
    pod = m.pod(name, labels=m.LABELS | labels, ownerReferences=[controller_reference(owner)])
    await stage.run(await stage.create(pod), node="a")


async def test_a_replica_set_with_a_foreign_hash_is_kept(stage):
    await stage.scope.stop()
    app, labels = await stage.create(m.deployment(1)), m.LABELS | {"pod-template-hash": FOREIGN}
    template = m.template() | {"metadata": {"labels": labels, "creationTimestamp": None}}
    draft = m.replica_set(1, selector={"matchLabels": labels}, template=template)
    owned = with_metadata(draft, name=f"app-{FOREIGN}", labels=labels, ownerReferences=[controller_reference(app)])
    await foreign_pod(stage, "app-1", await stage.create(owned), labels)
    await stage.restart()
    assert stage.writes("create") == stage.writes("delete") == []
    assert (await stage.status(app))["updatedReplicas"] == 1


@pytest.mark.parametrize(("manifest", "pod_label"), [(m.stateful_set(1), f"app-{FOREIGN}"), (m.daemon_set(), FOREIGN)])
async def test_a_foreign_revision_without_todays_defaults_is_kept(stage, manifest, pod_label):
    await stage.scope.stop()
    await m.add_node(stage, "a")
    app = await stage.create(manifest)
    template = deep_copy(app["spec"]["template"]) | {"$patch": "replace"}
    template["metadata"]["creationTimestamp"] = None
    del template["spec"]["schedulerName"], template["spec"]["containers"][0]["terminationMessagePolicy"]
    metadata = {"name": f"app-{FOREIGN}", "labels": m.LABELS | {"controller-revision-hash": FOREIGN}}
    revision = {"apiVersion": "apps/v1", "kind": "ControllerRevision", "metadata": metadata, "revision": 7}
    await stage.create(revision | {"data": {"spec": {"template": template}}})
    await foreign_pod(stage, "app-0", app, {"controller-revision-hash": pod_label})
    await stage.restart()
    assert stage.writes("create") == stage.writes("delete") == []
    status = await stage.status(app)
    assert status.get("updatedReplicas", status.get("updatedNumberScheduled")) == 1


@pytest.mark.parametrize("data", [{}, {"spec": 1}, {"spec": {"template": {"spec": {"containers": 1}, "metadata": 2}}}])
async def test_a_revision_that_holds_no_template_is_just_old(stage, data):
    metadata = {"name": "odd", "labels": m.LABELS}
    await stage.create(
        {"apiVersion": "apps/v1", "kind": "ControllerRevision", "metadata": metadata, "revision": 1, "data": data}
    )
    await stage.settled(m.stateful_set(1))
    assert sorted(each["revision"] for each in await stage.list(CONTROLLER_REVISIONS)) == [1, 2]


@pytest.mark.parametrize(
    ("manifest", "history"),
    [
        (m.deployment(1, revisionHistoryLimit=1), REPLICA_SETS),
        (m.stateful_set(1, revisionHistoryLimit=1), CONTROLLER_REVISIONS),
        (m.daemon_set(revisionHistoryLimit=1), CONTROLLER_REVISIONS),
    ],
)
async def test_history_is_trimmed_from_the_oldest(stage, manifest, history):
    await m.add_node(stage, "a")
    app = await stage.settled(manifest)
    for image in ("two", "three", "four"):
        await stage.converge()
        await stage.change(app, m.with_image(image))
    await stage.converge()
    kept = [
        each.get("data", each)["spec"]["template"]["spec"]["containers"][0]["image"]
        for each in await stage.list(history)
    ]
    assert sorted(kept) == ["four", "three"]


async def test_a_taken_revision_name_raises_the_collision_count(stage):
    app = await stage.settled(m.stateful_set(0))
    [first] = await stage.list(CONTROLLER_REVISIONS)
    await stage.scope.stop()
    await stage.delete(first)
    await stage.create(first | {"metadata": {"name": first["metadata"]["name"]}, "data": {}})
    await stage.restart()
    assert (await stage.status(app))["collisionCount"] == 1
    assert [each["revision"] for each in await stage.list(CONTROLLER_REVISIONS) if labels_of(each)] == [1]
