import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubette.api.errors import ApiError
from kubette.api.requests import STRATEGIC_PATCH
from kubette.api.resources import PODS
from kubette.kinds.core.pod.defaults import DEFAULTS
from kubette.kinds.core.pod.spec import pod_spec_errors
from kubette.kinds.core.pod.warnings import MAX_WARNINGS

READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}


def pod(name="a", container=None, **spec):
    containers = [{"name": "c", "image": "app:1", **(container or {})}]
    metadata = {"name": name, "namespace": "default", "labels": {"app": "a"}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": containers, **spec}}


def budget(**status):
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "b"},
        "spec": {"selector": {}},
        "status": {"observedGeneration": 1, **status},
    }


async def causes(write):
    with pytest.raises(ApiError) as refusal:
        await write
    return {(cause["reason"].removeprefix("FieldValue"), cause["field"]) for cause in refusal.value.details["causes"]}


def evict(plane, name, **options):
    body = {"metadata": {"name": name}, "deleteOptions": options}
    return plane.client.call("create", PODS, "default", name, "eviction", body)


@pytest.mark.parametrize(
    ("image", "policy"),
    [
        ("app", "Always"),
        ("registry.example.com:5000/app", "Always"),
        ("app:latest@sha256:" + "0" * 64, "Always"),
        ("app@sha256:" + "0" * 64, "IfNotPresent"),
        ("app:1", "IfNotPresent"),
        ("Not/An Image", "IfNotPresent"),
    ],
)
async def test_the_pull_policy_follows_the_tag(plane, image, policy):
    created = await plane.create(pod(container={"image": image}))
    assert created["spec"]["containers"][0]["imagePullPolicy"] == policy


async def test_an_extended_resource_is_requested_at_its_limit(plane):
    """A limit alone sets the request too, and leaves the pod BestEffort (kubernetes/kubernetes#31652)."""
    created = await plane.create(pod(container={"resources": {"limits": {"example.com/dongle": 2}}}))
    assert created["spec"]["containers"][0]["resources"]["requests"] == {"example.com/dongle": "2"}
    assert created["status"]["qosClass"] == "BestEffort"


@pytest.mark.parametrize(
    ("requested", "limit", "expected"),
    [
        ("1", "2", {("Invalid", "requests")}),
        ("1", None, {("Required", "limits")}),
        ("500m", "500m", {("Invalid", "requests[example.com/dongle]"), ("Invalid", "limits[example.com/dongle]")}),
    ],
)
async def test_an_extended_resource_is_whole_and_never_overcommitted(plane, requested, limit, expected):
    """A request must equal its limit, and both must be integers (kubernetes/kubernetes#31652)."""
    resources = {"requests": {"example.com/dongle": requested}, "limits": limit and {"example.com/dongle": limit}}
    found = await causes(plane.create(pod(container={"resources": resources})))
    assert found == {(reason, f"spec.containers[0].resources.{field}") for reason, field in expected}


async def test_a_remembered_verdict_takes_the_place_of_each_use(plane):
    bad = {"name": "bad", "image": "app", "ports": [{"containerPort": 0}]}
    first = await causes(plane.create(pod(containers=[bad])))
    second = await causes(plane.create(pod(initContainers=[{"name": "i", "image": "app"}, bad])))
    assert first == {("Required", "spec.containers[0].ports[0].containerPort")}
    assert second == {("Required", "spec.initContainers[1].ports[0].containerPort")}


async def test_pods_of_one_template_share_their_spec_and_its_verdict(plane):
    first, second = [await plane.create(pod(name, automountServiceAccountToken=False)) for name in "ab"]
    assert pod_spec_errors(first["spec"]) is pod_spec_errors(second["spec"])


async def test_respelling_a_quantity_is_no_change(plane):
    created = await plane.create(pod(container={"resources": {"requests": {"memory": "1Ki"}}}))
    patch = {"spec": {"containers": [{"name": "c", "resources": {"requests": {"memory": "1024"}}}]}}
    assert (await plane.patch(created, patch, patch_type=STRATEGIC_PATCH))["metadata"]["generation"] == 1


async def test_a_refused_update_names_the_fields_that_changed(plane):
    created = await plane.create(pod())
    with pytest.raises(ApiError, match=r"changed: spec\.hostname"):
        await plane.patch(created, {"spec": {"hostname": "other"}})


async def test_only_a_pod_that_runs_on_a_node_is_given_time_to_stop(plane):
    unbound = await plane.create(pod("unbound"))
    finished = await plane.create(pod("finished", nodeName="n") | {"status": {"phase": "Succeeded"}})
    running = await plane.create(pod("running", nodeName="n", terminationGracePeriodSeconds=45))
    for each in (unbound, finished, running):
        await plane.delete(each)
    assert await plane.current(unbound) is None
    assert await plane.current(finished) is None
    assert (await plane.current(running))["metadata"]["deletionTimestamp"] == "2026-01-01T00:00:45Z"


async def test_of_evictions_that_race_only_as_many_win_as_the_budget_allows(plane, monkeypatch):
    pods = [await plane.create(pod(name, nodeName="n") | {"status": READY}) for name in "abcd"]
    created = await plane.create(budget(disruptionsAllowed=2))
    # Every eviction reads the budget as it first was.
    monkeypatch.setattr(plane.store.cache, "in_namespace", _stale(plane.store.cache.in_namespace, created))
    results = await plane.scope.gather((evict(plane, name) for name in "abcd"), "evictions")
    assert [getattr(result, "code", 201) for result in results] == [201, 201, 429, 429]
    assert list((await plane.current(created))["status"]["disruptedPods"]) == ["a", "b"]
    assert ["deletionTimestamp" in (await plane.current(each))["metadata"] for each in pods] == [
        True,
        True,
        False,
        False,
    ]


def _stale(in_namespace, budget):
    return lambda collection, *rest: {"b": budget} if "budgets" in collection else in_namespace(collection, *rest)


async def test_a_pod_that_turns_ready_during_its_eviction_is_judged_again(plane, monkeypatch):
    pending = await plane.create(pod(nodeName="n"))
    await plane.create(budget())
    await plane.patch(pending, {"status": READY}, subresource="status")
    latest, reads = plane.store.latest, [pending]

    async def first_stale(collection, key):
        return reads.pop() if reads and collection == "pods" else await latest(collection, key)

    monkeypatch.setattr(plane.store, "latest", first_stale)
    with pytest.raises(ApiError) as refusal:
        await evict(plane, "a")
    assert (refusal.value.code, reads) == (429, [])
    assert "deletionTimestamp" not in (await plane.current(pending))["metadata"]


async def test_an_eviction_of_another_pod_with_the_same_name_spends_nothing(plane):
    await plane.create(pod(nodeName="n") | {"status": READY})
    created = await plane.create(budget(disruptionsAllowed=1))
    with pytest.raises(ApiError) as refusal:
        await evict(plane, "a", preconditions={"uid": "earlier"})
    assert refusal.value.code == 409
    assert await plane.current(created) == created


async def test_warnings_that_come_in_pairs_are_capped(plane):
    created = await plane.create(pod(container={"ports": [{"containerPort": 80}] * 100}))
    assert len(list(plane.registry.catalog[PODS].warnings(created, None))) == MAX_WARNINGS


@given(st.text(alphabet="a-._/:@0", max_size=600))
def test_any_image_name_gets_a_pull_policy(image):
    container = {"image": image}
    DEFAULTS.defaulters["io.k8s.api.core.v1.Container"](container)
    assert container["imagePullPolicy"] in ("Always", "IfNotPresent")
