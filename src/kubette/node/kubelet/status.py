"""A pod's status as a kubelet reports it, from what its worker knows."""

from __future__ import annotations

import functools
import hashlib
from typing import Any

from kubette.api import types
from kubette.api.errors import quote
from kubette.api.objects import EMPTY, Obj, dig
from kubette.api.times import timestamp
from kubette.api.types import Pod
from kubette.node.kubelet.container import Container
from kubette.node.kubelet.pod_worker import PodWorker, host_addresses
from kubette.node.kubelet.runtime import KILLED

Verdict = tuple[str, str, str]  # a condition's status, reason and message
_TRUE: Verdict = ("True", "", "")
_OWN_CONDITIONS = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
_NEVER_RAN = {
    "exitCode": KILLED,
    "reason": "ContainerStatusUnknown",
    "message": "The container could not be located when the pod was terminated",
    "startedAt": None,
    "finishedAt": None,
}
_STATUS_LISTS = {
    "initContainerStatuses": ("init", "sidecar"),
    "containerStatuses": ("main",),
    "ephemeralContainerStatuses": ("ephemeral",),
}


def pod_status(worker: PodWorker, now: float) -> Obj:
    """Fields and conditions that belong to others are kept."""
    pod, phase = worker.pod, _phase(worker)
    status: dict[str, Any] = {**pod.get("status", EMPTY), "phase": phase, "startTime": timestamp(worker.start_time)}
    if generation := pod["metadata"].get("generation"):
        status["observedGeneration"] = generation
    if worker.failure and worker.stopped:
        status["reason"], status["message"] = worker.failure
    if not worker.admitted and worker.failure:
        return status
    status["conditions"] = _conditions(worker, phase, timestamp(now))
    status["hostIP"], status["hostIPs"] = host_addresses(worker.node)
    ip = worker.ip if worker.sandbox.ip is None else worker.sandbox.ip
    if ip and ip != status.get("podIP"):
        status["podIP"], status["podIPs"] = ip, [{"ip": ip}]
    for field, roles in _STATUS_LISTS.items():
        if containers := worker.with_role(*roles):
            if roles == ("main",):
                containers.sort(key=lambda container: container.name)
            status[field] = [container.as_found or _container_status(container, worker) for container in containers]
    return status


def _phase(worker: PodWorker) -> str:
    main = worker.with_role("main")
    if worker.stopped:
        return "Succeeded" if not worker.failure and all(each.has_succeeded for each in main) else "Failed"
    if dig(worker.pod, "status", "phase") == "Running":
        return "Running"
    begun = all(each.ended or each.previous or (each.instance and not each.waiting) for each in main)
    return "Running" if begun else "Pending"


def _container_status(container: Container, worker: PodWorker) -> Obj:
    last = container.previous
    state: Obj
    if container.waiting and not worker.stopped:
        state, last = {"waiting": container.waiting}, container.ended or last
    elif container.instance:
        state = {"running": {"startedAt": timestamp(container.instance.started_at)}}
    elif container.ended:
        state = {"terminated": container.ended}
    elif worker.stopped and (worker.initialized or container.role == "init"):
        state = {"terminated": _NEVER_RAN}
    else:
        state = {"waiting": {"reason": worker.starting_reason}}
    has_run = container.attempt >= 0
    image = container.image if has_run else container.spec.get("image", "")
    status = {
        "name": container.name,
        "state": state,
        "lastState": {"terminated": last} if last else {},
        "ready": container.has_succeeded if container.role == "init" else container.ready,
        "restartCount": max(container.attempt, 0),
        "image": image,
        "imageID": (container.image_id or _image_id(image)) if has_run else "",
        "started": container.started,
    }
    if container.container_id:
        status["containerID"] = container.container_id
    if has_run and container.role != "ephemeral":
        if requests := container.resources.get("requests"):
            status["allocatedResources"] = requests
        status["resources"] = container.resources
    if mounts := container.spec.get("volumeMounts"):
        status["volumeMounts"] = [_mount_status(mount) for mount in mounts]
    return status


def _mount_status(mount: types.VolumeMount) -> Obj:
    status = {"name": mount["name"], "mountPath": mount["mountPath"]}
    return status | {"readOnly": True, "recursiveReadOnly": "Disabled"} if mount.get("readOnly") else status


@functools.lru_cache(maxsize=1024)
def _image_id(image: str) -> str:
    return image if "@" in image else f"sha256:{hashlib.sha256(image.encode()).hexdigest()}"


def _conditions(worker: PodWorker, phase: str, now: str) -> list[Obj]:
    old = {condition["type"]: condition for condition in dig(worker.pod, "status", "conditions") or ()}
    containers_ready = _containers_ready(worker, phase)
    sandbox_ready = _TRUE if worker.mounted and not worker.stopped else ("False", "", "")
    ready = _gates_passed(worker.pod, old) if containers_ready is _TRUE else containers_ready
    verdicts = (sandbox_ready, _initialized(worker, phase), ready, containers_ready, _TRUE)
    own = dict(zip(_OWN_CONDITIONS, verdicts, strict=True))
    if worker.resize_pending and not worker.stopped:
        own["PodResizePending"] = ("True", *worker.resize_pending)
    conditions = [each for kind, each in old.items() if kind not in own and kind != "PodResizePending"]
    generation = worker.pod["metadata"].get("generation")
    for kind, verdict in own.items():
        before = old.get(kind, EMPTY)
        since = before.get("lastTransitionTime") if before.get("status") == verdict[0] else None
        conditions.append(_condition(kind, verdict, since or now, generation))
    return conditions


@functools.lru_cache(maxsize=256)
def _condition(kind: str, verdict: Verdict, since: str, generation: int | None) -> Obj:
    """Pods that start in the same second share their conditions."""
    status, reason, message = verdict
    optional = {"observedGeneration": generation, "reason": reason, "message": message}
    condition = {"type": kind, "status": status, "lastProbeTime": None, "lastTransitionTime": since}
    return condition | {key: value for key, value in optional.items() if value}


def _initialized(worker: PodWorker, phase: str) -> Verdict:
    incomplete = [
        each.name
        for each in worker.with_role("init", "sidecar")
        if not (worker.initialized or (each.started if each.role == "sidecar" else each.has_succeeded))
    ]
    if incomplete:
        return "False", "ContainersNotInitialized", f"containers with incomplete status: [{' '.join(incomplete)}]"
    return ("True", "PodCompleted", "") if phase == "Succeeded" else _TRUE


def _containers_ready(worker: PodWorker, phase: str) -> Verdict:
    if worker.stopped:
        return "False", "PodCompleted" if phase == "Succeeded" else "PodFailed", ""
    if unready := [each.name for each in worker.with_role("sidecar", "main") if not each.ready]:
        return "False", "ContainersNotReady", f"containers with unready status: [{' '.join(unready)}]"
    return _TRUE


def _gates_passed(pod: Pod, conditions: dict[str, Obj]) -> Verdict:
    problems = []
    for gate in pod["spec"].get("readinessGates", ()):
        name = quote(gate["conditionType"])
        if (condition := conditions.get(gate["conditionType"])) is None:
            problems.append(f"corresponding condition of pod readiness gate {name} does not exist.")
        elif condition["status"] != "True":
            problems.append(f'the status of pod readiness gate {name} is not "True", but {condition["status"]}')
    return ("False", "ReadinessGatesNotReady", ", ".join(problems)) if problems else _TRUE
