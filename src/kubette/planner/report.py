"""The report: what `kubette.what_if` returns and `-o json` prints."""

from __future__ import annotations

import re
from typing import Literal, TypedDict

Verdict = Literal["safe", "unsafe", "unknown"]
Outcome = Literal["blocked", "pending", "preempted", "lost", "evicted", "deleted", "placed"]
OUTCOMES: tuple[Outcome, ...] = ("blocked", "pending", "preempted", "lost", "evicted", "deleted", "placed")
DEPARTURES = ("preempted", "lost", "evicted", "deleted")
OUT_OF_SERVICE = ("failed", "deleted", "drained", "down")  # states of a node
_AFTERMATH = re.compile(r" (?:preemption: |no new claims to deallocate|still not schedulable)")


class PodEntry(TypedDict):
    namespace: str
    name: str
    outcome: Outcome
    node: str | None
    message: str
    workload: str  # KIND/NAME of its topmost known controller, or of the pod
    existed: bool  # before the change
    cause: str  # why it is pending or blocked, in plain words
    replaces: str | None  # the name of the pod whose place it takes
    from_node: str | None  # where that pod was


class WorkloadEntry(TypedDict):
    """`before`, `lowest` and `after` count ready pods."""

    namespace: str
    workload: str  # KIND/NAME, as in a pod's entry
    kind: str
    name: str
    wanted: int
    before: int
    lowest: int
    after: int


class Hit(TypedDict):
    """A workload that a cause bears on."""

    namespace: str
    workload: str
    pods: int
    detail: str


class Cause(TypedDict):
    verdict: Verdict  # unsafe or unknown
    text: str
    remedy: str
    workloads: list[Hit]


class NodeEntry(TypedDict):
    """Amounts are by resource: CPU in thousandths, the rest in units. `before` and `after` are what pods request."""

    name: str
    zone: str
    state: str  # ready, cordoned, down, drained, upgraded, blocked, failed, deleted or added
    state_before: str  # ready, cordoned, down or absent
    labels: dict[str, str]
    allocatable: dict[str, int]
    before: dict[str, int]
    after: dict[str, int]
    untouched_pods: list[str]  # NAMESPACE/NAME of its pods that are not among the report's


class Report(TypedDict):
    verdict: Verdict
    ok: bool
    summary: str
    causes: list[Cause]
    workloads: list[WorkloadEntry]
    pods: list[PodEntry]
    pending_before: list[str]  # NAMESPACE/NAME of the pending pods that are not the change's fault
    fit: int | None
    fit_limit: str | None  # what runs out first
    added_nodes: int
    node_advice: list[str]  # which nodes would help the pods that --add-nodes leaves pending
    removable_nodes: list[str] | None
    warnings: list[str]
    question: str
    dump_time: str | None
    seed: int
    busy_nodes: dict[str, int]  # `before` and `after`: those that run more than daemons and mirror pods
    nodes: list[NodeEntry]


def full_name(entry: PodEntry) -> str:
    return f"{entry['namespace']}/{entry['name']}"


def brief(message: str) -> str:
    """A refusal without the scheduler's account of what it tried next."""
    return _AFTERMATH.split(message)[0]
