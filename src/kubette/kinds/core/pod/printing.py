"""A pod's row in `kubectl get`."""

from collections.abc import Iterable, Sequence

from kubette.api.objects import EMPTY, Obj, has_condition, is_terminating, name_of
from kubette.api.pods import is_finished, is_sidecar
from kubette.kinds.printing import age_of
from kubette.registry.strategy import Cells, since

NONE = "<none>"


def pod_cells(pod: Obj, now: float) -> Cells:
    spec, status = pod["spec"], pod["status"]
    sidecars = {container["name"] for container in spec.get("initContainers", ()) if is_sidecar(container)}
    reached, reason = _initialization(pod, sidecars)
    ready = sum(entry["ready"] for entry in reached if _has_started(entry, sidecars) and not _has_succeeded(entry))
    if not reason or has_condition(pod, "Initialized"):
        regular = status.get("containerStatuses", ())
        reached = [*(entry for entry in reached if entry["name"] in sidecars), *regular]
        running = sum(entry["ready"] and "running" in entry["state"] and not _trouble(entry) for entry in regular)
        ready += running
        reason = next(filter(None, map(_trouble, regular)), reason or _overall(pod))
        if reason == "Completed":
            failed = (entry for entry in regular if entry["state"].get("terminated", EMPTY).get("exitCode"))
            if running and has_condition(pod, "Ready"):
                reason = "Running"
            else:
                reason = next(map(_trouble, failed), "NotReady" if running else reason)
    if is_terminating(pod) and status.get("reason") == "NodeLost":
        reason = "Unknown"
    elif is_terminating(pod) and not is_finished(pod):
        reason = "Terminating"
    gates = spec.get("readinessGates", ())
    return [
        name_of(pod),
        f"{ready}/{len(spec['containers']) + len(sidecars)}",
        reason,
        _restarts(reached, now),
        age_of(pod, now),
        status.get("podIP", NONE),
        spec.get("nodeName", NONE),
        status.get("nominatedNodeName", NONE),
        f"{sum(has_condition(pod, gate['conditionType']) for gate in gates)}/{len(gates)}" if gates else NONE,
    ]


def _overall(pod: Obj) -> str:
    status = pod["status"]
    conditions = status.get("conditions", ())
    if any(each["type"] == "PodScheduled" and each.get("reason") == "SchedulingGated" for each in conditions):
        return "SchedulingGated"
    return str(status.get("reason") or status.get("phase", ""))


def _trouble(entry: Obj) -> str:
    """Why a container is waiting, or how it ended."""
    if reason := entry["state"].get("waiting", EMPTY).get("reason"):
        return str(reason)
    return _ending(entry["state"]["terminated"]) if "terminated" in entry["state"] else ""


def _ending(ended: Obj) -> str:
    return ended.get("reason") or (
        f"Signal:{ended['signal']}" if "signal" in ended else f"ExitCode:{ended['exitCode']}"
    )


def _has_succeeded(entry: Obj) -> bool:
    return bool(entry["state"].get("terminated", EMPTY).get("exitCode") == 0)


def _has_started(entry: Obj, sidecars: set[str]) -> bool:
    return entry["name"] in sidecars and bool(entry.get("started"))


def _initialization(pod: Obj, sidecars: set[str]) -> tuple[Sequence[Obj], str]:
    """The statuses of init containers up to the one that the pod waits for, and what to say of that one."""
    entries = pod["status"].get("initContainerStatuses", ())
    for index, entry in enumerate(entries):
        ended, waiting = entry["state"].get("terminated"), entry["state"].get("waiting", EMPTY).get("reason")
        if _has_succeeded(entry) or _has_started(entry, sidecars):
            continue
        progress = f"{index}/{len(pod['spec'].get('initContainers', ()))}"
        detail = _ending(ended) if ended else waiting if waiting not in (None, "PodInitializing") else progress
        return entries[: index + 1], f"Init:{detail}"
    return entries, ""


def _restarts(entries: Iterable[Obj], now: float) -> str:
    count, last = 0, ""
    for entry in entries:
        count += entry["restartCount"]
        last = max(last, entry["lastState"].get("terminated", EMPTY).get("finishedAt") or "")
    return f"{count} ({since(last, now)} ago)" if count and last else str(count)


def pod_row_conditions(pod: Obj) -> Sequence[Obj]:
    if not is_finished(pod):
        return ()
    phase = pod["status"]["phase"]
    message = "The pod has completed successfully." if phase == "Succeeded" else "The pod failed."
    return [{"type": "Completed", "status": "True", "reason": phase, "message": message}]


def template_cells(template: Obj | None) -> list[str]:
    """The Containers and Images columns of a workload."""
    containers = template["spec"]["containers"] if template else ()
    return [",".join(container.get(key, "") for container in containers) for key in ("name", "image")]


def labels_text(labels: Obj | None) -> str:
    return ",".join(f"{key}={value}" for key, value in sorted((labels or EMPTY).items())) or NONE
