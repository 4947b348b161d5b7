from kubette.api.objects import condition_of, is_terminating, labels_of
from kubette.api.pods import is_ready
from kubette.api.times import micro_timestamp
from tests.controllers.stage import add, core, node, pod, readiness, reasons, settled, start

BOTH = "nodelifecycle", "taint-eviction"


UNREACHABLE = ["unreachable:NoExecute", "unreachable:NoSchedule"]


async def taints(plane, machine):
    spec = (await settled(plane, machine))["spec"]
    return sorted(f"{each['key'].split('/')[-1]}:{each['effect']}" for each in spec.get("taints", ()))


async def report(plane, machine, status):
    await plane.patch(machine, {"status": status}, subresource="status")


async def heartbeat(plane, *names):
    for name in names:
        lease = core("Lease", name, namespace="kube-node-lease") | {"apiVersion": "coordination.k8s.io/v1"}
        lease["spec"] = {"renewTime": micro_timestamp(plane.scope.now())}
        await plane.client.apply(plane.resource_of(lease), lease, manager="kubelet")


async def live_for(plane, seconds, *names):
    for _ in range(seconds // 10):
        await heartbeat(plane, *names)
        await plane.advance(10)


async def test_taints_mirror_conditions(plane):
    await start(plane, "nodelifecycle")
    spec = {"taints": [{"key": "mine", "effect": "NoSchedule"}]}
    machine = await add(plane, node("n1", labels={"kubernetes.io/os": "linux"}) | {"spec": spec})
    assert await taints(plane, machine) == ["mine:NoSchedule"]
    assert labels_of(machine)["beta.kubernetes.io/os"] == "linux"
    await plane.patch(machine, {"spec": {"unschedulable": True}})
    await report(
        plane, machine, {"conditions": [*readiness(False)["conditions"], {"type": "DiskPressure", "status": "True"}]}
    )
    assert await taints(plane, machine) == [
        "disk-pressure:NoSchedule",
        "mine:NoSchedule",
        "not-ready:NoExecute",
        "not-ready:NoSchedule",
        "unschedulable:NoSchedule",
    ]


async def test_a_node_without_a_lease_is_never_silent(plane):
    await start(plane, *BOTH)
    machine = await add(plane, node("n1"))
    await plane.advance(86400)
    assert await plane.current(machine) == machine


async def test_among_real_kubelets_a_node_must_report(plane):
    await start(plane, *BOTH, require_heartbeats=True)
    machine = await add(plane, core("Node", "n1"))
    await plane.advance(60)
    assert condition_of(await plane.current(machine), "Ready")["reason"] == "NodeStatusNeverUpdated"


async def test_a_silent_node_loses_its_pods(plane):
    await start(plane, *BOTH)
    silent, healthy = await add(plane, node("silent")), await add(plane, node("healthy"))
    tenant = await add(plane, pod("tenant", "silent", ready=True))
    await heartbeat(plane, "silent")
    await live_for(plane, 40, "healthy")
    assert await taints(plane, silent) == []
    await live_for(plane, 10, "healthy")
    assert await taints(plane, silent) == UNREACHABLE
    assert condition_of(await plane.current(silent), "Ready")["reason"] == "NodeStatusUnknown"
    assert not is_ready(await plane.current(tenant))
    await live_for(plane, 290, "healthy")
    assert not is_terminating(await plane.current(tenant))
    await live_for(plane, 10, "healthy")
    tenant = await plane.current(tenant)
    assert is_terminating(tenant)
    assert condition_of(tenant, "DisruptionTarget")["reason"] == "DeletionByTaintManager"
    assert await reasons(plane, tenant) == ["NodeNotReady", "TaintManagerEviction"]
    assert await taints(plane, healthy) == []


async def test_silent_nodes_are_emptied_one_at_a_time_and_never_all(plane):
    await start(plane, *BOTH)
    first, second, _ = [await add(plane, node(name)) for name in "abc"]
    await heartbeat(plane, "a", "b")
    await live_for(plane, 50, "c")
    assert [await taints(plane, each) for each in (first, second)] == [UNREACHABLE, ["unreachable:NoSchedule"]]
    await plane.advance(10)
    assert await taints(plane, second) == UNREACHABLE
    await plane.advance(50)
    assert await taints(plane, first) == await taints(plane, second) == ["unreachable:NoSchedule"]


async def test_a_lagging_watch_of_leases_is_not_silence(plane):
    await start(plane, *BOTH)
    machine = await add(plane, node("n1"))
    await live_for(plane, 10, "n1")
    plane.pause_watches("leases")
    await live_for(plane, 120, "n1")
    assert await plane.current(machine) == machine


async def test_a_recovery_cancels_eviction_even_before_the_cache_shows_it(plane):
    await start(plane, *BOTH)
    machine, tenant = await add(plane, node("n1")), await add(plane, pod("tenant", "n1"))
    await report(plane, machine, readiness("Unknown"))
    await plane.advance(299)
    plane.pause_watches("nodes")
    await report(plane, machine, readiness(True))
    await plane.patch(machine, {"spec": {"taints": None}})
    await plane.advance(5)
    plane.resume_watches("nodes")
    await plane.advance(600)
    assert await plane.current(tenant) == tenant
