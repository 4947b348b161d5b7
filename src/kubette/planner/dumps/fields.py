"""The fields that a plan reads.

A snapshot keeps these and no others, because a password can be in almost any free text: an argument, an annotation, a
probe's header, a driver's options. The same table tells which bad values in a dump can be dropped without harm.
"""

from __future__ import annotations

import hmac
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Union

import msgspec

from kubette.api import resources
from kubette.api.objects import EMPTY, Obj, dig, with_value
from kubette.api.pods import APP_ARMOR_PREFIX, MIRROR_ANNOTATION
from kubette.api.resource import Resource

# True keeps a value whole. A table keeps some fields of an object, or of each object in a list. A text stands in for a
# value that validation requires and no plan reads.
Fields = Mapping[str, Union["Fields", Literal[True], str]]
DIGEST_ANNOTATION = "kubette.dev/template-digest"
RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
DIGEST_LENGTH = 8  # hexadecimal digits
REMOVED = "removed"
_ANNOTATIONS = {
    *(MIRROR_ANNOTATION, RESTARTED_AT, SAFE_TO_EVICT, SCALE_DOWN_DISABLED, DO_NOT_DISRUPT),
    *(f"deployment.kubernetes.io/{name}" for name in ("revision", "desired-replicas", "max-replicas")),
    *(f"batch.kubernetes.io/job-{name}" for name in ("completion-index", "index-failure-count")),
    *(
        f"pv.kubernetes.io/{name}"
        for name in ("bind-completed", "bound-by-controller", "provisioned-by", "migrated-to")
    ),
    *(f"storageclass.{beta}kubernetes.io/is-default-class" for beta in ("", "beta.")),
    *(f"volume.{beta}kubernetes.io/storage-provisioner" for beta in ("", "beta.")),
    "volume.beta.kubernetes.io/storage-class",
    "volume.kubernetes.io/selected-node",
    "storage.alpha.kubernetes.io/migrated-plugins",
    "controller.kubernetes.io/pod-deletion-cost",
    "deprecated.daemonset.template.generation",
    "resource.kubernetes.io/pod-claim-name",
}
# These only break ties or tell the time, so an answer can do without one that is malformed.
_MINOR = {
    *("creationTimestamp", "startTime", "lastTransitionTime", "lastUpdateTime", "lastHeartbeatTime", "completionTime"),
    *("images", "restartCount", "qosClass", "containerPort", "targetPort", "generation", "revisionHistoryLimit"),
}


def _fields(whole: str = "", /, **others: Fields | Literal[True] | str) -> Fields:
    return {**dict.fromkeys(whole.split(), True), **others}


_METADATA = _fields(
    "name generateName namespace uid generation creationTimestamp deletionTimestamp deletionGracePeriodSeconds labels "
    "annotations ownerReferences finalizers"
)
_CONDITIONS = _fields("type status reason observedGeneration lastTransitionTime lastUpdateTime lastHeartbeatTime")
_SECURITY = _fields(  # for Pod Security
    "privileged allowPrivilegeEscalation capabilities procMount readOnlyRootFilesystem runAsNonRoot runAsUser "
    "runAsGroup fsGroup seccompProfile appArmorProfile seLinuxOptions",
    sysctls=_fields("name"),
    windowsOptions=_fields("hostProcess"),
)
_CONTAINER = _fields(
    "name image resources restartPolicy",
    ports=_fields("name containerPort hostPort hostIP protocol"),
    securityContext=_SECURITY,
)
_CLAIM_SPEC = _fields("accessModes selector resources volumeName storageClassName volumeMode volumeAttributesClassName")
_CLAIM_TEMPLATE = _fields("apiVersion kind", metadata=_METADATA, spec=_CLAIM_SPEC)
_DISKS = _fields(
    hostPath=_fields(path=f"/{REMOVED}"),
    nfs=_fields(server=REMOVED, path=f"/{REMOVED}"),
    csi=_fields("driver volumeHandle"),
    flexVolume=_fields("driver"),
    gcePersistentDisk=_fields("pdName readOnly"),
    awsElasticBlockStore=_fields("volumeID readOnly"),
    azureDisk=_fields("diskName diskURI"),
    azureFile=_fields(secretName=REMOVED, shareName=REMOVED),
    cephfs=_fields("monitors"),
    cinder=_fields("volumeID"),
    iscsi=_fields("iqn lun targetPortal readOnly"),
    portworxVolume=_fields("volumeID"),
    rbd=_fields("monitors pool image readOnly"),
    vsphereVolume=_fields("volumePath"),
)
_VOLUME = _fields(
    "name persistentVolumeClaim emptyDir",
    ephemeral=_fields(volumeClaimTemplate=_CLAIM_TEMPLATE),
    configMap=_fields(name=REMOVED),
    secret=_fields(secretName=REMOVED),
    gitRepo=_fields(repository=REMOVED),
    image=_fields(reference=REMOVED),
    projected=EMPTY,
    downwardAPI=EMPTY,
    **_DISKS,
)
_POD_SPEC = _fields(
    "nodeName nodeSelector affinity tolerations topologySpreadConstraints schedulerName schedulingGates priority "
    "priorityClassName preemptionPolicy runtimeClassName overhead resources resourceClaims restartPolicy os "
    "serviceAccountName serviceAccount automountServiceAccountToken readinessGates terminationGracePeriodSeconds "
    "activeDeadlineSeconds hostNetwork hostPID hostIPC hostUsers hostname subdomain",
    containers=_CONTAINER,
    initContainers=_CONTAINER,
    securityContext=_SECURITY,
    volumes=_VOLUME,
)
_CONTAINER_STATUS = _fields(
    "name ready started restartCount resources allocatedResources",
    state=_fields(waiting=_fields("reason"), running=EMPTY, terminated=_fields("exitCode finishedAt")),
)
_TEMPLATE = _fields("$patch", metadata=_METADATA, spec=_POD_SPEC)
_WORKLOAD_SPEC = _fields(
    "replicas selector strategy updateStrategy minReadySeconds progressDeadlineSeconds revisionHistoryLimit paused "
    "serviceName podManagementPolicy ordinals persistentVolumeClaimRetentionPolicy parallelism completions "
    "completionMode backoffLimit backoffLimitPerIndex maxFailedIndexes podFailurePolicy podReplacementPolicy "
    "successPolicy manualSelector suspend managedBy",
    template=_TEMPLATE,
    volumeClaimTemplates=_CLAIM_TEMPLATE,
)
_WORKLOAD = _fields(
    spec=_WORKLOAD_SPEC,
    status=_fields(
        "observedGeneration collisionCount replicas fullyLabeledReplicas readyReplicas availableReplicas "
        "unavailableReplicas updatedReplicas currentReplicas currentRevision updateRevision desiredNumberScheduled "
        "currentNumberScheduled updatedNumberScheduled numberMisscheduled numberReady numberAvailable "
        "numberUnavailable startTime completionTime active ready terminating succeeded failed completedIndexes "
        "failedIndexes uncountedTerminatedPods",
        conditions=_CONDITIONS,
    ),
)
_DEVICE_REQUESTS = _fields(devices=_fields("requests constraints"))
_BY_RESOURCE: Mapping[Resource[Any], Fields] = {
    resources.NODES: _fields(
        spec=_fields("unschedulable taints"), status=_fields("capacity allocatable images", conditions=_CONDITIONS)
    ),
    resources.PODS: _fields(
        spec=_POD_SPEC,
        status=_fields(
            "phase startTime qosClass nominatedNodeName resize resourceClaimStatuses",
            conditions=_CONDITIONS,
            containerStatuses=_CONTAINER_STATUS,
            initContainerStatuses=_CONTAINER_STATUS,
        ),
    ),
    **dict.fromkeys((resources.DEPLOYMENTS, resources.REPLICA_SETS, resources.REPLICATION_CONTROLLERS), _WORKLOAD),
    **dict.fromkeys((resources.STATEFUL_SETS, resources.DAEMON_SETS, resources.JOBS), _WORKLOAD),
    resources.CRON_JOBS: _fields(spec=_fields("schedule suspend", jobTemplate=_fields(spec=_WORKLOAD_SPEC))),
    resources.CONTROLLER_REVISIONS: _fields("revision", data=_fields(spec=_fields(template=_TEMPLATE))),
    resources.HORIZONTAL_POD_AUTOSCALERS: _fields(spec=_fields("scaleTargetRef minReplicas maxReplicas")),
    resources.POD_DISRUPTION_BUDGETS: _fields(
        "spec",
        status=_fields(
            "observedGeneration disruptedPods disruptionsAllowed currentHealthy desiredHealthy expectedPods",
            conditions=_CONDITIONS,
        ),
    ),
    resources.NAMESPACES: _fields("spec", status=_fields("phase")),
    resources.SERVICES: _fields(spec=_fields("selector type", ports=_fields("name port protocol"))),
    resources.LIMIT_RANGES: _fields("spec"),
    resources.RESOURCE_QUOTAS: _fields("spec status"),
    resources.PRIORITY_CLASSES: _fields("value globalDefault preemptionPolicy"),
    resources.RUNTIME_CLASSES: _fields("handler overhead scheduling"),
    resources.STORAGE_CLASSES: _fields(
        "provisioner reclaimPolicy volumeBindingMode allowedTopologies allowVolumeExpansion"
    ),
    resources.CSI_DRIVERS: _fields(spec=_fields("attachRequired storageCapacity volumeLifecycleModes")),
    resources.CSI_NODES: _fields(spec=_fields(drivers=_fields("name topologyKeys allocatable", nodeID=REMOVED))),
    resources.CSI_STORAGE_CAPACITIES: _fields("nodeTopology storageClassName capacity maximumVolumeSize"),
    resources.VOLUME_ATTACHMENTS: _fields(
        spec=_fields("attacher nodeName", source=_fields("persistentVolumeName")), status=_fields("attached")
    ),
    resources.PERSISTENT_VOLUMES: _fields(
        spec=_fields(
            "capacity accessModes claimRef persistentVolumeReclaimPolicy storageClassName volumeMode nodeAffinity "
            "volumeAttributesClassName",
            local=_fields(path=f"/{REMOVED}"),
            **_DISKS,
        ),
        status=_fields("phase"),
    ),
    resources.PERSISTENT_VOLUME_CLAIMS: _fields(spec=_CLAIM_SPEC, status=_fields("phase accessModes capacity")),
    resources.DEVICE_CLASSES: _fields(spec=_fields("selectors")),
    resources.RESOURCE_SLICES: _fields("spec"),
    resources.RESOURCE_CLAIM_TEMPLATES: _fields(spec=_fields(metadata=_METADATA, spec=_DEVICE_REQUESTS)),
    resources.RESOURCE_CLAIMS: _fields(
        spec=_DEVICE_REQUESTS,
        status=_fields("reservedFor", allocation=_fields("nodeSelector", devices=_fields("results"))),
    ),
    resources.VALIDATING_ADMISSION_POLICIES: _fields("spec"),
    resources.VALIDATING_ADMISSION_POLICY_BINDINGS: _fields("spec"),
}


def _fields_of(resource: Resource[Any]) -> Fields:
    return _fields("apiVersion kind", metadata=_METADATA, **_BY_RESOURCE.get(resource, EMPTY))


def pruned(resource: Resource[Any], obj: Obj) -> dict[str, Any]:
    """Only the fields that a plan reads."""
    kept: dict[str, Any] = _pruned(obj, _fields_of(resource))
    return kept


def _pruned(value: Any, fields: Fields) -> Any:
    if type(value) is list:
        return [_pruned(item, fields) for item in value]
    if type(value) is not dict:
        return None
    kept: dict[str, Any] = {}
    for key, item in value.items():
        if (rule := fields.get(key)) is not None and item is not None:
            kept[key] = item if rule is True else rule if isinstance(rule, str) else _pruned(item, rule)
    if fields is _METADATA and type(annotations := kept.get("annotations")) is dict:
        kept["annotations"] = {key: text for key, text in annotations.items() if _is_read(key)}
    return kept


def _is_read(annotation: str) -> bool:
    return annotation in _ANNOTATIONS or annotation.startswith(APP_ARMOR_PREFIX)


def marked_as_pruned(pod: Obj) -> Obj:
    """So that an admission policy does not judge it by the fields that a snapshot left out."""
    return with_value(pod, ("metadata", "annotations", DIGEST_ANNOTATION), "none")


def template_digest(template: Obj, salt: str) -> str:
    """Of a decoded pod template. Controllers add labels to their copies of it, so labels are left out."""
    annotations = dict(dig(template, "metadata", "annotations") or EMPTY)
    annotations.pop(RESTARTED_AT, None)
    content = msgspec.json.encode([annotations, template.get("spec")], order="sorted")
    return hmac.digest(salt.encode(), content, "sha256").hex()[:DIGEST_LENGTH]


def without_bad_value(resource: Resource[Any], document: Obj, path: Sequence[str]) -> Obj | None:
    """The document without the field at this path, in every item of the lists on the way. None if a plan needs it."""
    rule: Fields | Literal[True] | str | None = _fields_of(resource)
    for key in path:
        rule = rule.get(key) if isinstance(rule, Mapping) else rule
    is_needed = rule is not None and not isinstance(rule, str) and _MINOR.isdisjoint(path)
    if is_needed and path[-1:] != ["annotations"]:
        return None
    result: Obj = _without(document, path)
    return None if result == document else result


def _without(value: Any, path: Sequence[str]) -> Any:
    if type(value) is list:
        return [_without(item, path) for item in value]
    if type(value) is not dict or not path or path[0] not in value:
        return value
    if len(path) > 1:
        return {**value, path[0]: _without(value[path[0]], path[1:])}
    if path[0] == "annotations" and type(annotations := value["annotations"]) is dict:
        # YAML reads an unquoted `false` as no text, and `safe-to-evict: false` must still count.
        texts = {
            key: item if type(item) is str else msgspec.json.encode(item).decode() for key, item in annotations.items()
        }
        return {**value, "annotations": texts}
    return {key: item for key, item in value.items() if key != path[0]}
