import hashlib

import pytest

from kubette.api.objects import condition_of, has_condition
from kubette.api.pods import is_ready
from kubette.api.resources import PODS
from kubette.api.times import timestamp
from tests.node.support import container, core, pod, state, status
from tests.support.plane import START

PROBE = {"tcpSocket": {"port": 80}, "periodSeconds": 5, "failureThreshold": 3}


async def test_a_plain_pod_costs_one_write_and_then_nothing(rig, plane):
    running = await rig.run(pod())
    assert (running["status"]["phase"], state(running), is_ready(running)) == ("Running", "running", True)
    assert running["status"]["podIPs"] == [{"ip": "10.244.0.2"}]
    assert {"image", "imageID", "containerID", "restartCount", "started"} <= status(running).keys()
    assert [reason for reason, _ in await rig.events()] == ["Pulled", "Created", "Started"]
    await rig.advance(86400)
    assert len(rig.status_writes()) == 1
    assert not rig.agent._pods._workers
    assert plane.scope.clock.next_due() is None


@pytest.mark.parametrize("policy", ["Never", "OnFailure"])
async def test_a_pod_that_is_not_restarted_succeeds_after_a_second(rig, policy):
    job = await rig.run(pod(restartPolicy=policy))
    assert job["status"]["phase"] == "Running"
    job = await rig.after(1, job)
    assert (job["status"]["phase"], state(job)) == ("Succeeded", "Completed")
    assert condition_of(job, "Ready")["reason"] == "PodCompleted"


async def test_crashes_back_off_up_to_five_minutes(rig):
    rig.script(exit_code=3, seconds=0)
    crashing = await rig.run(pod())
    for restarts, delay in enumerate([10, 20, 40, 80, 160, 300, 300], 1):
        crashing = await rig.after(delay - 1, crashing)
        assert (state(crashing), status(crashing)["restartCount"]) == ("CrashLoopBackOff", restarts)
        await rig.advance(1)
    assert status(crashing)["state"]["waiting"]["message"].startswith("back-off 5m0s restarting failed container=main")
    assert status(crashing)["lastState"]["terminated"]["exitCode"] == 3
    assert await rig.events("BackOff")


async def test_a_long_run_forgives_earlier_crashes(rig):
    rig.script(exit_code=1, seconds=600)
    crashing = await rig.after(1800, await rig.run(pod()))
    assert (state(crashing), status(crashing)["restartCount"]) == ("running", 3)


async def test_init_containers_and_sidecars_start_in_order_and_stop_in_reverse(rig):
    rig.script(container="setup", seconds=5)
    rig.script(container="second", stop_delay=4)
    sidecar = {"restartPolicy": "Always"}
    first = container("first", startupProbe=PROBE | {"initialDelaySeconds": 2}, **sidecar)
    job = await rig.run(
        pod(initContainers=[first, container("setup"), container("second", **sidecar)], restartPolicy="Never")
    )
    names = ("first", "setup", "second", "main")
    assert [state(job, name) for name in names] == ["running", *["PodInitializing"] * 3]
    job = await rig.after(2, job)
    assert (job["status"]["phase"], state(job, "setup"), has_condition(job, "Initialized")) == (
        "Pending",
        "running",
        False,
    )
    job = await rig.after(5, job)
    assert [state(job, name) for name in names] == ["running", "Completed", "running", "running"]
    job = await rig.after(1, job)
    assert [state(job, name) for name in names] == ["running", "Completed", "running", "Completed"]
    assert job["status"]["phase"] == "Running"
    job = await rig.after(4, job)
    assert job["status"]["phase"] == "Succeeded"
    assert [text for _, text in await rig.events("Killing")] == [
        "Stopping container second",
        "Stopping container first",
    ]


@pytest.mark.parametrize(
    ("policy", "phase", "init"), [("Never", "Failed", "Error"), ("Always", "Pending", "CrashLoopBackOff")]
)
async def test_a_failing_init_container_holds_the_rest(rig, policy, phase, init):
    rig.script(container="setup", exit_code=1)
    held = await rig.after(5, await rig.run(pod(initContainers=[container("setup")], restartPolicy=policy)))
    assert (held["status"]["phase"], state(held, "setup"), state(held)) == (phase, init, "PodInitializing")


async def test_readiness_waits_for_the_probe_and_for_gates(rig, plane):
    probed = container(readinessProbe=PROBE | {"initialDelaySeconds": 7, "successThreshold": 2})
    gated = await rig.run(pod("p", probed, readinessGates=[{"conditionType": "example.com/lb"}]))
    assert condition_of(await rig.after(11, gated), "Ready")["reason"] == "ContainersNotReady"
    gated = await rig.after(1, gated)
    assert condition_of(gated, "Ready")["reason"] == "ReadinessGatesNotReady"
    conditions = [*gated["status"]["conditions"], {"type": "example.com/lb", "status": "True"}]
    await plane.patch(gated, {"status": {"conditions": conditions}}, subresource="status")
    assert is_ready(await rig.after(0, gated))


@pytest.mark.parametrize("kind", ["liveness", "startup"])
async def test_a_failing_probe_restarts_the_container_at_its_threshold(rig, kind):
    rig.script(healthy=False)
    probed = await rig.run(pod("p", container(**{f"{kind}Probe": PROBE})))
    assert status(await rig.after(9, probed))["restartCount"] == 0
    assert status(await rig.after(1, probed))["restartCount"] == 1
    assert await rig.events("Killing") == [("Killing", f"Container main failed {kind} probe, will be restarted")]
    assert await rig.events("Unhealthy")


async def test_later_containers_wait_for_a_post_start_hook(rig):
    rig.script(container="proxy", start_delay=2)
    proxy = container("proxy", lifecycle={"postStart": {"sleep": {"seconds": 5}}})
    meshed = await rig.after(2, await rig.run(pod("p", container("first"), proxy, container())))
    meshed = await rig.after(4, meshed)
    assert [state(meshed, name) for name in ("first", "proxy", "main")] == ["running", *["ContainerCreating"] * 2]
    assert is_ready(await rig.after(1, meshed))


async def test_a_failing_post_start_hook_kills_the_container(rig):
    rig.script(exec={"warm up": {"exit_code": 1, "stderr": "cold"}})
    hooked = container(lifecycle={"postStart": {"exec": {"command": ["warm", "up"]}}})
    failed = await rig.run(pod("p", hooked, restartPolicy="Never"))
    assert failed["status"]["phase"] == "Failed"
    assert await rig.events("FailedPostStartHook") == [("FailedPostStartHook", "PostStartHook failed: cold")]


@pytest.mark.parametrize(
    ("sleep", "stop_delay", "gone_at"), [(0, 45, 45), (0, "forever", 60), (10, 5, 15), (60, "forever", 62)]
)
async def test_termination_honours_the_pods_own_period(rig, plane, sleep, stop_delay, gone_at):
    """Upstream #65084: a log collector with a 60 s period is not killed at the default 30."""
    rig.script(stop_delay=stop_delay)
    hooked = container(lifecycle={"preStop": {"sleep": {"seconds": sleep}}}) if sleep else container()
    collector = await rig.run(pod("p", hooked, terminationGracePeriodSeconds=60))
    await plane.delete(collector)
    assert state(await rig.after(gone_at - 1, collector)) == "running"
    assert await rig.after(1, collector) is None


async def test_a_second_delete_can_shorten_the_period(rig, plane):
    rig.script(stop_delay="forever")
    stubborn = await rig.run(pod())
    await plane.delete(stubborn)
    await rig.advance(5)
    await plane.delete(stubborn, grace_seconds=10)
    assert await rig.after(10, stubborn) is None


async def test_a_job_pod_that_is_deleted_midway_has_failed(rig, plane):
    rig.script(seconds=100)
    job = await rig.run(pod(restartPolicy="Never"))
    await plane.patch(job, {"metadata": {"finalizers": ["example.com/keep"]}})
    await plane.delete(job)
    job = await rig.after(0, job)
    assert (job["status"]["phase"], status(job)["state"]["terminated"]["exitCode"]) == ("Failed", 143)
    assert job["metadata"]["deletionGracePeriodSeconds"] == 0


async def test_the_active_deadline_fails_the_pod(rig):
    late = await rig.run(pod(activeDeadlineSeconds=30))
    assert is_ready(await rig.after(29, late))
    late = await rig.after(1, late)
    assert (late["status"]["phase"], late["status"]["reason"]) == ("Failed", "DeadlineExceeded")


async def test_a_new_image_restarts_the_container(rig, plane):
    running = await rig.run(pod())
    await plane.client.update(
        PODS,
        {**running, "spec": running["spec"] | {"containers": [running["spec"]["containers"][0] | {"image": "app:2"}]}},
    )
    running = await rig.after(0, running)
    assert (status(running)["image"], status(running)["restartCount"], is_ready(running)) == ("app:2", 1, True)


async def test_a_missing_config_map_holds_the_pod_until_it_comes(rig, plane):
    mounted = container(volumeMounts=[{"name": "v", "mountPath": "/v"}])
    held = await rig.run(pod("p", mounted, volumes=[{"name": "v", "configMap": {"name": "c"}}]))
    assert (held["status"]["phase"], state(held)) == ("Pending", "ContainerCreating")
    assert await rig.events() == [("FailedMount", 'MountVolume.SetUp failed for volume "v" : configmap "c" not found')]
    await plane.create(core("ConfigMap", "c"))
    assert is_ready(await rig.after(0, held))


async def test_a_missing_secret_or_key_holds_the_container(rig, plane):
    env = [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}]
    held = await rig.run(pod("p", container(env=env)))
    assert status(held)["state"]["waiting"] == {
        "reason": "CreateContainerConfigError",
        "message": 'secret "s" not found',
    }
    secret = await plane.create(core("Secret", "s"))
    assert status(await rig.after(0, held))["state"]["waiting"]["message"] == "couldn't find key k in Secret default/s"
    await plane.patch(secret, {"data": {"k": "dg=="}})
    assert is_ready(await rig.after(0, held))


async def test_an_unattached_volume_holds_the_pod(rig, plane):
    sized = {"accessModes": ["ReadWriteOnce"]}
    csi = {"driver": "disk.example.com", "volumeHandle": "h"}
    await plane.create(core("PersistentVolume", "pv", spec=sized | {"capacity": {"storage": "1Gi"}, "csi": csi}))
    claim = sized | {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": "pv"}
    await plane.create(core("PersistentVolumeClaim", "c", spec=claim, status={"phase": "Bound"}))
    mounted = container(volumeMounts=[{"name": "v", "mountPath": "/v"}])
    held = await rig.run(pod("p", mounted, volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}]))
    assert (state(held), await rig.events()) == ("ContainerCreating", [])
    await rig.advance(123)
    assert "unattached volumes=[v]" in (await rig.events("FailedMount"))[0][1]
    spec = {"attacher": csi["driver"], "nodeName": "n", "source": {"persistentVolumeName": "pv"}}
    name = "csi-" + hashlib.sha256(b"hdisk.example.comn").hexdigest()
    await plane.create(
        core("VolumeAttachment", name, apiVersion="storage.k8s.io/v1", spec=spec, status={"attached": True})
    )
    assert is_ready(await rig.after(0, held))


def asking(name, cpu):
    return pod(name, container(resources={"requests": {"cpu": cpu}}))


@pytest.mark.parametrize(
    ("second", "reason"),
    [
        (asking("b", "2"), "OutOfcpu"),
        (pod("b", nodeSelector={"disk": "ssd"}), "NodeAffinity"),
        (pod("b", container(ports=[{"containerPort": 1, "hostPort": 80}])), "NodePorts"),
        (pod("b", os={"name": "windows"}), "PodOSNotSupported"),
    ],
)
async def test_the_node_rejects_a_pod_that_does_not_fit(rig, second, reason):
    await rig.run(
        pod("a", container(resources={"requests": {"cpu": "3"}}, ports=[{"containerPort": 1, "hostPort": 80}]))
    )
    rejected = (await rig.run(second))["status"]
    assert (rejected["phase"], rejected["reason"]) == ("Failed", reason)
    assert rejected["message"].startswith("Pod was rejected: ")


async def test_a_resize_waits_for_room(rig, plane):
    neighbour, growing = await rig.run(asking("a", "2")), await rig.run(asking("b", "1"))

    async def resized(cpu):
        patch = [{"op": "replace", "path": "/spec/containers/0/resources/requests/cpu", "value": cpu}]
        await plane.patch(growing, patch, subresource="resize", patch_type="application/json-patch+json")
        return condition_of(await rig.after(0, growing), "PodResizePending")["reason"]

    assert await resized("5") == "Infeasible"
    assert await resized("3") == "Deferred"
    await plane.delete(neighbour)
    growing = await rig.after(0, growing)
    assert (status(growing)["allocatedResources"], condition_of(growing, "PodResizePending")) == ({"cpu": "3"}, None)


async def test_a_stale_cache_starts_nothing_twice(rig, plane):
    held = plane.hold(verb="update", plural="pods", subresource="status")
    created = await plane.create(pod(restartPolicy="Never"))
    await rig.settle()
    plane.pause_watches("pods")
    await plane.patch(created, {"metadata": {"labels": {"a": "b"}}})
    held.release()
    await rig.advance(5)
    plane.resume_watches("pods")
    done = await rig.after(0, created)
    assert (done["status"]["phase"], done["metadata"]["labels"]) == ("Succeeded", {"a": "b"})
    assert status(done)["state"]["terminated"]["finishedAt"] == timestamp(START + 1)
    assert len(await rig.events("Started")) == 1


async def test_a_restarted_agent_adopts_pods_without_a_write(rig, plane):
    server, job = (
        await rig.run(pod("server")),
        await rig.run(pod("job", restartPolicy="Never", annotations={"kubette.dev/script": "seconds: 90"})),
    )
    await rig.advance(30)
    plane.requests.clear()
    await rig.start()
    await rig.advance(59)
    assert not rig.status_writes()
    assert (await rig.after(1, job))["status"]["phase"] == "Succeeded"
    assert (await rig.run(pod("new")))["status"]["podIP"] != server["status"]["podIP"]


@pytest.mark.parametrize("state_in_dump", [None, {"running": {}}, {"waiting": {"reason": "CrashLoopBackOff"}}])
async def test_pods_of_another_cluster_are_left_as_they_were_found(rig, plane, state_in_dump):
    await rig.stop()
    found = {"phase": "Running"}
    if state_in_dump:
        last = {"terminated": {"exitCode": 1}}
        entry = {"name": "main", "image": "docker.io/library/app:1", "imageID": "", "containerID": "containerd://1"}
        found["containerStatuses"] = [
            entry | {"state": state_in_dump, "lastState": last, "ready": False, "restartCount": 4}
        ]
    needy = container(envFrom=[{"secretRef": {"name": "absent"}}])
    imported = await plane.create(pod("p", needy, restartPolicy="OnFailure") | {"status": found})
    await rig.start()
    assert await rig.after(3600, imported) == imported
    await plane.delete(imported)
    assert await rig.after(0, imported) is None


async def test_the_planners_settings(rig):
    await rig.start(check_prerequisites=False, pods_finish=False, events=False)
    needy = container(envFrom=[{"secretRef": {"name": "absent"}}], volumeMounts=[{"name": "v", "mountPath": "/v"}])
    volumes = [{"name": "v", "persistentVolumeClaim": {"claimName": "absent"}}]
    job = await rig.run(pod("p", needy, initContainers=[container("setup")], volumes=volumes, restartPolicy="Never"))
    assert is_ready(await rig.after(3600, job))
    assert await rig.events() == []
