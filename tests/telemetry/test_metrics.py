import asyncio

from kubette.api import errors
from kubette.api.resources import EVENTS
from kubette.client.events import EventRecorder
from kubette.client.workqueue import Retry, WorkQueue
from tests.scheduler.objects import node, pod
from tests.scheduler.world import World
from tests.support.objects import config_map
from tests.support.wire import until
from tests.telemetry.scraping import Scrape, scrape

MAPS = "/api/v1/namespaces/default/configmaps"
APPLYING = {"Content-Type": "application/apply-patch+yaml"}


async def test_requests_count_alike_over_http_and_in_the_process(wire):
    plane = wire.plane
    await plane.create(config_map("local"))  # the second: the server has made one of its own
    held = plane.hold(verb="create")
    slow = asyncio.create_task(wire("POST", MAPS, json=config_map()))
    await until(lambda: held.caught)
    await plane.advance(1.1)
    async with wire.open("GET", f"{MAPS}?watch=1"):
        during = Scrape((await wire.get("/metrics")).text)
    assert during("apiserver_current_inflight_requests", request_kind="mutating") == 1
    assert during("apiserver_longrunning_requests", verb="WATCH", resource="configmaps", scope="namespace") == 1
    held.release()
    await slow
    await wire("POST", MAPS, json=config_map())
    await wire("PATCH", f"{MAPS}/a?fieldManager=m&dryRun=All", json=config_map(), headers=APPLYING)
    after = scrape(plane.scope)
    posts = {"verb": "POST", "resource": "configmaps"}
    assert [after("apiserver_request_total", **posts, code=code) for code in ("201", "409")] == [3, 1]
    assert [after("apiserver_request_duration_seconds_bucket", **posts, le=le) for le in ("1", "1.25")] == [3, 4]
    assert after("apiserver_request_total", verb="APPLY", dry_run="All") == 1
    assert after("apiserver_resource_objects", resource="configmaps") == len(plane.store.cache.list("configmaps"))


async def test_metrics_need_a_grant(wire):
    as_user = {"headers": {"Impersonate-User": "prometheus"}}
    assert [(await wire.get("/metrics", **who)).status for who in ({"token": ""}, as_user)] == [401, 403]
    await wire.grant("prometheus", apiGroups=[], nonResourceURLs=["/metrics"], verbs=["get"])
    assert (await wire.get("/metrics", **as_user)).status == 200


async def test_a_clients_text_never_becomes_a_label(wire):
    for path in "/made-up", "/healthz/made-up", "/api/v1/made-up", "/apis/made-up/v1/pods", f"{MAPS}/a/made-up":
        await wire.get(path)
    metrics = (await wire.get("/metrics")).text
    assert "made-up" not in metrics
    assert Scrape(metrics)("apiserver_request_total", resource="", code="404") == 5


async def test_a_work_queue_reports_its_waiting_running_and_retried_keys(plane):
    scope, gate, failures = plane.scope.child("queue"), plane.scope.signal(), [Retry()]

    async def reconcile(key):
        await gate.wait()
        if failures:
            raise failures.pop()

    queue = WorkQueue(scope, "my-queue", reconcile, workers=2)
    queue.start()
    for key in "abcc":
        queue.add(key)
    await plane.advance(3)

    def values(*names):
        metrics = scrape(plane.scope)
        return [metrics(f"workqueue_{name}", name="my_queue") for name in names]

    assert values("depth", "adds_total", "unfinished_work_seconds", "longest_running_processor_seconds") == [1, 3, 6, 3]
    gate.set()
    await plane.settle()
    assert values("depth", "retries_total", "queue_duration_seconds_sum", "work_duration_seconds_sum") == [0, 1, 3, 6]
    queue.add("left behind")
    await scope.stop()
    assert values("depth", "work_duration_seconds_count") == [0, 4]


async def test_the_scheduler_reports_attempts_pending_pods_and_preemptions(plane):
    await (world := World(plane)).start()
    assert scrape(plane.scope)("scheduler_pending_pods") == 0
    await world.add(node("a"), pod("x", "2", on="a"), pod("y", "2", on="a"), pod("urgent", "4", priority=10))
    metrics = scrape(plane.scope)
    assert metrics("scheduler_preemption_attempts_total") == 1
    assert (metrics("scheduler_preemption_victims_sum"), metrics("scheduler_pod_scheduling_attempts_sum")) == (2, 2)
    plane.fail(errors.internal("no"), subresource="binding")
    await world.add(pod("big", "9"), pod("gated", schedulingGates=[{"name": "a"}]), pod("small", "0"))
    metrics = scrape(plane.scope)
    results = ("scheduled", "unschedulable", "error")
    assert [metrics("scheduler_schedule_attempts_total", result=result) for result in results] == [2, 3, 1]
    assert [metrics("scheduler_pending_pods", queue=queue) for queue in ("active", "unschedulable", "gated")] == [
        0,
        1,
        1,
    ]
    assert metrics("scheduler_unschedulable_pods", plugin="NodeResourcesFit", profile="default-scheduler") == 1
    await world.stop()
    assert scrape(plane.scope)("scheduler_pending_pods") == 0


async def recorded(plane, messages, pause=0):
    subject, recorder = await plane.create(config_map()), EventRecorder(plane.client, plane.scope, "test")
    for message in messages:
        recorder.normal(subject, "Reason", message)
        await plane.advance(pause)
    return {event["message"]: event["count"] for event in await plane.client.list(EVENTS)}


async def test_events_are_combined_from_the_tenth_similar_one(plane):
    alone = {str(number): 1 for number in range(9)}
    assert await recorded(plane, map(str, range(12))) == alone | {"(combined from similar events): 11": 3}


async def test_events_with_long_pauses_are_not_combined(plane):
    assert await recorded(plane, map(str, range(12)), pause=601) == {str(number): 1 for number in range(12)}


async def test_a_noisy_object_gets_25_writes_and_then_one_in_five_minutes(plane):
    assert await recorded(plane, ["same"] * 40, pause=10) == {"same": 31}
    assert sum(each.plural == "events" and each.verb != "list" for each in plane.requests) == 26
