from hypothesis import given
from hypothesis import strategies as st

from kubette.api.objects import annotations_of, condition_of, finalizers_of, has_condition
from kubette.api.resources import PODS
from kubette.controllers.workloads.job_rules import INDEX, indexes_text, parse_indexes
from tests.controllers.workloads import manifests as m


async def test_backoff_doubles_up_to_ten_minutes_and_survives_a_restart(stage):
    await stage.settled(m.job(backoffLimit=10))
    for wait in (10, 20, 40, 80, 160, 320, 600):
        await stage.end(*await stage.pods(), code=1)
        await stage.advance(wait - 1)
        await stage.restart()
        assert await stage.pods() == []
        await stage.advance(1)
        assert len(await stage.pods()) == 1


async def test_a_deleted_pod_counts_as_failed(stage):
    app = await stage.settled(m.job())
    await stage.delete(*await stage.pods())
    await stage.advance(9)
    assert ((await stage.status(app))["failed"], await stage.list(PODS)) == (1, [])
    await stage.advance(1)
    assert len(await stage.pods()) == 1


async def test_container_restarts_count_against_the_limit(stage):
    app = await stage.settled(m.job(backoffLimit=2, template=m.template(restartPolicy="OnFailure")))
    [pod] = await stage.pods()
    await stage.set_status(pod, {"containerStatuses": [{"name": "main", "restartCount": 2}]})
    await stage.settle()
    assert condition_of(await stage.current(app), "Failed")["reason"] == "BackoffLimitExceeded"


async def test_a_work_queue_ends_with_its_last_pod(stage):
    app = await stage.settled(m.job(parallelism=2))
    first, second = await stage.pods()
    await stage.end(first)
    await stage.settle()
    assert not has_condition(await stage.current(app), "Complete")
    await stage.end(second, code=1)
    await stage.advance(60)
    assert has_condition(await stage.current(app), "Complete")
    assert len(await stage.list(PODS)) == 2


async def test_a_counted_pod_is_released_when_its_labels_go(stage):
    app = await stage.settled(m.job(completions=2))
    [pod] = await stage.pods()
    await stage.end(pod)
    await stage.settle()
    await stage.change(pod, {"metadata": {"labels": None}})
    assert "ownerReferences" not in (await stage.current(pod))["metadata"]
    assert (await stage.status(app))["succeeded"] == 1


async def test_an_elastic_job_drops_its_highest_indexes(stage):
    app = await stage.settled(m.job(completionMode="Indexed", completions=4, parallelism=4))
    await stage.end(*await stage.pods(f"{INDEX} in (0,3)"))
    await stage.settle()
    await stage.change(app, {"spec": {"completions": 2, "parallelism": 2}})
    assert [annotations_of(pod)[INDEX] for pod in await stage.pods()] == ["1"]
    status = await stage.status(app)
    assert (status["completedIndexes"], status["succeeded"], status.get("failed")) == ("0", 1, None)


async def test_too_many_failed_indexes_end_the_job(stage):
    spec = {"completionMode": "Indexed", "backoffLimitPerIndex": 0, "maxFailedIndexes": 1}
    app = await stage.settled(m.job(completions=5, parallelism=2, **spec))
    await stage.end(*await stage.pods(), code=1)
    await stage.settle()
    assert condition_of(await stage.current(app), "Failed")["reason"] == "MaxFailedIndexesExceeded"


async def test_the_deadline_starts_afresh_on_resuming(stage):
    app = await stage.settled(m.job(activeDeadlineSeconds=100))
    await stage.change(app, {"spec": {"suspend": True}})
    await stage.advance(500)
    await stage.change(app, {"spec": {"suspend": False}})
    await stage.advance(99)
    assert len(await stage.pods()) == 1
    await stage.advance(1)
    assert condition_of(await stage.current(app), "Failed")["reason"] == "DeadlineExceeded"


async def test_a_pod_stays_tracked_while_its_job_is_only_missing_from_the_cache(stage, plane):
    plane.pause_watches("jobs")
    app = await stage.create(m.job(managedBy="example.com/queue"))
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "app", "uid": app["metadata"]["uid"], "controller": True}
    pod = await stage.settled(m.pod("theirs", ownerReferences=[owner], finalizers=["batch.kubernetes.io/job-tracking"]))
    assert finalizers_of(await stage.current(pod))


@given(st.sets(st.integers(0, 30)))
def test_indexes_survive_their_text(indexes):
    assert parse_indexes(indexes_text(indexes), 31) == indexes


def test_only_three_or_more_indexes_make_a_range():
    assert indexes_text({1, 3, 4, 6, 7, 8}) == "1,3,4,6-8"
