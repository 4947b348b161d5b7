"""Every controller, by the name that `--disable` takes, with its module and class."""

from kubette.api.errors import InputError

WORKLOAD_CONTROLLERS = {
    "deployment": "workloads.deployment:DeploymentController",
    "replicaset": "workloads.replica_set:ReplicaSetController",
    "replicationcontroller": "workloads.replica_set:ReplicationController",
    "statefulset": "workloads.stateful_set:StatefulSetController",
    "daemonset": "workloads.daemon_set:DaemonSetController",
    "job": "workloads.job:JobController",
    "cronjob": "workloads.cron_job:CronJobController",
    "ttl-after-finished": "workloads.ttl_after_finished:TTLAfterFinishedController",
    "horizontalpodautoscaling": "workloads.autoscaler:HorizontalController",
}
CONTROLLERS: dict[str, str] = {
    "serviceaccount": "cluster.accounts:ServiceAccountsController",
    "serviceaccount-token": "cluster.accounts:TokensController",
    "root-ca-cert-publisher": "cluster.accounts:RootCAPublisher",
    "clusterrole-aggregation": "cluster.roles:ClusterRoleAggregationController",
    **WORKLOAD_CONTROLLERS,
    "garbagecollector": "garbage.collector:GarbageCollector",
    "namespace": "garbage.namespaces:NamespaceController",
    "podgc": "garbage.pods:PodGCController",
    "event-expiry": "garbage.events:EventTTLController",
    "nodelifecycle": "nodes.lifecycle:NodeLifecycleController",
    "nodeipam": "nodes.ipam:NodeIPAMController",
    "taint-eviction": "nodes.eviction:TaintEvictionController",
    "disruption": "cluster.disruption:DisruptionController",
    "resourcequota": "cluster.quotas:ResourceQuotaController",
    "resourceclaim": "cluster.resource_claims:ResourceClaimController",
    "validatingadmissionpolicy-status": "cluster.admission_policies:ValidatingAdmissionPolicyStatusController",
    "csrapproving": "cluster.certificates:CSRApprovingController",
    "csrsigning": "cluster.certificates:CSRSigningController",
    "csrcleaner": "cluster.certificates:CSRCleanerController",
    "tokencleaner": "cluster.bootstrap_tokens:TokenCleaner",
    "endpoint": "network.endpoints:EndpointsController",
    "endpointslice": "network.slices:EndpointSliceController",
    "endpointslicemirroring": "network.slices:EndpointSliceMirroringController",
    "apiserver-endpoints": "network.api_endpoints:APIEndpointsController",
    "service-cidr": "network.service_cidrs:ServiceCIDRController",
    "service": "network.load_balancers:ServiceController",
    "persistentvolume-binder": "storage.binder:PersistentVolumeController",
    "persistentvolume-expander": "storage.provisioner:ExpandController",
    "pv-protection": "storage.protection:PVProtectionController",
    "pvc-protection": "storage.protection:PVCProtectionController",
    "volumeattributesclass-protection": "storage.protection:VACProtectionController",
    "ephemeral-volume": "storage.ephemeral:EphemeralVolumeController",
    "provisioner": "storage.provisioner:Provisioner",
    "attachdetach": "storage.attachments:AttachDetachController",
}
# These stand in for what a real cluster gets from its cloud, its API server or etcd, or only if it asks.
STAND_INS = ("apiserver-endpoints", "event-expiry", "nodeipam", "provisioner", "service", "tokencleaner")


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
