"""Says, for a failed test or wait, what is wrong in the cluster."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

from kubette.api.objects import Obj, condition_of, dig, key_of, key_text
from kubette.api.pods import is_ready
from kubette.cluster.wiring.parts import Parts

SHOWN = 15


def state_of(obj: Obj) -> str:
    import yaml

    metadata = {key: obj["metadata"][key] for key in ("deletionTimestamp", "finalizers") if key in obj["metadata"]}
    body = {"status": obj["status"]} if "status" in obj else {key: obj[key] for key in obj if key != "metadata"}
    if obj["kind"] == "Secret" and "data" in body:
        body["data"] = sorted(body["data"])
    text = yaml.safe_dump({"metadata": metadata, **body} if metadata else body, sort_keys=False)
    return textwrap.indent(text[:4000].rstrip(), "  ")


def report(parts: Parts) -> list[str]:
    """Sections on pending and unready pods and on warning events, where there are any."""
    cache = parts.store.cache
    pending = [pod for pod in cache.list("pods") if dig(pod, "status", "phase") == "Pending"]
    started = [pod for pod in cache.list("pods") if dig(pod, "status", "phase") in ("Running", "Failed")]
    unready = [pod for pod in started if not is_ready(pod)]
    warnings = [event for event in cache.list("events") if event.get("type") == "Warning"]
    warnings.sort(key=lambda event: int(event["metadata"]["resourceVersion"]))
    return [
        *section("Pending pods", [f"{key_text(key_of(pod))}: {_why_pending(pod)}" for pod in pending]),
        *section("Pods that are not ready", [f"{key_text(key_of(pod))}: {_why_unready(pod)}" for pod in unready]),
        *section("Warning events", [_event_line(event) for event in warnings]),
    ]


def outlook(parts: Parts) -> str:
    scope = parts.scope
    if busy := scope.activity.describe():
        return "\n".join(section("Still busy", list(dict.fromkeys(busy))))
    if (due := scope.clock.next_due()) is None:
        return "The cluster is at rest, with no timer set."
    return f"The cluster is at rest. Its next timer is due in {due - scope.now():.0f} s, and advance() skips ahead."


def section(title: str, lines: Sequence[str]) -> list[str]:
    """The last few lines under a title."""
    shown = f" (the last {SHOWN} of {len(lines)})" if len(lines) > SHOWN else ""
    return [f"{title}{shown}:", *(f"  {line}" for line in lines[-SHOWN:])] if lines else []


def _why_pending(pod: Obj) -> str:
    if "nodeName" not in pod["spec"]:
        scheduled = condition_of(pod, "PodScheduled")
        return _reason(scheduled) if scheduled else "no scheduler has looked at it"
    for status in (*pod["status"].get("initContainerStatuses", ()), *pod["status"].get("containerStatuses", ())):
        if waiting := dig(status, "state", "waiting"):
            return f"container {status['name']}: {_reason(waiting)}"
    return f"not started on {pod['spec']['nodeName']}"


def _why_unready(pod: Obj) -> str:
    for status in (*pod["status"].get("initContainerStatuses", ()), *pod["status"].get("containerStatuses", ())):
        waiting, ended = dig(status, "state", "waiting"), dig(status, "state", "terminated")
        if waiting:
            return f"container {status['name']}: {_reason(waiting)}"
        if ended and ended.get("exitCode"):
            return f"container {status['name']} exited with {ended['exitCode']}: {_reason(ended)}"
    return _reason(pod["status"]) or _reason(condition_of(pod, "Ready") or {})


def _reason(record: Obj) -> str:
    return ": ".join(record[key] for key in ("reason", "message") if record.get(key))


def _event_line(event: Obj) -> str:
    subject, count = event["involvedObject"], event.get("count", 1)
    return f"{subject.get('kind', '')} {subject.get('name', '')}: {_reason(event)}" + (
        f" (x{count})" if count > 1 else ""
    )
