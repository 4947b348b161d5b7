"""The report: what `kubette.what_if` returns and `-o json` prints. Its keys are kept for good."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Literal, TypedDict

from kubette.planner.dumps.notes import counted

Outcome = Literal["blocked", "pending", "preempted", "lost", "evicted", "deleted", "placed"]
OUTCOMES: tuple[Outcome, ...] = ("blocked", "pending", "preempted", "lost", "evicted", "deleted", "placed")
_AFTERMATH = re.compile(r" (?:preemption: |no new claims to deallocate|still not schedulable)")
STUCK = ("blocked", "pending")


class PodEntry(TypedDict):
    namespace: str
    name: str
    outcome: Outcome
    node: str | None
    message: str
    workload: str  # KIND/NAME of its topmost known controller, or of the pod


class NodeEntry(TypedDict):
    """Amounts are by resource: CPU in thousandths, the rest in units. `before` and `after` are what pods request."""

    name: str
    zone: str
    state: str  # ready, cordoned, down, drained, upgraded, blocked, failed, deleted or added
    labels: dict[str, str]
    allocatable: dict[str, int]
    before: dict[str, int]
    after: dict[str, int]


class Report(TypedDict):
    ok: bool
    pods: list[PodEntry]
    fit: int | None
    warnings: list[str]
    question: str
    summary: str
    fit_limit: str | None  # what runs out first
    added_nodes: int
    busy_nodes: dict[str, int]  # `before` and `after`: those that run more than daemons and mirror pods
    nodes: list[NodeEntry]


def in_order(entries: Iterable[PodEntry]) -> list[PodEntry]:
    """The worst first."""
    return sorted(entries, key=lambda each: (OUTCOMES.index(each["outcome"]), each["namespace"], each["name"]))


def tally(entries: Iterable[PodEntry]) -> dict[str, int]:
    counts = Counter(entry["outcome"] for entry in entries)
    return {outcome: counts[outcome] for outcome in OUTCOMES if counts[outcome]}


def verdict(counts: Mapping[str, int]) -> str:
    stuck = [
        f"{counted(count, 'pod')} {words}"
        for outcome, words in (("blocked", "cannot be evicted"), ("pending", "would be left pending"))
        if (count := counts.get(outcome))
    ]
    if stuck:
        return f"{', and '.join(stuck)}."
    if victims := counts.get("preempted"):
        return f"Nothing is left pending, but {counted(victims, 'pod')} would be preempted."
    return "Nothing is left pending or blocked." if counts else "Nothing moves, and nothing is pending."


def brief(message: str) -> str:
    """A refusal without the scheduler's account of what it tried next."""
    return _AFTERMATH.split(message)[0]


def grouped(entries: Iterable[PodEntry]) -> list[list[PodEntry]]:
    """By outcome and workload, the worst and then the largest first."""
    groups: dict[tuple[str, str, str], list[PodEntry]] = {}
    for entry in entries:
        groups.setdefault((entry["outcome"], entry["namespace"], entry["workload"]), []).append(entry)
    return sorted(groups.values(), key=lambda group: (OUTCOMES.index(group[0]["outcome"]), -len(group)))
