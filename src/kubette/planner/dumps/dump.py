"""The objects of a dump, as they will be stored."""

from __future__ import annotations

import copy
import uuid
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar, cast

from kubette.api import resources
from kubette.api.objects import (
    Key,
    Obj,
    annotations_of,
    controller_of,
    dig,
    key_of,
    key_text,
    labels_of,
    namespace_of,
    uid_of,
    with_metadata,
    with_value,
)
from kubette.api.pods import MIRROR_ANNOTATION, node_name_of
from kubette.api.resource import Resource
from kubette.api.schema import named_schema
from kubette.api.selectors import Selector
from kubette.api.times import timestamp
from kubette.cluster.snapshot import Snapshot
from kubette.cluster.wiring.registry import strategy_class
from kubette.controllers.workloads.daemon_plan import pinned
from kubette.formats.files import Document
from kubette.planner.dumps.notes import Gap, Notes
from kubette.planner.dumps.origin import Origin
from kubette.registry import decoding

T = TypeVar("T", bound=Obj)
WORKLOADS: tuple[Resource[Any], ...] = (
    resources.DEPLOYMENTS,
    resources.REPLICA_SETS,
    resources.REPLICATION_CONTROLLERS,
    resources.STATEFUL_SETS,
    resources.DAEMON_SETS,
    resources.JOBS,
)
WORKLOAD_KINDS = {(each.api_version, each.kind): each for each in WORKLOADS}
DEVICES: tuple[Resource[Any], ...] = (
    resources.DEVICE_CLASSES,
    resources.RESOURCE_SLICES,
    resources.RESOURCE_CLAIM_TEMPLATES,
    resources.RESOURCE_CLAIMS,
)
# All that can bear on where a pod goes, or on whether it may be created or evicted.
RELEVANT: tuple[Resource[Any], ...] = (
    resources.NODES,
    resources.NAMESPACES,
    resources.PRIORITY_CLASSES,
    resources.RUNTIME_CLASSES,
    resources.STORAGE_CLASSES,
    resources.CSI_DRIVERS,
    resources.CSI_NODES,
    resources.CSI_STORAGE_CAPACITIES,
    resources.VOLUME_ATTACHMENTS,
    resources.PERSISTENT_VOLUMES,
    resources.PERSISTENT_VOLUME_CLAIMS,
    resources.SERVICE_ACCOUNTS,
    resources.SERVICES,
    resources.LIMIT_RANGES,
    resources.RESOURCE_QUOTAS,
    resources.POD_DISRUPTION_BUDGETS,
    resources.VALIDATING_ADMISSION_POLICIES,
    resources.VALIDATING_ADMISSION_POLICY_BINDINGS,
    *DEVICES,
    resources.CONTROLLER_REVISIONS,
    *WORKLOADS,
    resources.PODS,
)
_NO_TEMPLATE: Obj = {"metadata": {}, "spec": {}}  # of a manifest that is only a patch
TIMELESS = 1_735_689_600.0  # the time of a dump that states none


class Unjudged(NamedTuple):
    """An admission policy that a plan cannot apply."""

    gap: Gap
    name: str
    resources: frozenset[str]  # the plurals that it matches
    only_if_pruned: bool = False  # it does apply to objects that are not from a snapshot


class Dump:
    def __init__(self) -> None:
        self._objects: defaultdict[Resource[Any], dict[Key, Obj]] = defaultdict(dict)
        self.time = TIMELESS
        self.notes, self.origin = Notes(), Origin()
        self.is_declared_whole = False
        self.autoscalers: dict[str, Autoscaler] = {}  # by label
        self.custom_objects: list[Document] = []  # as they were written
        self.definitions: list[Obj] = []  # CRDs, which a plan reads but does not serve
        self.unjudged: list[Unjudged] = []
        self.unseen_volumes: set[Key] = set()  # claims whose volumes were assumed
        self.uncounted_budgets: set[Key] = set()  # those that may be unable to count their pods
        self.stand_ins: dict[Key, tuple[str, str]] = {}  # the custom kind and name that each such Deployment is for
        self.absent_owners: set[str] = set()  # by UID
        self.added_nodes: set[str] = set()
        self.repacked: dict[str, str] = {}  # the nodes that pods were taken from, by the pods' UIDs

    def __getitem__(self, resource: Resource[Any]) -> dict[Key, Obj]:
        return self._objects[resource]

    def __iter__(self) -> Iterator[Resource[Any]]:
        return iter(list(self._objects))

    def copy(self) -> Dump:
        """One whose objects and notes can change without changing these."""
        twin = copy.copy(self)
        twin._objects = defaultdict(dict, {resource: dict(objects) for resource, objects in self._objects.items()})
        twin.notes, twin.added_nodes = self.notes.copy(), set(self.added_nodes)
        return twin

    def has_listed(self, resource: Resource[Any]) -> bool:
        """Whether there is a sign that the kind was asked for, so that an object that is absent does not exist."""
        return bool(self[resource]) or self.origin.has_listed(resource.kind)

    def all(self, resource: Resource[T]) -> list[T]:
        return cast("list[T]", list(self._objects[resource].values()))

    def put(self, resource: Resource[Any], obj: Obj) -> None:
        self._objects[resource][key_of(obj)] = obj

    def assume(self, resource: Resource[Any], key: Key, metadata: Obj | None = None, **fields: Any) -> Obj:
        """Add an object that the cluster must have had."""
        created = {"uid": made_up_uid(resource.kind, key), "creationTimestamp": timestamp(self.time)}
        document = {"metadata": {"namespace": key[0], "name": key[1], **created, **(metadata or {})}, **fields}
        self.put(resource, obj := decoded(resource, document))
        return obj

    def controller(self, obj: Obj) -> Obj | None:
        """The workload that controls the object, if the dump has it."""
        if (reference := controller_of(obj)) and (resource := workload_resource(reference)):
            owner = self._objects[resource].get((namespace_of(obj), reference["name"]))
            return owner if owner and uid_of(owner) == reference["uid"] else None
        return None

    def snapshot(self) -> Snapshot:
        return Snapshot({each.qualified_name: self.all(each) for each in self if self[each]}, self.time)


def workload_resource(reference: Obj) -> Resource[Any] | None:
    return WORKLOAD_KINDS.get((reference["apiVersion"], reference["kind"]))


def decoded(resource: Resource[Any], document: Obj) -> dict[str, Any]:
    """Defaulted, and without unknown fields. Raises `Mismatch`."""
    obj, _ = decoding.decode(named_schema(resource.schema_name), document, strategy_class(resource).defaults)
    return obj | {"kind": resource.kind, "apiVersion": resource.api_version}


def made_up_uid(kind: str, key: Key) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{kind}/{key_text(key)}"))


def label_of(obj: Obj) -> str:
    return f"{obj['kind']} {key_text(key_of(obj))}"


def is_daemon(pod: Obj) -> bool:
    return bool(dig(controller_of(pod), "kind") == "DaemonSet")


def is_tied_to_node(pod: Obj) -> bool:
    return is_daemon(pod) or MIRROR_ANNOTATION in annotations_of(pod) or dig(controller_of(pod), "kind") == "Node"


def unplaced(pod: Obj) -> Obj:
    """As it was before it had a node."""
    spec = pinned(pod["spec"], node_name_of(pod)) if is_daemon(pod) and node_name_of(pod) else pod["spec"]
    return {**pod, "spec": with_value(spec, ("nodeName",), None), "status": {"phase": "Pending"}}


def template_of(obj: Obj) -> Obj:
    """Of a workload. A pod is its own."""
    template: Obj = obj if obj["kind"] == "Pod" else obj["spec"].get("template", _NO_TEMPLATE)
    return template


def selector_of(workload: Obj) -> Selector:
    parse = Selector.from_labels if workload["kind"] == "ReplicationController" else Selector.from_spec
    return parse(workload["spec"]["selector"])


def with_selected_labels(workload: Obj, obj: Obj) -> Obj:
    """A pod or template with the labels that its workload selects, where it does not state them."""
    wanted = dig(workload, "spec", "selector", "matchLabels") if workload["kind"] != "ReplicationController" else None
    if wanted and not wanted.keys() <= labels_of(obj).keys():
        return with_metadata(obj, labels={**wanted, **labels_of(obj)})
    return obj


class Autoscaler(NamedTuple):
    """The least replicas that a HorizontalPodAutoscaler or a KEDA ScaledObject keeps."""

    label: str
    target: tuple[str, str, str]  # namespace, kind and name
    minimum: int


def autoscaler_in(obj: Obj, namespace: str = "default") -> Autoscaler | None:
    """From an object as it was written, in any version."""
    header = obj["apiVersion"].partition("/")[0], obj["kind"]
    if header not in (("autoscaling", "HorizontalPodAutoscaler"), ("keda.sh", "ScaledObject")):
        return None
    try:
        spec, namespace = obj["spec"], obj["metadata"].get("namespace") or namespace
        target = namespace, spec["scaleTargetRef"].get("kind", "Deployment"), spec["scaleTargetRef"]["name"]
        minimum = spec.get("minReplicas") or spec.get("minReplicaCount", 0)
        return Autoscaler(f"{obj['kind']} {namespace}/{obj['metadata']['name']}", target, int(minimum))
    except (AttributeError, KeyError, TypeError, ValueError):  # it scales nothing that could be found
        return None
