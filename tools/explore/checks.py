"""What must hold of any healed cluster, whatever ran in it."""

from kubette.api.objects import condition_of, finalizers_of, has_condition, is_terminating, name_of, uid_of
from kubette.api.pods import amounts_of, is_finished, node_name_of, pod_requests
from tools.explore.workloads import NAMESPACE

KINDS = (
    *("pods", "replicasets", "deployments", "statefulsets", "daemonsets", "controllerrevisions", "jobs", "cronjobs"),
    *("services", "endpoints", "endpointslices", "pdb", "quota", "pvc", "pv", "volumeattachments", "nodes"),
)


async def check_cluster(sim):
    await sim.settle()
    state = {kind: await sim.list(kind, namespace=NAMESPACE) for kind in KINDS}
    running = [pod for pod in state["pods"] if not is_finished(pod)]
    check_garbage([obj for objects in state.values() for obj in objects])
    check_pods(state, running)
    for node in state["nodes"]:
        assert not node["spec"].get("taints"), node["spec"]
    check_storage(state, running)
    check_policies(state, running)
    check_endpoints(state, running)


def check_garbage(objects):
    uids = {uid_of(obj) for obj in objects}
    for obj in objects:
        assert not is_terminating(obj), f"{obj['kind']} {name_of(obj)} is still terminating"
        for owner in obj["metadata"].get("ownerReferences", ()):
            assert owner["uid"] in uids, f"{obj['kind']} {name_of(obj)} outlives its owner {owner['name']}"


def check_pods(state, running):
    free = {name_of(node): amounts_of(node["status"]["allocatable"])["cpu"] for node in state["nodes"]}
    for pod in filter(node_name_of, running):
        assert has_condition(pod, "Ready"), f"{name_of(pod)} is placed, and not ready"
        free[node_name_of(pod)] -= pod_requests(pod)["cpu"]
    for pod in state["pods"]:
        if is_finished(pod):
            assert not finalizers_of(pod), f"{name_of(pod)} keeps a finalizer"
        elif not node_name_of(pod):
            has_no_room = pod["spec"]["priority"] < 0 and pod_requests(pod)["cpu"] > max(free.values())
            assert has_no_room, (name_of(pod), "is pending", condition_of(pod, "PodScheduled"))


def check_storage(state, running):
    volumes = {name_of(claim): claim["spec"].get("volumeName") for claim in state["pvc"]}
    assert sorted(filter(None, volumes.values())) == [name_of(volume) for volume in state["pv"]], "a volume leaked"
    needed = {
        (volumes[volume["persistentVolumeClaim"]["claimName"]], pod["spec"]["nodeName"])
        for pod in running
        for volume in pod["spec"].get("volumes", ())
        if "persistentVolumeClaim" in volume
    }
    specs = [attachment["spec"] for attachment in state["volumeattachments"]]
    attached = {(spec["source"]["persistentVolumeName"], spec["nodeName"]) for spec in specs}
    assert attached == needed, f"{sorted(attached)} are attached, and {sorted(needed)} are needed"
    assert sum(len(node["status"].get("volumesAttached", ())) for node in state["nodes"]) == len(needed)


def check_policies(state, running):
    for quota in state["quota"]:
        assert quota["status"]["used"]["pods"] == str(len(running)), (quota["status"], len(running))
    for budget in state["pdb"]:
        ready = sum(has_condition(pod, "Ready") for pod in _of_app(name_of(budget), state["pods"]))
        assert budget["status"]["currentHealthy"] == ready, budget["status"]


def check_endpoints(state, running):
    for name in map(name_of, state["services"]):
        wanted = sorted(pod["status"]["podIP"] for pod in _of_app(name, running))
        slices = [each for each in state["endpointslices"] if name_of(each).startswith(f"{name}-")]
        sliced = sorted(endpoint["addresses"][0] for each in slices for endpoint in each.get("endpoints") or ())
        (endpoints,) = (each for each in state["endpoints"] if name_of(each) == name)
        listed = sorted(each["ip"] for subset in endpoints.get("subsets", ()) for each in subset.get("addresses", ()))
        assert sliced == listed == wanted, (sliced, listed, wanted)
    for service in state["services"]:
        assert bool(service["status"]["loadBalancer"]) == (service["spec"]["type"] == "LoadBalancer")


def _of_app(name, pods):
    return [pod for pod in pods if pod["metadata"]["labels"]["app"] == name]
