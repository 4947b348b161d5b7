"""The objects of a dump, as they will be stored."""

from __future__ import annotations

import uuid
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, TypeVar, cast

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
)
from kubette.api.pods import MIRROR_ANNOTATION
from kubette.api.resource import Resource
from kubette.api.schema import named_schema
from kubette.api.selectors import Selector
from kubette.api.times import timestamp
from kubette.cluster.snapshot import Snapshot
from kubette.cluster.wiring.registry import strategy_class
from kubette.planner.dumps.notes import Notes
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
    resources.CONTROLLER_REVISIONS,
    *WORKLOADS,
    resources.PODS,
)
_NO_TEMPLATE: Obj = {"metadata": {}, "spec": {}}  # of a manifest that is only a patch
TIMELESS = 1_735_689_600.0  # the time of a dump that states none


class Dump:
    def __init__(self) -> None:
        self._objects: defaultdict[Resource[Any], dict[Key, Obj]] = defaultdict(dict)
        self.time = TIMELESS
        self.notes = Notes()
        self.absent_owners: set[str] = set()  # by UID
        self.added_nodes: set[str] = set()
        self.repacked: dict[str, str] = {}  # the nodes that pods were taken from, by the pods' UIDs

    def __getitem__(self, resource: Resource[Any]) -> dict[Key, Obj]:
        return self._objects[resource]

    def __iter__(self) -> Iterator[Resource[Any]]:
        return iter(list(self._objects))

    def copy(self) -> Dump:
        twin = Dump()
        twin._objects.update({resource: dict(objects) for resource, objects in self._objects.items()})
        twin.time, twin.notes, twin.absent_owners = self.time, self.notes.copy(), self.absent_owners
        twin.repacked = self.repacked
        return twin

    def all(self, resource: Resource[T]) -> list[T]:
        return cast("list[T]", list(self._objects[resource].values()))

    def put(self, resource: Resource[Any], obj: Obj) -> None:
        self._objects[resource][key_of(obj)] = obj

    def assume(self, resource: Resource[Any], key: Key, metadata: Obj | None = None, **fields: Any) -> Obj:
        """Add an object that the cluster must have had."""
        born = {"uid": made_up_uid(resource.kind, key), "creationTimestamp": timestamp(self.time)}
        document = {"metadata": {"namespace": key[0], "name": key[1], **born, **(metadata or {})}, **fields}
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
