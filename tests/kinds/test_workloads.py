import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubette.api.errors import ApiError
from kubette.kinds.batch.job_spec import parse_indexes


def workload(kind, name="a", restart="Always", **spec):
    pod = {"restartPolicy": restart, "containers": [{"name": "c", "image": "app:1"}]}
    template = {"metadata": {"labels": {"app": "a"}}, "spec": pod}
    selector = {} if kind == "Job" else {"selector": {"matchLabels": {"app": "a"}}}
    return {
        "apiVersion": "batch/v1" if kind == "Job" else "apps/v1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": {"template": template, **selector, **spec},
    }


@pytest.mark.parametrize(("kind", "generation"), [("Deployment", 2), ("ReplicaSet", 1), ("StatefulSet", 1)])
async def test_only_a_deployments_annotations_count_as_a_new_generation(plane, kind, generation):
    created = await plane.create(workload(kind))
    await plane.patch(created, {"metadata": {"labels": {"a": "b"}}})
    await plane.patch(created, {"metadata": {"annotations": {"by": "controller"}}}, subresource="status")
    assert (await plane.patch(created, {"metadata": {"annotations": {"a": "b"}}}))["metadata"][
        "generation"
    ] == generation


async def test_a_daemon_set_counts_the_changes_of_its_template(plane):
    created = await plane.create(workload("DaemonSet"))
    await plane.patch(created, {"spec": {"minReadySeconds": 5}})
    changed = await plane.patch(created, {"spec": {"template": {"spec": {"hostname": "b"}}}})
    assert changed["metadata"]["generation"] == 3
    assert changed["metadata"]["annotations"] == {"deprecated.daemonset.template.generation": "2"}


async def test_a_job_selects_its_pods_by_its_own_uid(plane):
    job = await plane.create(workload("Job", restart="Never"))
    selected = job["spec"]["selector"]["matchLabels"]
    assert selected == {"batch.kubernetes.io/controller-uid": job["metadata"]["uid"]}
    assert selected.items() <= job["spec"]["template"]["metadata"]["labels"].items()
    assert job["metadata"]["labels"] == job["spec"]["template"]["metadata"]["labels"]


async def test_a_suspended_job_can_be_placed_until_it_first_starts(plane):
    job = await plane.create(workload("Job", restart="Never", suspend=True))
    await plane.patch(job, {"spec": {"template": {"spec": {"nodeSelector": {"pool": "a"}}}}})
    await plane.patch(job, {"status": {"startTime": "2026-01-01T00:00:00Z"}}, subresource="status")
    with pytest.raises(ApiError, match=r"spec\.template: Invalid value: .*field is immutable"):
        await plane.patch(job, {"spec": {"template": {"spec": {"nodeSelector": {"pool": "b"}}}}})


async def test_a_success_policy_without_completions_is_refused(plane):
    """Upstream's validation panics on this."""
    policy = {"rules": [{"succeededCount": 1}]}
    job = workload("Job", restart="Never", completionMode="Indexed", parallelism=2, successPolicy=policy)
    with pytest.raises(ApiError, match=r"spec\.completions: Required value"):
        await plane.create(job)


@given(st.text(alphabet="0129,-+ ", max_size=12))
def test_indexes_parse_to_rising_spans_within_the_completions_or_not_at_all(text):
    try:
        indexes = [index for span in parse_indexes(text, 100) for index in span]
    except ValueError:
        return
    assert indexes == sorted(set(indexes))
    assert all(0 <= index < 100 for index in indexes)
    assert bool(indexes) == bool(text)
