"""The same stories under upstream's controller manager and under ours end in the same objects and events."""

from kubette.api.objects import name_of, with_metadata, with_value
from kubette.api.pods import ZONE_LABEL
from kubette.api.resources import (
    CONTROLLER_REVISIONS,
    CRON_JOBS,
    DAEMON_SETS,
    DEPLOYMENTS,
    ENDPOINT_SLICES,
    HORIZONTAL_POD_AUTOSCALERS,
    JOBS,
    PERSISTENT_VOLUME_CLAIMS,
    PODS,
    REPLICA_SETS,
    REPLICATION_CONTROLLERS,
    SERVICES,
    STATEFUL_SETS,
)
from kubette.api.times import timestamp
from kubette.controllers.names import WORKLOAD_CONTROLLERS
from kubette.controllers.network.topology import MODE
from kubette.controllers.workloads.job_rules import INDEX
from tests.controllers import stage as s
from tests.controllers.differential import Stories
from tests.controllers.workloads import manifests as m

story = Stories()
SETS = REPLICA_SETS, PODS
ROLLOUTS = DEPLOYMENTS, REPLICA_SETS, PODS
STATEFUL = STATEFUL_SETS, CONTROLLER_REVISIONS, PODS, PERSISTENT_VOLUME_CLAIMS
DAEMONS = DAEMON_SETS, CONTROLLER_REVISIONS, PODS
BATCH = JOBS, PODS


async def rounds(stage, count, resources):
    for _ in range(count):
        await stage.reap()
        await stage.check(*resources)
        await stage.run_pending()
        await stage.check(*resources)


async def pod_of_index(stage, index):
    [pod] = await stage.pods(f"{INDEX}={index}")
    return pod


@story
async def replica_set_adopts_releases_and_deletes_the_cheapest(stage):
    cheap = await stage.create(m.pod("cheap", annotations={"controller.kubernetes.io/pod-deletion-cost": "-5"}))
    leaving = await stage.create(m.pod("leaving"))
    app = await stage.create(m.replica_set(3))
    await stage.check(*SETS)
    await stage.run_pending()
    await stage.patch(leaving, {"metadata": {"labels": {"app": "other"}}})
    await stage.check(*SETS)
    await stage.patch(app, {"spec": {"replicas": 1}})
    await stage.check(*SETS)
    assert "deletionTimestamp" in (await stage.current(cheap))["metadata"]


@story
async def replication_controller_replaces_a_failed_pod(stage):
    spec = {"replicas": 2, "minReadySeconds": 2, "template": m.template()}
    await stage.create(m.workload("v1", "ReplicationController", spec))
    await stage.check(REPLICATION_CONTROLLERS, PODS)
    await stage.run_pending()
    await stage.check(REPLICATION_CONTROLLERS, PODS, after=2)
    await stage.end((await stage.pods())[0], code=1)
    await stage.check(REPLICATION_CONTROLLERS, PODS)


@story
async def deployment_rolls_forward_and_back(stage):
    app = await stage.create(m.deployment(2))
    await rounds(stage, 1, ROLLOUTS)
    await stage.patch(app, m.with_image("two") | {"metadata": {"annotations": {"kubernetes.io/change-cause": "two"}}})
    await stage.check(*ROLLOUTS)
    await stage.run_pending()
    await stage.check(*ROLLOUTS)
    await rounds(stage, 1, ROLLOUTS)
    await stage.patch(app, m.with_image("one"))
    await rounds(stage, 2, ROLLOUTS)
    await stage.patch(app, {"spec": {"revisionHistoryLimit": 0}})
    await stage.check(*ROLLOUTS)


@story
async def deployment_scales_a_stuck_rollout_in_proportion(stage):
    app = await stage.create(m.deployment(5, strategy=m.rolling(maxSurge=2, maxUnavailable=1)))
    await rounds(stage, 1, ROLLOUTS)
    for patch in (m.with_image("two"), {"spec": {"replicas": 9}}, {"spec": {"replicas": 3}}):
        await stage.patch(app, patch)
        await stage.check(DEPLOYMENTS, REPLICA_SETS, events="reasons")


@story
async def deployment_pauses_and_misses_its_deadline(stage):
    app = await stage.create(m.deployment(1))
    await rounds(stage, 1, ROLLOUTS)
    await stage.patch(app, {"spec": {"paused": True, "replicas": 2, "template": m.template("two")}})
    await stage.check(*ROLLOUTS)
    await stage.patch(app, {"spec": {"paused": False}})
    await stage.check(*ROLLOUTS)
    await stage.patch(app, {"spec": {"progressDeadlineSeconds": 2}})
    await stage.check(*ROLLOUTS, after=3)


@story
async def deployment_recreates_only_when_old_pods_are_gone(stage):
    app = await stage.create(m.deployment(2, strategy={"type": "Recreate"}))
    await rounds(stage, 1, ROLLOUTS)
    await stage.patch(app, m.with_image("two"))
    await stage.check(*ROLLOUTS)
    await rounds(stage, 1, ROLLOUTS)


@story
async def deployment_reports_refused_pods(stage):
    await stage.create(m.deployment(2, template=m.template(serviceAccountName="absent")))
    await stage.check(*ROLLOUTS)
    await stage.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "absent"}})
    await stage.patch((await stage.list(REPLICA_SETS))[0], {"metadata": {"annotations": {"try": "again"}}})
    await stage.check(*ROLLOUTS)


@story
async def stateful_set_goes_in_order_and_holds_a_partition(stage):
    app = await stage.create(m.stateful_set(2, volumeClaimTemplates=m.CLAIMS))
    await rounds(stage, 2, STATEFUL)
    await stage.patch(app, {"spec": {"template": m.template("two"), "updateStrategy": m.rolling(partition=1)}})
    await stage.check(*STATEFUL)
    await rounds(stage, 1, STATEFUL)
    await stage.delete((await stage.pods())[0], grace_seconds=0)
    await rounds(stage, 1, STATEFUL)
    await stage.patch(app, {"spec": {"updateStrategy": m.rolling(partition=0)}})
    await stage.check(*STATEFUL)
    await rounds(stage, 1, STATEFUL)
    await stage.patch(app, {"spec": {"replicas": 0, "template": m.template("one")}})
    await stage.check(*STATEFUL)


@story
async def stateful_set_in_parallel_from_an_ordinal(stage):
    policy = {"whenDeleted": "Delete", "whenScaled": "Delete"}
    spec = {"podManagementPolicy": "Parallel", "ordinals": {"start": 5}, "updateStrategy": {"type": "OnDelete"}}
    app = await stage.create(
        m.stateful_set(3, volumeClaimTemplates=m.CLAIMS, persistentVolumeClaimRetentionPolicy=policy, **spec)
    )
    await rounds(stage, 1, STATEFUL)
    await stage.patch(app, {"spec": {"replicas": 2, "template": m.template("two")}})
    await stage.check(*STATEFUL)
    await stage.end((await stage.pods())[0], code=1)
    await stage.check(*STATEFUL)


async def daemons_on_own_nodes(stage, **spec):
    pool = {"pool": stage.namespace}
    await m.add_node(stage, f"{stage.namespace}-a", pool)
    await m.add_node(stage, f"{stage.namespace}-b", pool, [{"key": "busy", "effect": "NoSchedule"}])
    app = await stage.create(m.daemon_set(template=m.template(nodeSelector=pool, hostNetwork=True), **spec))
    await rounds(stage, 1, DAEMONS)
    return app


@story
async def daemon_set_follows_taints_and_rolls(stage):
    app = await daemons_on_own_nodes(stage)
    await stage.patch(app, m.with_image("two"))
    await stage.check(*DAEMONS)
    await rounds(stage, 1, DAEMONS)
    await stage.end(*await stage.pods(), code=1)
    await rounds(stage, 1, DAEMONS)
    for effect in ("NoSchedule", "NoExecute"):
        await stage.patch(m.node(f"{stage.namespace}-a"), {"spec": {"taints": [{"key": "busy", "effect": effect}]}})
        # Upstream leaves the counts as they were until something else makes it look.
        await stage.check(PODS, after=1)
        await stage.patch(app, {"metadata": {"labels": {"look": effect}}})
        await stage.check(*DAEMONS)


@story
async def daemon_set_surges_forward_and_back(stage):
    app = await daemons_on_own_nodes(stage, updateStrategy=m.rolling(maxSurge=1, maxUnavailable=0))
    for image in ("two", "one"):
        await stage.check(*DAEMONS, after=1)  # pods of one second have no fixed order
        await stage.patch(app, m.with_image(image))
        await rounds(stage, 1, DAEMONS)
        await stage.reap()


@story
async def job_completes_and_expires(stage):
    app = await stage.create(m.job(completions=3, parallelism=2))
    await rounds(stage, 1, BATCH)
    for _ in range(2):
        await stage.end(*await stage.pods())
        await stage.check(*BATCH)
    await stage.patch(app, {"spec": {"ttlSecondsAfterFinished": 0}})
    await stage.check(*BATCH)


@story
async def job_backs_off_and_gives_up(stage):
    await stage.create(m.job(backoffLimit=1))
    await stage.check(*BATCH)
    await stage.end(*await stage.pods(), code=1)
    await stage.check(*BATCH, after=10)
    await stage.end(*await stage.pods(), code=1)
    await stage.check(*BATCH)


@story
async def job_is_suspended_and_runs_out_of_time(stage):
    app = await stage.create(m.job(parallelism=2, suspend=True))
    await stage.check(*BATCH)
    for suspend in (False, True, False):
        await stage.patch(app, {"spec": {"suspend": suspend}})
        await stage.check(*BATCH)
    await stage.run_pending()
    await stage.patch(app, {"spec": {"activeDeadlineSeconds": 1}})
    await stage.check(*BATCH, after=1)
    await stage.reap()
    await stage.check(*BATCH)


@story
async def job_retries_each_index_on_its_own(stage):
    rules = [
        {"action": "FailIndex", "onExitCodes": {"operator": "In", "values": [7]}},
        {"action": "Ignore", "onExitCodes": {"operator": "In", "values": [8]}},
    ]
    spec = {"completionMode": "Indexed", "backoffLimitPerIndex": 1, "podFailurePolicy": {"rules": rules}}
    await stage.create(m.job(completions=4, parallelism=4, **spec))
    await stage.check(*BATCH)
    for index, code in enumerate((0, 1, 7, 8)):
        await stage.end(await pod_of_index(stage, index), code=code)
    await stage.check(*BATCH, after=10)
    await stage.end(await pod_of_index(stage, 1), code=1)
    await stage.end(await pod_of_index(stage, 3))
    await stage.check(*BATCH)


@story
async def job_fails_by_policy(stage):
    rules = [{"action": "FailJob", "onPodConditions": [{"type": "Broken"}]}]
    await stage.create(m.job(parallelism=2, podFailurePolicy={"rules": rules}))
    await rounds(stage, 1, BATCH)
    await stage.end((await stage.pods())[0], code=1, conditions=[{"type": "Broken", "status": "True"}])
    await stage.check(*BATCH)
    await stage.reap()
    await stage.check(*BATCH)


@story
async def job_succeeds_by_policy(stage):
    policy = {"rules": [{"succeededCount": 3}, {"succeededIndexes": "0"}]}
    await stage.create(m.job(completions=3, parallelism=3, completionMode="Indexed", successPolicy=policy))
    await rounds(stage, 1, BATCH)
    await stage.end(await pod_of_index(stage, 0))
    await stage.check(*BATCH)
    await stage.reap()
    await stage.check(*BATCH)


@story
async def job_waits_for_a_deleted_pod_and_lets_go_of_orphans(stage):
    app = await stage.create(m.job(podReplacementPolicy="Failed"))
    await rounds(stage, 1, BATCH)
    await stage.delete(*await stage.pods())
    await stage.check(*BATCH)
    await stage.delete(app, propagation="Background")
    await stage.check(*BATCH)


@story
async def job_of_another_manager_is_left_alone(stage):
    await stage.create(m.job(managedBy="example.com/queue"))
    await stage.check(*BATCH, after=1)


@story
async def cron_job_starts_a_missed_run_and_trims_history(stage):
    app = await stage.create(m.cron_job("@yearly", timeZone="Asia/Tokyo"))
    await stage.set_status(app, {"lastScheduleTime": "2020-01-01T00:00:00Z"})
    await stage.check(CRON_JOBS, *BATCH)
    await stage.end(*await stage.pods())
    await stage.check(CRON_JOBS, *BATCH)
    # Only now: upstream trims before it writes the status, so a write that loses a race would forget the run.
    await stage.patch(app, {"spec": {"successfulJobsHistoryLimit": 0}})
    await stage.check(CRON_JOBS, *BATCH)


@story
async def cron_job_forbids_or_replaces_a_running_job(stage):
    running = await stage.create(m.job())
    app = await stage.create(m.cron_job("0 0 1 1 *", concurrencyPolicy="Forbid"))
    active = [{"name": name_of(running), "namespace": stage.namespace, "uid": running["metadata"]["uid"]}]
    await stage.set_status(app, {"lastScheduleTime": "2020-01-01T00:00:00Z", "active": active})
    await stage.check(CRON_JOBS, JOBS)
    await stage.patch(app, {"spec": {"concurrencyPolicy": "Replace"}})
    await stage.check(CRON_JOBS, JOBS)


@story
async def cron_job_whose_time_never_comes(stage):
    await stage.create(m.cron_job("0 0 31 2 *"))
    await stage.check(CRON_JOBS, JOBS)


@story
async def cron_job_counts_an_interval_from_its_starting_deadline(stage):
    app = await stage.create(m.cron_job("@every 1h", startingDeadlineSeconds=600))
    await stage.set_status(app, {"lastScheduleTime": timestamp(stage.scope.now() - 3660)})
    await stage.check(CRON_JOBS, JOBS)
    await stage.patch(app, {"spec": {"startingDeadlineSeconds": 3630}})
    await stage.check(CRON_JOBS, JOBS)


@story
async def zone_hints_follow_cpu(stage):
    """It is among these stories because every ready node counts, and they make none."""
    for zone, cpu in (("a", "3"), ("b", "1")):
        node = s.node(f"zone-{zone}", labels={ZONE_LABEL: zone})
        await stage.create(with_value(node, ("status", "allocatable"), {"cpu": cpu}))
    await stage.check(SERVICES, after=1)
    web = await stage.create(
        with_metadata(s.service("web", selector=s.WEB, clusterIP="None"), annotations={MODE: "Auto"})
    )
    await stage.check(SERVICES, ENDPOINT_SLICES)
    for index, zone in enumerate("abaa"):
        await stage.create(s.pod(f"web-{index}", f"zone-{zone}", ip=f"10.1.0.{index + 1}", ready=True, labels=s.WEB))
        await stage.check(SERVICES, ENDPOINT_SLICES)
    await stage.patch(web, {"metadata": {"annotations": None}})
    await stage.check(SERVICES, ENDPOINT_SLICES)


@story
async def autoscaler_keeps_its_target_within_bounds(stage):
    await stage.create(m.deployment(1))
    await stage.check(*ROLLOUTS)
    await stage.create(m.autoscaler(4, minReplicas=2))
    await stage.check(HORIZONTAL_POD_AUTOSCALERS, *ROLLOUTS, after=14)


@story
async def autoscaler_has_no_target(stage):
    await stage.create(m.autoscaler(4))
    await stage.check(HORIZONTAL_POD_AUTOSCALERS, after=14)


@story
async def autoscaler_leaves_an_empty_target(stage):
    await stage.create(m.deployment(0))
    await stage.create(m.autoscaler(4))
    await stage.check(HORIZONTAL_POD_AUTOSCALERS, after=14)


@story
async def autoscaler_has_no_metrics(stage):
    await stage.create(m.deployment(1))
    await stage.create(m.autoscaler(4))
    await stage.check(HORIZONTAL_POD_AUTOSCALERS, after=14)


test_upstream_ends_alike = story.as_test([*WORKLOAD_CONTROLLERS, "endpointslice"])
