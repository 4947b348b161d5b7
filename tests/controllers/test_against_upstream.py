"""The same stories under upstream's controller manager and under ours end in the same objects and events."""

from kubette.api.objects import name_of, with_metadata
from kubette.api.resource_claims import FINALIZER as DEVICE_FINALIZER
from kubette.api.resources import (
    CLUSTER_ROLES,
    CONFIG_MAPS,
    ENDPOINT_SLICES,
    ENDPOINTS,
    NAMESPACES,
    NODES,
    POD_DISRUPTION_BUDGETS,
    PODS,
    RESOURCE_CLAIMS,
    RESOURCE_QUOTAS,
    SECRETS,
    SERVICE_ACCOUNTS,
    SERVICE_CIDRS,
    VOLUME_ATTACHMENTS,
    VOLUME_ATTRIBUTES_CLASSES,
)
from kubette.api.resources import PERSISTENT_VOLUME_CLAIMS as CLAIMS
from kubette.api.resources import PERSISTENT_VOLUMES as VOLUMES
from kubette.api.times import timestamp
from kubette.api.volumes import SELECTED_NODE
from kubette.cluster.wiring.identity import Identity
from kubette.controllers.cluster.accounts import ACCOUNT_NAME
from kubette.controllers.nodes.taints import OUT_OF_SERVICE
from kubette.controllers.settings import Settings
from kubette.controllers.storage.attachments import MANAGED_ANNOTATION, attachment_for
from tests.controllers import stage as s
from tests.controllers.differential import Stories
from tests.controllers.stage import HOLD, WEB
from tests.scheduler.devices import objects as devices

NAMES = [
    "attachdetach",
    "clusterrole-aggregation",
    "disruption",
    "endpoint",
    "endpointslice",
    "endpointslicemirroring",
    "ephemeral-volume",
    "garbagecollector",
    "namespace",
    "nodelifecycle",
    "persistentvolume-binder",
    "persistentvolume-expander",
    "podgc",
    "pv-protection",
    "pvc-protection",
    "resourcequota",
    "serviceaccount",
    "serviceaccount-token",
]
NEWER = (
    "resourceclaim",
    "taint-eviction",
    "volumeattributesclass-protection",
    "service-cidr",
)  # upstream has no short names for these
FLAGS = (
    "--node-monitor-period=1s",
    "--node-monitor-grace-period=1h",
    "--node-eviction-rate=100",
    "--resource-quota-sync-period=2s",  # a first count from a stale cache stands until the next
    "--pvclaimbinder-sync-period=1s",  # a claim that is seen before its volume waits for the next period
)
story = Stories()
NETWORK = ENDPOINTS, ENDPOINT_SLICES
RELEASED = {"metadata": {"finalizers": None}}


async def shared(stage, obj):
    """Creates a cluster-scoped object that `mine` selects."""
    return await stage.create(
        with_metadata(obj, labels={**obj["metadata"].get("labels", {}), "story": stage.namespace})
    )


def mine(stage):
    return f"story={stage.namespace}"


def conditions(stage, **states):
    now = timestamp(stage.scope.now())
    times = {"lastHeartbeatTime": now, "lastTransitionTime": now}
    return {"conditions": [{"type": name, "status": str(state), **times} for name, state in states.items()]}


async def own_node(stage, **metadata):
    return await shared(stage, s.node(stage.namespace, **metadata) | {"status": conditions(stage, Ready=True)})


@story
async def dependents_follow_each_cascade(stage):
    owners = {
        policy: await stage.create(s.core("Secret", policy.lower()))
        for policy in ("Background", "Foreground", "Orphan")
    }
    for policy, owner in owners.items():
        child = await stage.create(s.config_map(policy.lower(), owner, block=True))
        await stage.create(s.config_map(f"{policy.lower()}-held", child, block=True, finalizers=[HOLD]))
    await stage.create(s.config_map("shared", await stage.create(s.core("Secret", "lasting")), *owners.values()))
    await stage.check(SECRETS, CONFIG_MAPS, after=2)
    for policy, owner in owners.items():
        await stage.delete(owner, propagation=policy)
        await stage.check(SECRETS, CONFIG_MAPS)
    await stage.patch(s.config_map("foreground-held", namespace=stage.namespace), RELEASED)
    await stage.check(SECRETS, CONFIG_MAPS)


@story
async def namespace_waits_for_its_content(stage):
    held = await stage.create(s.config_map("held", finalizers=[HOLD]))
    await stage.create(s.core("Secret", "plain"))
    await stage.delete(s.core("Namespace", stage.namespace))
    await stage.check(NAMESPACES, labels=f"kubernetes.io/metadata.name={stage.namespace}", after=5)
    await stage.check(CONFIG_MAPS, SECRETS, SERVICE_ACCOUNTS)
    await stage.patch(held, RELEASED)
    await stage.check(NAMESPACES, labels=f"kubernetes.io/metadata.name={stage.namespace}")


@story
async def resource_claims_follow_their_pods(stage):
    await own_node(stage)
    template = devices.claim_template("gpu", metadata={"labels": WEB})
    pod = await stage.create(devices.claiming("user", templates=["gpu"]))
    await stage.check(RESOURCE_CLAIMS, PODS)
    await stage.create(template)
    await stage.check(RESOURCE_CLAIMS, PODS, after=1)
    (made,) = await stage.list(RESOURCE_CLAIMS)
    await stage.patch(made, {"metadata": {"finalizers": [DEVICE_FINALIZER]}})
    await stage.set_status(made, {"allocation": devices.allocation("gpu-0")})
    await stage.run(pod, node=stage.namespace)  # it passed no scheduler, so the controller reserves the claim
    await stage.check(RESOURCE_CLAIMS)
    await stage.end(await stage.current(pod))
    await stage.check(RESOURCE_CLAIMS)


@story
async def shared_resource_claim_is_deallocated_with_its_last_pod(stage):
    await own_node(stage)
    claim = with_metadata(devices.resource_claim("gpu"), finalizers=[DEVICE_FINALIZER])
    await stage.create(claim | {"status": {"allocation": devices.allocation("gpu-0")}})
    pods = []
    for name in ("first", "second"):
        pods.append(await stage.create(devices.claiming(name, "gpu", nodeName=stage.namespace)))
        await stage.check(RESOURCE_CLAIMS)
    for pod in pods:
        await stage.delete(pod, grace_seconds=0)
        await stage.check(RESOURCE_CLAIMS)


@story
async def quota_counts_devices_by_class(stage):
    await stage.create(devices.resource_claim("two", devices.wanting(2)))
    await stage.create(devices.resource_claim("either", [devices.wanting(3), devices.wanting("All", of="tpu")]))
    hard = {f"{name}.deviceclass.resource.k8s.io/devices": "40" for name in ("gpu", "tpu")}
    await stage.create(s.core("ResourceQuota", "devices", {"spec": {"hard": hard}}))
    await stage.check(RESOURCE_QUOTAS, after=2)


@story
async def default_account_comes_back(stage):
    await stage.delete(s.core("ServiceAccount", "default", namespace=stage.namespace))
    await stage.check(SERVICE_ACCOUNTS)


@story
async def roles_are_aggregated(stage):
    def role(name, fields, **metadata):
        return s.core("ClusterRole", name, {"apiVersion": CLUSTER_ROLES.api_version, **fields}, **metadata)

    await shared(
        stage, role("whole", {"aggregationRule": {"clusterRoleSelectors": [{"matchLabels": {"part": "yes"}}]}})
    )
    for name, plurals in (("second", ["pods", "secrets"]), ("first", ["secrets", "nodes"])):
        rules = [{"verbs": ["get"], "apiGroups": [""], "resources": [plural]} for plural in plurals]
        part = await shared(stage, role(name, {"rules": rules}, labels={"part": "yes"}))
    await stage.check(CLUSTER_ROLES, labels=mine(stage))
    await stage.delete(part)
    await stage.check(CLUSTER_ROLES, labels=mine(stage))


@story
async def endpoints_follow_pods(stage):
    await own_node(stage, labels={"topology.kubernetes.io/zone": "z1"})
    ports = [{"name": "http", "port": 80, "targetPort": "main", "appProtocol": "http"}]
    await stage.create(
        with_metadata(s.service("web", selector=WEB, ports=ports, trafficDistribution="PreferClose"), labels=WEB)
    )
    await stage.create(s.service("bare", selector=WEB, clusterIP="None", ports=None, publishNotReadyAddresses=True))
    await stage.create(s.service("plain", selector=WEB))
    await stage.check(*NETWORK, events=None)
    options = {
        "container": {"ports": [{"name": "main", "containerPort": 8080}]},
        "spec": {"hostname": "one", "subdomain": "bare"},
    }
    backend = await stage.create(s.pod("web", stage.namespace, ip="10.1.0.1", ready=False, labels=WEB, **options))
    await stage.check(*NETWORK, events=None)
    await stage.run(backend)
    await stage.check(*NETWORK, events=None)
    await stage.delete(backend)
    await stage.check(*NETWORK, events=None)
    await stage.reap()
    await stage.check(*NETWORK, events=None)


@story
async def endpoints_are_mirrored(stage):
    web = await stage.create(s.service("web"))
    subsets = [
        {
            "addresses": [{"ip": "10.9.0.1", "hostname": "db"}],
            "notReadyAddresses": [{"ip": "fd00::2"}],
            "ports": [{"port": 80}],
        }
    ]
    await stage.create(s.core("Endpoints", "web", {"subsets": subsets}, labels=WEB, annotations=WEB))
    await stage.check(*NETWORK)
    await stage.delete(web)
    await stage.check(*NETWORK)


@story
async def budgets_count_pods(stage):
    owners = s.owned_by(await stage.create(s.replica_set(4)), controller=True)
    pods = [await stage.create(s.pod(f"web-{n}", ready=n > 0, labels=WEB, ownerReferences=owners)) for n in range(4)]
    choices = [{"minAvailable": 1}, {"minAvailable": "30%"}, {"maxUnavailable": 1}, {}]
    for spec in choices:
        budget = await stage.create(s.budget(**spec))
        await stage.check(POD_DISRUPTION_BUDGETS, events=None)
        await stage.delete(budget)
    await stage.create(s.budget(maxUnavailable="50%"))
    await stage.set_status(pods[0], s.readiness(True))
    await stage.check(POD_DISRUPTION_BUDGETS, events=None)
    for each in pods:
        await stage.delete(each)
    await stage.check(POD_DISRUPTION_BUDGETS, events="reasons")


@story
async def quotas_count_usage(stage):
    first = await stage.create(s.sized("first", cpu="250m", memory="512Mi"))
    await stage.create(s.service("web", type="NodePort"))
    await stage.create(s.claim("data", storageClassName="gold"))
    names = [
        "pods",
        "count/pods",
        "cpu",
        "requests.memory",
        "services.nodeports",
        "services.loadbalancers",
        "resourcequotas",
    ]
    names += ["requests.storage", "gold.storageclass.storage.k8s.io/persistentvolumeclaims", "count/replicasets.apps"]
    await stage.create(s.quota(dict.fromkeys(names, "100G") | {"count/nothing.example.com": "1"}))
    await stage.check(RESOURCE_QUOTAS)
    await stage.set_status(first, {"phase": "Succeeded"})
    await stage.check(RESOURCE_QUOTAS)


@story
async def scoped_quotas_count_some_pods(stage):
    await stage.create(s.sized("sized", cpu="1"))
    plain = await stage.create(s.pod("plain"))
    await stage.create(s.quota({"pods": "5"}, scopes=["BestEffort"]))
    await stage.check(RESOURCE_QUOTAS)
    await stage.delete(plain)
    await stage.check(RESOURCE_QUOTAS)


@story
async def node_conditions_become_taints(stage):
    machine = await own_node(stage, labels={"kubernetes.io/os": "linux"})
    await stage.check(NODES, labels=mine(stage))
    await stage.set_status(machine, conditions(stage, Ready=True, DiskPressure=True))
    await stage.check(NODES, labels=mine(stage))
    await stage.patch(machine, {"spec": {"unschedulable": True}})
    await stage.check(NODES, labels=mine(stage))


@story
async def pods_leave_a_node_that_is_down(stage):
    machine = await own_node(stage)
    toleration = {
        "key": "node.kubernetes.io/not-ready",
        "operator": "Exists",
        "effect": "NoExecute",
        "tolerationSeconds": 0,
    }
    await stage.create(s.pod("hasty", stage.namespace, spec={"tolerations": [toleration]}))
    await stage.create(s.pod("patient", stage.namespace, ready=True))
    await stage.check(PODS, after=3)
    await stage.set_status(machine, conditions(stage, Ready=False))
    await stage.check(PODS)
    await stage.check(NODES, labels=mine(stage))


@story
async def claims_bind_and_release(stage):
    for name, size, policy in (("small", "1Gi", "Retain"), ("right", "3Gi", "Retain"), ("large", "9Gi", "Delete")):
        source = s.csi(name, "example.com") if policy == "Delete" else s.HOST_PATH
        await shared(
            stage, s.volume(name, size, source, storageClassName="static", persistentVolumeReclaimPolicy=policy)
        )
    await stage.check(VOLUMES, labels=mine(stage))
    claims = [await stage.create(s.claim("data", "2Gi", storageClassName="static"))]
    claims += [await stage.create(s.claim("named", storageClassName="static", volumeName="large"))]
    await stage.create(s.claim("greedy", "5Gi", storageClassName="static", volumeName="small"))
    await stage.create(s.claim("classless", "1Ti"))
    await stage.check(CLAIMS)
    await stage.check(VOLUMES, labels=mine(stage))
    await stage.create(s.user("tenant", name_of(await own_node(stage)), "data"))
    for each in claims:
        await stage.delete(each)
    await stage.check(CLAIMS)
    await stage.check(VOLUMES, labels=mine(stage))


@story
async def claims_wait_for_a_consumer_and_a_provisioner(stage):
    fields = {
        "apiVersion": "storage.k8s.io/v1",
        "provisioner": "example.com",
        "volumeBindingMode": "WaitForFirstConsumer",
    }
    await stage.create(s.core("StorageClass", "late", fields))
    await stage.check(CLAIMS, after=1)
    data = await stage.create(s.claim("data", storageClassName="late"))
    await stage.create(s.claim("unknown", storageClassName="unknown"))
    await stage.check(CLAIMS)
    await stage.patch(data, {"metadata": {"annotations": {SELECTED_NODE: "n1"}}})
    await stage.check(CLAIMS, events="reasons")


@story
async def ephemeral_claims_go_with_their_pod(stage):
    template = {"metadata": {"labels": WEB}, "spec": s.claim("", "1Ti")["spec"]}
    tenant = await stage.create(
        s.pod("tenant", spec={"volumes": [{"name": "tmp", "ephemeral": {"volumeClaimTemplate": template}}]})
    )
    await stage.check(CLAIMS)
    await stage.delete(tenant)
    await stage.check(CLAIMS)


@story
async def volumes_are_attached_and_detached(stage):
    await own_node(stage, annotations={MANAGED_ANNOTATION: "true"})
    disk = await stage.create(s.volume("attached", source=s.csi("handle", "example.com"), storageClassName="attached"))
    await stage.create(s.claim("data", storageClassName="attached"))
    await stage.check(CLAIMS, events=None)
    tenant = await stage.create(s.user("tenant", stage.namespace, "data"))
    await stage.check(VOLUME_ATTACHMENTS)
    await stage.set_status(attachment_for(disk, stage.namespace), {"attached": True})
    await stage.check(NODES, labels=mine(stage))
    await stage.check(PODS)
    await stage.delete(tenant, grace_seconds=0)
    await stage.check(VOLUME_ATTACHMENTS)
    await stage.check(NODES, labels=mine(stage))


@story
async def token_secrets_go_with_their_account(stage):
    robot = await stage.create(s.core("ServiceAccount", "robot", {"secrets": [{"name": "key"}, {"name": "other"}]}))
    keys = [
        await stage.create(
            s.core("Secret", name, {"type": "kubernetes.io/service-account-token"}, annotations={ACCOUNT_NAME: account})
        )
        for name, account in (("key", "robot"), ("spare", "robot"), ("stray", "nobody"))
    ]
    await stage.check(SERVICE_ACCOUNTS, after=3)
    await stage.delete(keys[0])
    await stage.check(SERVICE_ACCOUNTS)
    await stage.delete(robot)
    await stage.check(SECRETS)


@story
async def pods_of_a_node_out_of_service_are_failed(stage):
    machine = await own_node(stage)
    await stage.delete(await stage.create(s.pod("stuck", stage.namespace, finalizers=[HOLD])))
    await stage.patch(machine, {"spec": {"taints": [{"key": OUT_OF_SERVICE, "effect": "NoSchedule"}]}})
    await stage.set_status(machine, conditions(stage, Ready=False))
    await stage.check(PODS, after=20)


@story
async def expansion_waits_for_the_driver(stage):
    fields = {"apiVersion": "storage.k8s.io/v1", "provisioner": "example.com", "allowVolumeExpansion": True}
    await stage.create(s.core("StorageClass", "growing", fields))
    await stage.create(s.volume("growing", source=s.csi("growing", "example.com"), storageClassName="growing"))
    data = await stage.create(s.claim("data", storageClassName="growing", volumeName="growing"))
    await stage.check(CLAIMS)
    await stage.patch(data, {"spec": {"resources": {"requests": {"storage": "2Gi"}}}})
    await stage.check(CLAIMS)


@story
async def attributes_class_stays_while_it_is_named(stage):
    fields = {"apiVersion": "storage.k8s.io/v1", "driverName": "example.com", "parameters": {"speed": "high"}}
    fast = await stage.create(s.core("VolumeAttributesClass", "fast", fields))
    data = await stage.create(s.claim("data", "1Ti", volumeAttributesClassName="fast"))
    await stage.check(CLAIMS, after=3)
    await stage.delete(fast)
    await stage.check(VOLUME_ATTRIBUTES_CLASSES)
    await stage.delete(data)
    await stage.check(VOLUME_ATTRIBUTES_CLASSES)


@story
async def service_cidr_is_ready_and_stays_while_it_is_used(stage):
    fields = {"apiVersion": "networking.k8s.io/v1", "spec": {"cidrs": ["10.200.0.0/24"]}}
    added = await stage.create(s.core("ServiceCIDR", "added", fields))
    await stage.check(SERVICE_CIDRS, after=1)
    await stage.create(s.service("web", clusterIP="10.200.0.9"))
    await stage.check(SERVICE_CIDRS, after=1)
    await stage.delete(added)
    await stage.check(SERVICE_CIDRS)
    # Not by deleting the Service: upstream's repair loop can put its IPAddress back from a stale cache, for a minute.
    await stage.create(s.core("ServiceCIDR", "wider", {**fields, "spec": {"cidrs": ["10.200.0.0/23"]}}))
    await stage.check(SERVICE_CIDRS, after=10)


test_upstream_ends_alike = story.as_test(
    [*NAMES, *NEWER],
    upstream_names=[*NAMES, *(f"{name}-controller" for name in NEWER)],
    flags=FLAGS,
    settings=Settings(tokens=lambda: Identity().tokens),
)
