"""Every controller, by the name that `--disable` takes, with its module and class."""

from kubette.api.errors import InputError
from kubette.controllers import workloads

CONTROLLERS: dict[str, str] = {
    "serviceaccount": "cluster.accounts:DefaultAccounts",
    "serviceaccount-token": "cluster.accounts:TokenSecrets",
    "root-ca-cert-publisher": "cluster.accounts:RootCAPublisher",
    "clusterrole-aggregation": "cluster.roles:RoleAggregation",
    **workloads.CONTROLLERS,
    "garbagecollector": "garbage.collector:GarbageCollector",
    "namespace": "garbage.namespaces:NamespaceDeleter",
    "podgc": "garbage.pods:PodCollector",
    "event-expiry": "garbage.events:EventExpiry",
    "nodelifecycle": "nodes.lifecycle:NodeLifecycle",
    "taint-eviction": "nodes.eviction:TaintEviction",
    "disruption": "cluster.disruption:Disruption",
    "resourcequota": "cluster.quotas:QuotaCounter",
    "csrapproving": "cluster.certificates:Approver",
    "csrsigning": "cluster.certificates:Signer",
    "endpoint": "network.endpoints:EndpointsKeeper",
    "endpointslice": "network.slices:SliceKeeper",
    "endpointslicemirroring": "network.slices:SliceMirror",
    "service": "network.balancers:Balancers",
    "persistentvolume-binder": "storage.binder:Binder",
    "persistentvolume-expander": "storage.expander:Expander",
    "pv-protection": "storage.protection:VolumeProtection",
    "pvc-protection": "storage.protection:ClaimProtection",
    "volumeattributesclass-protection": "storage.protection:AttributesClassProtection",
    "ephemeral-volume": "storage.ephemeral:EphemeralVolumes",
    "provisioner": "storage.provisioner:Provisioner",
    "attachdetach": "storage.attachments:AttachDetach",
}
# These stand in for what a real cluster gets from its cloud or from etcd.
STAND_INS = ("event-expiry", "provisioner", "service")


def select_controllers(selection: str) -> list[str]:
    """From a list such as "*,-podgc,service", where "*" is all but the stand-ins and "-" leaves one out."""
    words = [word for word in map(str.strip, selection.split(",")) if word]
    for word in words:
        if word != "*" and word.removeprefix("-") not in CONTROLLERS:
            raise InputError(f"no controller is named {word.removeprefix('-')!r}; choose from {', '.join(CONTROLLERS)}")
    wanted = (name for name in CONTROLLERS if name in words or ("*" in words and name not in STAND_INS))
    if not (chosen := [name for name in wanted if f"-{name}" not in words]):
        raise InputError(f"{selection!r} selects no controller; start with '*' to leave some out")
    return chosen


# Dashboards know upstream's queues by these names.
_QUEUES = {
    "controllermanager": "disruption",
    "clusterrole-aggregation-controller": "ClusterRoleAggregator",
    "garbage-collector-controller": "garbage_collector_attempt_to_delete",
    "horizontal-pod-autoscaler": "horizontalpodautoscaler",
    "pv-protection-controller": "pvprotection",
    "pvc-protection-controller": "pvcprotection",
    "replication-controller": "replicationmanager",
    "resourcequota-controller": "resource_quota_primary",
    "ttl-after-finished-controller": "ttl_jobs_to_delete",
}


def queue_name(component: str) -> str:
    """For metrics, from the name that a controller signs its events with."""
    return _QUEUES.get(component) or component.removesuffix("-controller")
