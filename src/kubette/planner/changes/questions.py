"""What is asked, as it was typed, and the same once its files are read and its names are found in the dump."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from kubette.api.errors import InputError
from kubette.api.objects import Obj, annotations_of, dig
from kubette.api.resource import Resource
from kubette.api.resources import (
    CRON_JOBS,
    DEPLOYMENTS,
    NAMESPACES,
    NODES,
    PODS,
    REPLICA_SETS,
    REPLICATION_CONTROLLERS,
    STATEFUL_SETS,
)
from kubette.formats import files
from kubette.formats.files import Document, FilePath
from kubette.formats.json_text import check_depth
from kubette.planner.changes.targets import Target, did_you_mean, nodes_named, object_named, targets_in
from kubette.planner.dumps.dump import RELEVANT, WORKLOADS, Dump, decoded, label_of
from kubette.planner.dumps.loading import canonical, note_if_inactive, resource_for
from kubette.planner.dumps.notes import counted
from kubette.planner.dumps.reading import read_dump
from kubette.registry.scalars import Mismatch

MAX_REPLICAS, MAX_ADDED_NODES = 150_000, 5_000  # the most that Kubernetes supports in a cluster
SCALABLE: tuple[Resource[Any], ...] = (DEPLOYMENTS, STATEFUL_SETS, REPLICA_SETS, REPLICATION_CONTROLLERS)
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
    scheduler_config: FilePath | Obj | None = None
    repack: bool = False
    namespace: str = ""
    seed: int = 0

    def __post_init__(self) -> None:
        if self.one_by_one and not self.drain:
            raise InputError("--one-by-one says how to drain, so it needs --drain")

    def __str__(self) -> str:
        verbs = {"add nodes like": self.add_nodes, "delete": self.delete, "fail": self.fail, "apply": self.apply}
        verbs |= {"scale": self.scale, "drain one by one" if self.one_by_one else "drain": self.drain, "fit": self.fit}
        asked = [f"{verb} {', '.join(map(files.source_name, given))}" for verb, given in verbs.items() if given]
        return "; ".join(["repack", *asked] if self.repack else asked) or "no change"


class Manifest(NamedTuple):
    resource: Resource[Any]
    document: Document  # as it was written, but placed in its namespace
    obj: Obj  # decoded

    @property
    def target(self) -> Target:
        return Target(self.resource, (self.obj["metadata"].get("namespace", ""), self.obj["metadata"].get("name", "")))


class Pool(NamedTuple):
    template: Obj
    size: int | None  # None asks for the fewest


class Change:
    """Raises `InputError`."""

    def __init__(self, question: Question, dump: Dump) -> None:
        self.question, self._dump = question, dump
        self.drain, self.fail = nodes_named(dump, question.drain), nodes_named(dump, question.fail)
        self.apply = list(self._manifests(question.apply, RELEVANT))
        self.delete = [target for text in question.delete for target in self._doomed(text)]
        self.scale = [self._scaling(text) for text in question.scale]
        self.fit = list(map(_without_cron, self._manifests(question.fit, (PODS, *WORKLOADS, CRON_JOBS))))
        self.pools = [self._pool(os.fspath(text)) for text in question.add_nodes]
        if question.fit and not self.fit:
            raise InputError(f"{', '.join(map(files.source_name, question.fit))}: there is no pod or workload to fit")
        if sum(pool.size is None for pool in self.pools) > 1:
            raise InputError("only one --add-nodes can leave out its number")

    def __bool__(self) -> bool:
        """Whether it asks for anything that may move a running pod."""
        return bool(self.drain or self.fail or self.apply or self.delete or self.scale)

    def _manifests(self, paths: Sequence[FilePath], wanted: Sequence[Resource[Any]]) -> Iterator[Manifest]:
        notes = self._dump.notes
        for path in paths:
            if not (documents := list(read_dump([path]))):
                raise InputError(f"{files.source_name(path)}: there is no Kubernetes object in it")
            for document in documents:
                if (resource := resource_for(document.value)) is None or resource not in wanted:
                    if not note_if_inactive(self._dump, resource, document.value):
                        notes.add(f"Ignored in {files.source_name(path)}", document.value["kind"])
                    continue
                manifest = self._manifest(resource, document)
                hooks = annotations_of(manifest.obj).get("helm.sh/hook", "pre-install").replace(" ", "").split(",")
                if _INSTALL_HOOKS.isdisjoint(hooks):
                    notes.add("Helm hooks that an installation does not run", str(manifest.target))
                else:
                    yield manifest

    def _manifest(self, resource: Resource[Any], document: Document) -> Manifest:
        (document,) = files.objects_in([document])
        value = {**document.value, "apiVersion": resource.api_version}
        namespace = value["metadata"].get("namespace") or self.question.namespace or "default"
        value["metadata"] = {**value["metadata"], "namespace": namespace if resource.namespaced else None}
        try:
            check_depth(value)
            obj = decoded(resource, value)
        except (Mismatch, ValueError) as error:
            raise document.error(f"{resource.kind} {value['metadata'].get('name', '')}: {error}") from None
        if (dig(obj, "spec", "replicas") or 0) > MAX_REPLICAS:
            raise document.error(f"spec.replicas is limited to {MAX_REPLICAS:,}")
        return Manifest(resource, document._replace(value=value), obj)

    def _doomed(self, given: FilePath) -> Iterator[Target]:
        text = os.fspath(given)
        if isinstance(given, str) and "/" in text and not os.path.exists(text) and not text.endswith(files.SUFFIXES):
            known = list(targets_in(self._dump, RELEVANT))
            implied = [Target(NAMESPACES, ("", name)) for name in dict.fromkeys(each.key[0] for each in known) if name]
            yield object_named([*known, *implied], RELEVANT, text, self.question.namespace)
            return
        for manifest in self._manifests([given], RELEVANT):
            if manifest.target.key in self._dump[manifest.resource]:
                yield manifest.target
            else:
                self._dump.notes.add("Not in the dump, so not deleted", str(manifest.target))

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
        found = [each for each in read_dump([source]) if each.value["kind"] == NODES.kind]
        if len(found) != 1:
            raise InputError(f"{files.source_name(source)}: expected one Node, and found {counted(len(found), 'Node')}")
        metadata = found[0].value.get("metadata") or {}
        named = {**found[0].value, "metadata": {"name": "node", **metadata} if type(metadata) is dict else metadata}
        template = canonical(NODES, found[0]._replace(value=named))
        if not template["status"].get("allocatable"):
            raise found[0].error(f"{label_of(template)} has no status.allocatable or status.capacity")
        return template


def _without_cron(manifest: Manifest) -> Manifest:
    if manifest.resource is not CRON_JOBS:
        return manifest
    return manifest._replace(obj={**manifest.obj, "kind": "Job", "spec": manifest.obj["spec"]["jobTemplate"]["spec"]})


def _is_count(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 20
