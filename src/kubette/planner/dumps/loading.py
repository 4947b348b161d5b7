"""Turns a dump's documents into objects that can be stored, whichever version wrote them."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from kubette.api import resources
from kubette.api.errors import InputError
from kubette.api.objects import Obj, dig, key_of, key_text, labels_of, name_of, with_metadata, with_value
from kubette.api.resource import Resource, built_ins, split_api_version
from kubette.api.resources import CUSTOM_RESOURCE_DEFINITIONS, NODES, PODS
from kubette.api.times import parse_time, timestamp
from kubette.formats import files
from kubette.formats.files import Document, FilePath
from kubette.formats.json_text import TOO_DEEP, check_depth
from kubette.planner.dumps.dump import (
    RELEVANT,
    WORKLOADS,
    Dump,
    autoscaler_in,
    decoded,
    made_up_uid,
    selector_of,
    template_of,
    with_selected_labels,
)
from kubette.planner.dumps.fields import without_bad_value
from kubette.planner.dumps.notes import counted
from kubette.planner.dumps.pod_decoder import PodDecoder
from kubette.planner.dumps.sources import Progress, read_dump, silent
from kubette.registry.scalars import Mismatch

_WEBHOOKS = "Webhooks are not called, so new pods lack what these would add, and pass what they would refuse"
# Never loaded: they would call out, or act on their own. The text says what that means for an answer.
LEFT_OUT: dict[Resource[Any], str] = {
    resources.MUTATING_WEBHOOK_CONFIGURATIONS: _WEBHOOKS,
    resources.VALIDATING_WEBHOOK_CONFIGURATIONS: _WEBHOOKS,
    resources.API_SERVICES: "",
    resources.LEASES: "",
}
# Served, but their controllers do not run.
INERT: dict[Resource[Any], str] = {
    resources.HORIZONTAL_POD_AUTOSCALERS: "Autoscalers keep their minimum, but do not follow the load",
    resources.CRON_JOBS: "CronJobs start no Jobs",
}
_RELEVANT, _WORKLOADS = frozenset(RELEVANT), frozenset(WORKLOADS)
# Groups whose betas have the shape of their v1.
_SAME_SHAPE = (
    *("admissionregistration.k8s.io", "apps", "batch", "node.k8s.io", "policy", "scheduling.k8s.io", "storage.k8s.io"),
)
_POSSIBLE_PARAMETERS = (resources.CONFIG_MAPS, CUSTOM_RESOURCE_DEFINITIONS)  # or needed to store a policy's


@functools.cache
def _by_header() -> dict[tuple[str, str], Resource[Any]]:
    stored = [each for each in built_ins().values() if "watch" in each.verbs]
    preferred = {each.qualified_name: each for each in reversed(stored)}.values()
    return {(each.api_version, each.kind): each for each in preferred if each is not resources.EVENTS_EVENTS}


def resource_for(obj: Obj) -> Resource[Any] | None:
    """The built-in resource that can hold the object as it is."""
    api_version, kind = obj["apiVersion"], obj["kind"]
    if found := _by_header().get((api_version, kind)):
        return found
    group, _ = split_api_version(api_version)
    is_alike = group in _SAME_SHAPE or api_version == "resource.k8s.io/v1beta2"
    return _by_header().get((f"{group}/v1", kind)) if is_alike else None


def load_dump(paths: Sequence[FilePath], *, everything: bool = False, progress: Progress = silent) -> Dump:
    """Without `everything`, only what can bear on an answer is kept. Raises `InputError`."""
    dump, pods = Dump(), None if everything else PodDecoder()
    ignored: Counter[str] = Counter()
    spare: list[Document] = []
    seen = False
    for document in read_dump(paths, dump.origin, progress):
        seen, resource = True, resource_for(value := document.value)
        if is_kept := resource is PODS or bool(resource and is_wanted(resource, everything)):
            assert resource is not None
            dump.put(resource, canonical(resource, document, pods))
        if resource is PODS:
            continue
        if autoscaler := autoscaler_in(value):
            dump.autoscalers[autoscaler.label] = autoscaler
        if resource is None:
            dump.custom_objects.append(document)
        elif not note_if_inactive(dump, resource, value) and not is_kept:
            ignored[value["kind"]] += 1
            spare += [document] if resource in _POSSIBLE_PARAMETERS else []
    if not seen:
        raise InputError(f"{', '.join(map(files.source_name, paths))}: the dump holds no Kubernetes object")
    if everything:
        ignored.update(_add_custom_objects(dump, dump.custom_objects))
    else:
        ignored.update(document.value["kind"] for document in dump.custom_objects)
        ignored -= Counter(_add_parameters(dump, spare))
    if ignored:
        dump.notes.add("Ignored", *(f"{count:,} of kind {kind}" for kind, count in ignored.most_common()))
    if skipped := dump.origin.skipped_files:
        dump.notes.add(f"Skipped {counted(skipped, 'file')} with no Kubernetes object")
    stated = [parse_time(each.time) for each in dump.origin.snapshots]
    dump.time = max([*stated, parse_time(max(_times_in(dump), default=timestamp(0)))]) or dump.time
    _add_creation_times(dump)
    return dump


def _add_parameters(dump: Dump, spare: Sequence[Document]) -> Iterator[str]:
    """Loads what admission policies take as parameters, and definitions that tell of scale. Yields each one's kind."""
    kinds = {dig(each, "spec", "paramKind", "kind") for each in dump.all(resources.VALIDATING_ADMISSION_POLICIES)}
    for document in spare:
        resource = resource_for(value := document.value)
        if resource is CUSTOM_RESOURCE_DEFINITIONS:
            dump.definitions.append(definition := canonical(resource, document))
            if definition["spec"]["names"]["kind"] in kinds:
                dump.put(resource, definition)
        elif resource and resource.kind in kinds:
            dump.put(resource, canonical(resource, document))
            yield value["kind"]
    parameters = [each for each in dump.custom_objects if each.value["kind"] in kinds]
    undefined = set(_add_custom_objects(dump, parameters))
    yield from (kind for each in parameters if (kind := each.value["kind"]) not in undefined)


def is_wanted(resource: Resource[Any], everything: bool) -> bool:
    return resource not in LEFT_OUT if everything else resource in _RELEVANT


def note_if_inactive(dump: Dump, resource: Resource[Any] | None, obj: Obj) -> bool:
    text = (LEFT_OUT.get(resource) or INERT.get(resource)) if resource else None
    if text and type(metadata := obj.get("metadata")) is dict:
        dump.notes.add(text, key_text((str(metadata.get("namespace") or ""), str(metadata.get("name")))))
    return bool(text)


def canonical(resource: Resource[Any], document: Document, pods: PodDecoder | None = None) -> Obj:
    """Decoded but not validated: what another version accepted is taken as it is."""
    value = document.value
    metadata = value.get("metadata")
    if type(metadata) is not dict or not metadata.get("name"):
        raise document.error(f"the {resource.kind} has no metadata.name")
    value = {**value, "metadata": {**metadata, "managedFields": None, "resourceVersion": None}}
    try:
        if resource not in _RELEVANT or resource is resources.CONTROLLER_REVISIONS:  # these can hold free-form data
            check_depth(value)
        obj = _decoded_leniently(resource, value, pods)
    except (Mismatch, ValueError, RecursionError) as error:
        problem = TOO_DEEP if type(error) is RecursionError else error
        raise document.error(f"{resource.kind} {metadata['name']}: {problem}") from None
    if missing := _missing_part(resource, obj):
        raise document.error(f"the {resource.kind} {metadata['name']} has no {missing}")
    if resource in _WORKLOADS and "selector" in obj["spec"]:
        obj["spec"] = {**obj["spec"], "template": with_selected_labels(obj, template_of(obj))}
        if not selector_of(obj).matches(labels_of(template_of(obj))):  # its controller would make pods for ever
            raise document.error(f"the selector of the {resource.kind} {metadata['name']} does not match its template")
    return _identified(resource, obj)


def _decoded_leniently(resource: Resource[Any], value: Obj, pods: PodDecoder | None) -> dict[str, Any]:
    """A bad value is dropped if no answer needs it. Raises `Mismatch`."""
    while True:
        try:
            return pods.decode(value) if pods and resource is PODS else decoded(resource, value)
        except Mismatch as mismatch:
            if (mended := without_bad_value(resource, value, mismatch.path[::-1])) is None:
                raise
            value = mended


def _missing_part(resource: Resource[Any], obj: Obj) -> str:
    if not all(owner["name"] for owner in obj["metadata"].get("ownerReferences", ())):
        return "name in one of its ownerReferences"
    if resource is PODS:
        return "" if obj["spec"]["containers"] else "spec.containers"
    if resource in _WORKLOADS:
        if not dig(obj, "spec", "template", "spec", "containers"):
            return "spec.template.spec.containers"
        if obj["spec"].get("selector") is None and resource is not resources.JOBS:
            return "spec.selector"
    if resource is resources.POD_DISRUPTION_BUDGETS:
        amounts = (obj["spec"].get(field, 0) for field in ("minAvailable", "maxUnavailable"))
        if not all(re.fullmatch(r"[0-9]+%?", str(amount)) for amount in amounts):
            return "number or percentage for its minAvailable or maxUnavailable"
    return ""


def _identified(resource: Resource[Any], obj: dict[str, Any]) -> Obj:
    """With what a server would have given it, for dumps that were written by hand or cleaned."""
    metadata = obj["metadata"] = dict(obj["metadata"])
    if not resource.namespaced:
        metadata.pop("namespace", None)
    elif "namespace" not in metadata:
        metadata["namespace"] = "default"
    if not metadata.get("uid"):
        metadata["uid"] = made_up_uid(resource.kind, key_of(obj))
    return obj


def _add_custom_objects(dump: Dump, documents: Iterable[Document]) -> Iterator[str]:
    """Yields the kind of each one that has no definition."""
    defined: dict[tuple[str, str], Resource[Any]] = {}
    for definition in dump.all(CUSTOM_RESOURCE_DEFINITIONS):
        spec = definition["spec"]
        if dig(spec, "conversion", "strategy") == "Webhook":
            dump.notes.add("Conversion webhooks are not called", name_of(definition))
            dump.put(CUSTOM_RESOURCE_DEFINITIONS, with_value(definition, ("spec", "conversion"), {"strategy": "None"}))
        group, plural, kind = spec["group"], spec["names"]["plural"], spec["names"]["kind"]
        defined[group, kind] = Resource(group, "", plural, kind, spec["scope"] == "Namespaced")
    for document in documents:
        value = document.value
        if (resource := defined.get((split_api_version(value["apiVersion"])[0], value["kind"]))) is None:
            yield value["kind"]
            continue
        document.check_depth()
        # Metadata is the same in every kind.
        like = resources.CONFIG_MAPS if resource.namespaced else resources.NAMESPACES
        metadata = canonical(like, document._replace(value={"metadata": value.get("metadata")}))["metadata"]
        dump.put(resource, {**value, "metadata": metadata})


def _times_in(dump: Dump) -> Iterator[str]:
    """Decoded times are all in UTC, so they sort as text."""
    for resource in (NODES, PODS, *WORKLOADS):
        for obj in dump.all(resource):
            if created := obj["metadata"].get("creationTimestamp"):
                yield created
            for condition in obj["status"].get("conditions", ()):
                yield from filter(None, (condition.get("lastHeartbeatTime"), condition.get("lastTransitionTime")))


def _add_creation_times(dump: Dump) -> None:
    for resource in dump:
        for obj in dump.all(resource):
            if not obj["metadata"].get("creationTimestamp"):
                dump.put(resource, with_metadata(obj, creationTimestamp=timestamp(dump.time)))
