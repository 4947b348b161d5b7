"""What both sides are asked to do over HTTP. Set-up and verification are not timed."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any

from kubette.api.objects import with_metadata
from kubette.api.pods import HOSTNAME_LABEL, ZONE_LABEL, pod_requests
from kubette.api.requests import STRATEGIC_PATCH
from tools.bench import objects
from tools.bench.driver import NAMESPACE, PODS, Driver, Timing, decode, encode, for_each, verify
from tools.bench.objects import small_pod

WATCHERS, LISTS, SHARDS, REPLICAS = 100, 5, 100, 40
DEPLOYMENTS = f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments"


@dataclass(frozen=True)
class Size:
    nodes: int = 1000
    pods: int = 2000


async def create(driver: Driver, size: Size) -> Timing:
    bodies = [encode(objects.service_pod(number)) for number in range(size.pods)]
    with driver.timed(size.pods) as timing:
        await driver.create_all(PODS, bodies)
    complete = [pod for pod in await driver.items() if pod["status"]["qosClass"] and pod["metadata"]["managedFields"]]
    verify(len(complete) == size.pods, "every pod is stored, defaulted and tracked")
    return timing


async def create_with_the_python_client(driver: Driver, size: Size) -> Timing:
    """One call at a time, as most programs make them. The client's own work is most of the time on both sides."""
    from kubernetes import client, config

    bodies = [objects.service_pod(number) for number in range(size.pods // 4)]
    with config.new_client_from_config(str(driver.side.kubeconfig)) as connection:
        api = client.CoreV1Api(connection)
        api.list_namespaced_pod(NAMESPACE)
        with driver.timed(len(bodies)) as timing:
            for body in bodies:
                api.create_namespaced_pod(NAMESPACE, body)
    verify(len(await driver.items()) == len(bodies), "every pod is stored")
    return timing


async def patch(driver: Driver, size: Size) -> Timing:
    await driver.create_all(PODS, map(objects.service_pod, range(size.pods)))
    body = encode(
        {"metadata": {"labels": {"round": "2"}}, "spec": {"containers": [{"name": "api", "image": "shop/api:2"}]}}
    )
    with driver.timed(size.pods) as timing:
        await for_each(
            range(size.pods), lambda number: driver.call("PATCH", f"{PODS}/api-{number}", body, STRATEGIC_PATCH)
        )
    containers = [pod["spec"]["containers"][0] for pod in await driver.items(labelSelector="round=2")]
    verify(sum(each["image"] == "shop/api:2" and "ports" in each for each in containers) == size.pods, "all are merged")
    return timing


async def list_all(driver: Driver, size: Size) -> Timing:
    """Each list follows a write, so no earlier reply can be sent again."""
    await driver.create_all(PODS, map(objects.service_pod, range(5 * size.pods)))
    with driver.timed(LISTS) as timing:
        for turn in range(LISTS):
            written = await driver.patch(f"{PODS}/api-0", {"metadata": {"labels": {"turn": str(turn)}}})
            revision = written["metadata"]["resourceVersion"]
            reply = await driver.call("GET", PODS, resourceVersion=revision, resourceVersionMatch="NotOlderThan")
    items = decode(reply)["items"]
    verify(len(items) == 5 * size.pods and items[0]["metadata"] == written["metadata"], "the list is whole and fresh")
    return timing


async def list_selected(driver: Driver, size: Size) -> Timing:
    """Each list asks for another hundredth of the pods, and the first for a key is timed like the rest."""
    count = 5 * size.pods
    pods = (with_metadata(objects.service_pod(n), labels={"shard": str(n % SHARDS)}) for n in range(count))
    await driver.create_all(PODS, pods)
    with driver.timed(SHARDS) as timing:
        replies = [await driver.call("GET", PODS, labelSelector=f"shard={shard}") for shard in range(SHARDS)]
    names = {pod["metadata"]["name"] for reply in replies for pod in decode(reply)["items"]}
    verify(len(names) == sum(len(decode(reply)["items"]) for reply in replies) == count, "each pod is in one list")
    return timing


async def watch(driver: Driver, size: Size) -> Timing:
    since, bodies = await driver.revision(), [encode(small_pod(f"pod-{number}")) for number in range(size.pods)]
    with driver.timed(WATCHERS * size.pods) as timing:
        watchers = (driver.count_events(size.pods, since) for _ in range(WATCHERS))
        await asyncio.gather(*watchers, driver.create_all(PODS, bodies))
    return timing


async def add_nodes(driver: Driver, count: int) -> None:
    async def add(number: int) -> None:
        await driver.call("POST", "/api/v1/nodes", objects.node(number))
        await driver.patch(f"/api/v1/nodes/node-{number}", {"spec": {"taints": None}})

    await for_each(range(count - 1), add)
    await add(count - 1)


async def _bind_all(driver: Driver, size: Size, path: str, bodies: list[Any], pods: int) -> tuple[Timing, list[Any]]:
    """From the first create to the last binding. A probe first shows that the scheduler knows the last node."""
    bound = partial(driver.count_events, fieldSelector="spec.nodeName!=")
    since = await driver.revision()
    await driver.call(
        "POST", PODS, small_pod("probe", millicores=1, nodeSelector={HOSTNAME_LABEL: f"node-{size.nodes - 1}"})
    )
    await bound(1, since)
    await driver.call("DELETE", f"{PODS}/probe")
    since, encoded = await driver.revision(), list(map(encode, bodies))
    with driver.timed(pods) as timing:
        await asyncio.gather(bound(pods, since), driver.create_all(path, encoded))
    stored, load = await driver.items(), Counter[str]()
    for pod in stored:
        load[pod["spec"]["nodeName"]] += pod_requests(pod)["cpu"]
    verify(max(load.values()) <= objects.NODE_MILLICORES, "no node is over-committed")
    return timing, stored


async def _schedule(
    driver: Driver, size: Size, make: Callable[[str, int], Any]
) -> tuple[Timing, list[tuple[Any, Any]]]:
    """With each pod's labels, and those of its node."""
    await add_nodes(driver, size.nodes)
    pods = [make(f"pod-{number}", number) for number in range(size.pods)]
    timing, stored = await _bind_all(driver, size, PODS, pods, size.pods)
    nodes = (objects.node(int(pod["spec"]["nodeName"].removeprefix("node-"))) for pod in stored)
    return timing, [
        (pod["metadata"].get("labels"), node["metadata"]["labels"]) for pod, node in zip(stored, nodes, strict=True)
    ]


async def schedule_basic(driver: Driver, size: Size) -> Timing:
    return (await _schedule(driver, size, lambda name, _: small_pod(name)))[0]


async def schedule_large(driver: Driver, size: Size) -> Timing:
    return await schedule_basic(driver, Size(5 * size.nodes, size.pods))


async def schedule_spread(driver: Driver, size: Size) -> Timing:
    selector = {"maxSkew": 5, "labelSelector": {"matchLabels": {"app": "spread"}}}
    constraints = [
        {**selector, "topologyKey": ZONE_LABEL, "whenUnsatisfiable": "DoNotSchedule"},
        {**selector, "topologyKey": HOSTNAME_LABEL, "whenUnsatisfiable": "ScheduleAnyway"},
    ]
    timing, placed = await _schedule(
        driver, size, lambda name, _: small_pod(name, {"app": "spread"}, topologySpreadConstraints=constraints)
    )
    per_zone = Counter(node[ZONE_LABEL] for _, node in placed).values()
    verify(max(per_zone) - min(per_zone) <= 5, "the zones are within the skew")
    return timing


async def schedule_apart(driver: Driver, size: Size) -> Timing:
    def make(name: str, number: int) -> Any:
        group = {"group": str(2 * number // size.nodes)}
        term = {"topologyKey": HOSTNAME_LABEL, "labelSelector": {"matchLabels": group}}
        return small_pod(
            name, group, affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
        )

    timing, placed = await _schedule(driver, size, make)
    verify(len({(pod["group"], node[HOSTNAME_LABEL]) for pod, node in placed}) == size.pods, "no group shares a node")
    return timing


async def schedule_varied(driver: Driver, size: Size) -> Timing:
    random = Random(1)

    def make(name: str, number: int) -> Any:
        racks = [str(rack) for rack in random.sample(range(objects.RACKS), 8)]
        required = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "In", "values": racks}]}]}
        affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
        return small_pod(name, {"id": name, "racks": "-".join(racks)}, random.randrange(50, 500), affinity=affinity)

    timing, placed = await _schedule(driver, size, make)
    verify(all(node["rack"] in pod["racks"].split("-") for pod, node in placed), "each pod is in one of its racks")
    return timing


async def schedule_devices(driver: Driver, size: Size) -> Timing:
    """Each pod gets a claim for one GPU from a template, on half as many nodes, with eight GPUs each."""
    size, api = Size(size.nodes // 2, size.pods), "/apis/resource.k8s.io/v1"
    await driver.call("POST", f"{api}/deviceclasses", objects.GPU_CLASS)
    await driver.call("POST", f"{api}/namespaces/{NAMESPACE}/resourceclaimtemplates", objects.GPU_TEMPLATE)
    await driver.create_all(f"{api}/resourceslices", map(objects.gpu_slice, range(size.nodes)))
    claims = [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]
    timing, _ = await _schedule(driver, size, lambda name, _: small_pod(name, resourceClaims=claims))
    nodes = {pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in await driver.items()}
    taken = {
        (result["pool"], result["device"])
        for claim in await driver.items(f"{api}/resourceclaims")
        for result in claim["status"]["allocation"]["devices"]["results"]
        if result["pool"] == nodes[claim["status"]["reservedFor"][0]["name"]]
    }
    verify(len(taken) == size.pods, "each pod has a GPU of its own, on its node")
    return timing


async def preempt(driver: Driver, size: Size) -> Timing:
    """Four pods fill each node, and one preemptor for every two nodes needs the room of three."""
    await add_nodes(driver, size.nodes)
    await driver.call("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", {"metadata": {"name": "high"}, "value": 10})
    fillers = range(4 * size.nodes)
    await driver.create_all(PODS, (small_pod(f"low-{n}", millicores=900, nodeName=f"node-{n // 4}") for n in fillers))
    preemptors = [small_pod(f"high-{n}", millicores=3000, priorityClassName="high") for n in range(size.nodes // 2)]
    timing, stored = await _bind_all(driver, size, PODS, preemptors, len(preemptors))
    verify(sum(pod["spec"]["priority"] == 10 for pod in stored) == len(preemptors), "every preemptor is placed")
    return timing


async def deployments(driver: Driver, size: Size) -> Timing:
    await add_nodes(driver, size.nodes)
    apps = [objects.deployment(f"app-{number}", REPLICAS, small_pod("")) for number in range(size.pods // REPLICAS)]
    timing, stored = await _bind_all(driver, size, DEPLOYMENTS, apps, len(apps) * REPLICAS)
    verify(set(Counter(pod["metadata"]["labels"]["app"] for pod in stored).values()) == {REPLICAS}, "none has too many")
    return timing


@dataclass(frozen=True)
class Workload:
    title: str
    unit: str
    run: Callable[[Driver, Size], Awaitable[Timing]]
    components: tuple[str, ...] = ()


WORKLOADS = {
    "create": Workload("create", "pods/s", create),
    "client": Workload("create, with the Python client", "pods/s", create_with_the_python_client),
    "patch": Workload("patch", "pods/s", patch),
    "list": Workload("list 10,000 pods", "lists/s", list_all),
    "select": Workload("list 1% of 10,000 pods by label", "lists/s", list_selected),
    "watch": Workload("watch, 100 watchers", "deliveries/s", watch),
    "basic": Workload("schedule: basic", "pods/s", schedule_basic, ("scheduler",)),
    "spread": Workload("schedule: spread", "pods/s", schedule_spread, ("scheduler",)),
    "apart": Workload("schedule: anti-affinity", "pods/s", schedule_apart, ("scheduler",)),
    "varied": Workload("schedule: varied", "pods/s", schedule_varied, ("scheduler",)),
    "large": Workload("schedule: basic, 5,000 nodes", "pods/s", schedule_large, ("scheduler",)),
    "devices": Workload("schedule: one GPU each, 500 nodes", "pods/s", schedule_devices, ("scheduler", "controllers")),
    "preempt": Workload("preempt", "pods/s", preempt, ("scheduler",)),
    "deployments": Workload("deployments", "pods/s", deployments, ("scheduler", "controllers")),
}
