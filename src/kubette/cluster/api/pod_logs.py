"""Reads the log of a pod, or of the pod that stands for a workload."""

from __future__ import annotations

import contextlib
from typing import Any, cast

from kubette.api import errors
from kubette.api.client import Client
from kubette.api.errors import InputError
from kubette.api.objects import Obj, annotations_of, dig, is_terminating, name_of
from kubette.api.resource import Resource
from kubette.api.resources import PODS
from kubette.api.selectors import Selector
from kubette.api.streams import LogOptions, NodeStreams
from kubette.api.types import Pod

DEFAULT_CONTAINER_ANNOTATION = "kubectl.kubernetes.io/default-container"
_PHASES = ("Pending", "Unknown", "Failed", "Running", "Succeeded")  # a pod in a later phase is preferred


async def pod_of(client: Client, resource: Resource[Any], namespace: str, name: str) -> Obj:
    obj: Obj = await client.get(resource, namespace, name)
    if resource == PODS:
        return obj
    if not isinstance(selector := dig(obj, "spec", "selector"), dict):
        raise InputError(f"a {resource.kind} has no pod selector: name a pod, or a workload such as a Job")
    structured = selector.keys() & {"matchLabels", "matchExpressions"}
    labels = Selector.from_spec(selector) if structured else Selector.from_labels(selector)
    if not (pods := await client.list(PODS, namespace, labels=str(labels))):
        raise errors.NotFound(404, "NotFound", f"{resource.singular}/{name} has no pods")
    return max(pods, key=_preference)


def _preference(pod: Obj) -> tuple[object, ...]:
    return not is_terminating(pod), _PHASES.index(pod["status"]["phase"]), pod["metadata"]["creationTimestamp"]


async def read(streams: NodeStreams, pod: Obj, container: str | None, *, previous: bool) -> str:
    spec = pod["spec"]
    names = [
        each["name"]
        for field in ("containers", "initContainers", "ephemeralContainers")
        for each in spec.get(field, ())
    ]
    container = container or annotations_of(pod).get(DEFAULT_CONTAINER_ANNOTATION, names[0])
    if container not in names:
        raise errors.bad_request(f"container {container} is not valid for pod {name_of(pod)}")
    if "nodeName" not in spec:
        return ""
    async with contextlib.aclosing(
        await streams.logs(cast(Pod, pod), container, LogOptions(previous=previous))
    ) as chunks:
        return b"".join([chunk async for chunk in chunks]).decode(errors="replace").removesuffix("\n")
