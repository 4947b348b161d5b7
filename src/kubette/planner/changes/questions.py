"""What is asked, as it was typed, and the same once its files are read and its names are found in the dump."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from kubette.api.errors import InputError
from kubette.api.objects import Obj
from kubette.api.resource import Resource
from kubette.api.resources import (
    CRON_JOBS,
    CUSTOM_RESOURCE_DEFINITIONS,
    DEPLOYMENTS,
    NAMESPACES,
    NODES,
    PERSISTENT_VOLUME_CLAIMS,
    PODS,
    PRIORITY_CLASSES,
    REPLICA_SETS,
    REPLICATION_CONTROLLERS,
    RUNTIME_CLASSES,
    SERVICE_ACCOUNTS,
    STATEFUL_SETS,
    STORAGE_CLASSES,
)
from kubette.formats import files
from kubette.formats.files import Document, FilePath
from kubette.planner.changes import custom_workloads
from kubette.planner.changes.manifests import (
    MAX_REPLICAS,
    Manifest,
    check_custom_fields,
    check_fields,
    documents_in,
    manifest_of,
    resource_of,
)
from kubette.planner.changes.targets import Target, did_you_mean, lost_zones, nodes_named, object_named, targets_in
from kubette.planner.dumps.dump import DEVICES, RELEVANT, WORKLOADS, Autoscaler, Dump, autoscaler_in, label_of
from kubette.planner.dumps.loading import canonical, note_if_inactive
from kubette.planner.dumps.notes import counted
from kubette.planner.dumps.sources import read_manifests
from kubette.planner.simulation.scheduling import scheduling_for

MAX_ADDED_NODES = 5_000  # the most that Kubernetes supports in a cluster
SCALABLE: tuple[Resource[Any], ...] = (DEPLOYMENTS, STATEFUL_SETS, REPLICA_SETS, REPLICATION_CONTROLLERS)
# Beside the workloads in a file for --fit, these are created first, unless the dump has them.
_PREREQUISITES = (
    *(NAMESPACES, SERVICE_ACCOUNTS, PRIORITY_CLASSES, RUNTIME_CLASSES, STORAGE_CLASSES, PERSISTENT_VOLUME_CLAIMS),
    *DEVICES,
)
_INSTALL_HOOKS = {"pre-install", "post-install", "pre-upgrade", "post-upgrade"}


@dataclass(frozen=True, kw_only=True)
class Question:
    apply: Sequence[FilePath] = ()
    delete: Sequence[FilePath] = ()
    scale: Sequence[str] = ()
    drain: Sequence[str] = ()
    one_by_one: bool = False
    fail: Sequence[str] = ()
    fit: Sequence[FilePath] = ()
    add_nodes: Sequence[FilePath] = ()
    shrink: Sequence[str] = ()
    scheduler_config: FilePath | Obj | None = None
    repack: bool = False
    assume_complete: bool = False
    namespace: str = ""
    seed: int = 0

    def __post_init__(self) -> None:
        if self.one_by_one and not self.drain:
            raise InputError("--one-by-one says how to drain, so it needs --drain")

    def __str__(self) -> str:
        verbs = {"add nodes like": self.add_nodes, "delete": self.delete, "fail": self.fail, "apply": self.apply}
        verbs |= {"scale": self.scale, "drain one by one" if self.one_by_one else "drain": self.drain}
        verbs |= {"shrink": self.shrink, "fit": self.fit}
        asked = [f"{verb} {', '.join(map(files.source_name, given))}" for verb, given in verbs.items() if given]
        return "; ".join(["repack", *asked] if self.repack else asked) or "no change"


class Pool(NamedTuple):
    template: Obj
    size: int | None  # None asks for the fewest


class Change:
    """Raises `InputError`."""

    def __init__(self, question: Question, dump: Dump) -> None:
        self.question, self._dump, self._namespace = question, dump, question.namespace or "default"
        self.drain, self.fail = nodes_named(dump, question.drain), nodes_named(dump, question.fail)
        self.shrink = nodes_named(dump, question.shrink)
        self.lost_zones = lost_zones(dump, question.fail, set(self.fail))
        self.autoscalers: dict[str, Autoscaler] = {}  # those that are applied
        self.apply = list(self._applied(documents_in(question.apply)))
        self.delete = [target for text in question.delete for target in self._deletions(text)]
        self.scale = [self._scaling(text) for text in question.scale]
        to_fit = list(self._fitted(documents_in(question.fit)))
        self.fit = [_without_cron(each) for each in to_fit if each.resource not in _PREREQUISITES]
        self.prerequisites = [each for each in to_fit if each.resource in _PREREQUISITES]
        cron_jobs = (each for each in self.apply if each.resource is CRON_JOBS)
        self.cron_jobs = [_without_cron(each) for each in cron_jobs if not each.obj["spec"].get("suspend")]
        self.pools = [self._pool(os.fspath(text)) for text in question.add_nodes]
        self.open_pool = next((pool.template for pool in self.pools if pool.size is None), None)
        self.incoming = [each.obj for each in (*self.apply, *self.cron_jobs, *self.prerequisites, *self.fit)]
        self.scheduling = scheduling_for(dump, question.scheduler_config, self.incoming)
        if question.fit and not self.fit:
            raise InputError(f"{', '.join(map(files.source_name, question.fit))}: there is no pod or workload to fit")
        if sum(pool.size is None for pool in self.pools) > 1:
            raise InputError("only one --add-nodes can leave out its number")
        if self.open_pool and self.shrink:
            raise InputError("with --shrink, --add-nodes needs a number")

    def __bool__(self) -> bool:
        """Whether it asks for anything that may move a running pod."""
        return bool(
            self.drain or self.fail or self.apply or self.delete or self.scale or self.shrink or self.autoscalers
        )

    def _checked(self, documents: Sequence[Document]) -> Iterator[Manifest | Document]:
        """A custom object stays a document."""
        definitions = [
            manifest_of(CUSTOM_RESOURCE_DEFINITIONS, each, "").obj
            for each in documents
            if resource_of(each, ()) is CUSTOM_RESOURCE_DEFINITIONS
        ]
        definitions = [*self._dump.definitions, *definitions]
        for document in documents:
            if resource := resource_of(document, definitions):
                check_fields(resource, document)
            else:
                check_custom_fields(document, definitions)
            annotations = document.value["metadata"].get("annotations")
            hooks = str(annotations.get("helm.sh/hook", "pre-install") if type(annotations) is dict else "pre-install")
            if _INSTALL_HOOKS.isdisjoint(hooks.replace(" ", "").split(",")):
                self._dump.notes.add("Helm hooks that an installation does not run", self._label(document))
            else:
                yield manifest_of(resource, document, self._namespace) if resource else document

    def _label(self, document: Document) -> str:
        metadata = document.value["metadata"]
        return f"{document.value['kind']} {metadata.get('namespace') or self._namespace}/{metadata.get('name', '')}"

    def _ignore(self, document: Document) -> None:
        self._dump.notes.add(f"Ignored in {document.source}", document.value["kind"])

    def _applied(self, documents: Sequence[Document]) -> Iterator[Manifest]:
        dump = self._dump
        for each in self._checked(documents):
            document = each.document if isinstance(each, Manifest) else each
            if autoscaler := autoscaler_in(document.value, self._namespace):
                self.autoscalers[autoscaler.label] = autoscaler
            if isinstance(each, Manifest):
                if each.resource not in RELEVANT and not note_if_inactive(dump, each.resource, document.value):
                    self._ignore(document)
                yield each
            elif stand_in := custom_workloads.stand_in_for(dump, document, self._namespace):
                dump.notes.add("Taken to behave as Deployments do", stand_in.stands_for)
                if custom_workloads.makes_pods(custom_workloads.apart_from_pods(document.value)):
                    dump.notes.add_gap(custom_workloads.UNFORESEEN, self._label(document))
                yield custom_workloads.take_over(dump, document.value, stand_in)
            elif custom_workloads.makes_pods(document.value):
                dump.notes.add_gap(custom_workloads.UNFORESEEN, self._label(document))
            elif not autoscaler:
                self._ignore(document)

    def _fitted(self, documents: Sequence[Document]) -> Iterator[Manifest]:
        for each in self._checked(documents):
            if isinstance(each, Manifest):
                if each.resource in (PODS, *WORKLOADS, CRON_JOBS, *_PREREQUISITES):
                    yield each
                else:
                    self._ignore(each.document)
            elif stand_in := custom_workloads.stand_in_for(self._dump, each, self._namespace):
                yield stand_in
            elif custom_workloads.makes_pods(each.value):
                self._dump.notes.add_gap(custom_workloads.UNFORESEEN, self._label(each))
            else:
                self._ignore(each)

    def _deletions(self, given: FilePath) -> Iterator[Target]:
        text = os.fspath(given)
        if isinstance(given, str) and "/" in text and not os.path.exists(text) and not text.endswith(files.SUFFIXES):
            known = list(targets_in(self._dump, RELEVANT))
            implied = [Target(NAMESPACES, ("", name)) for name in dict.fromkeys(each.key[0] for each in known) if name]
            yield object_named([*known, *implied], RELEVANT, text, self.question.namespace)
            return
        for document in documents_in([given]):
            resource = resource_of(document, self._dump.definitions)
            if autoscaler := autoscaler_in(document.value, self._namespace):
                self._dump.autoscalers.pop(autoscaler.label, None)
            elif resource is None or resource not in RELEVANT:
                self._ignore(document)
            elif (target := manifest_of(resource, document, self._namespace).target).key in self._dump[resource]:
                yield target
            else:
                self._dump.notes.add("Not in the dump, so not deleted", str(target))

    def _scaling(self, text: str) -> tuple[Target, int]:
        name, _, count = text.rpartition("=")
        if not name or not _is_count(count):
            raise InputError(f"cannot read --scale {text!r}: expected KIND/NAME=N, such as deployment/web=5")
        if int(count) > MAX_REPLICAS:
            raise InputError(f"cannot scale {name} to {count}: the limit is {MAX_REPLICAS:,}")
        known = [*targets_in(self._dump, SCALABLE), *(each.target for each in self.apply)]
        return object_named(known, SCALABLE, name, self.question.namespace), int(count)

    def _pool(self, text: str) -> Pool:
        source, equals, count = text.rpartition("=")
        if not equals or os.path.exists(text):
            source, count = text, ""
        elif not _is_count(count) or int(count) > MAX_ADDED_NODES:
            raise InputError(f"cannot read --add-nodes {text!r}: N must be a number from 0 to {MAX_ADDED_NODES:,}")
        return Pool(self._node_template(source), int(count) if count else None)

    def _node_template(self, source: str) -> Obj:
        nodes = self._dump[NODES]
        if node := nodes.get(("", source.removeprefix("node/"))):
            return node
        if source != "-" and not os.path.exists(source):
            hint = did_you_mean(source, (name for _, name in nodes))
            raise InputError(f"cannot add nodes like {source!r}: it is neither a file nor a node of the dump{hint}")
        found = [each for each in read_manifests(source) if each.value["kind"] == NODES.kind]
        if len(found) != 1:
            raise InputError(f"{files.source_name(source)}: expected one Node, and found {counted(len(found), 'Node')}")
        metadata = found[0].value.get("metadata") or {}
        named = {**found[0].value, "metadata": {"name": "node", **metadata} if type(metadata) is dict else metadata}
        template = canonical(NODES, found[0]._replace(value=named))
        check_fields(NODES, found[0]._replace(value=named))
        if not template["status"].get("allocatable"):
            raise found[0].error(f"{label_of(template)} has no status.allocatable or status.capacity")
        return template


def _without_cron(manifest: Manifest) -> Manifest:
    if manifest.resource is not CRON_JOBS:
        return manifest
    return manifest._replace(obj={**manifest.obj, "kind": "Job", "spec": manifest.obj["spec"]["jobTemplate"]["spec"]})


def _is_count(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 20
