"""What the text and the page both say, worked out once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from kubette.planner.dumps.notes import counted
from kubette.planner.report import DEPARTURES, Hit, PodEntry, Report, WorkloadEntry, full_name


class Move(NamedTuple):
    """A pod that left and the one that takes its place, or either alone."""

    old: PodEntry | None
    new: PodEntry | None

    @property
    def entry(self) -> PodEntry:
        found = self.new or self.old
        assert found is not None
        return found

    @property
    def source(self) -> str:
        return (self.old["node"] if self.old else self.entry["from_node"]) or ""

    @property
    def target(self) -> str:
        return (self.new["node"] or "") if self.new else ""

    @property
    def action(self) -> str:
        """An outcome, or "moved"."""
        if self.new and self.new["outcome"] == "placed" and self.source:
            return "preempted" if self.old and self.old["outcome"] == "preempted" else "moved"
        return self.entry["outcome"]

    @property
    def route(self) -> str:
        if self.action == "blocked":
            return f"stays on {self.source}"
        target = self.target or ("pending" if self.new else "gone")
        return f"{self.source or 'new'} -> {target}"


def moves_by_workload(report: Report) -> dict[tuple[str, str], list[Move]]:
    """The worst workload first. Pods that were pending before are left out."""
    earlier = set(report["pending_before"])
    departures = {full_name(pod): pod for pod in reversed(report["pods"]) if pod["outcome"] in DEPARTURES}
    moves = [
        Move(departures.get(f"{pod['namespace']}/{pod['replaces']}") if pod["replaces"] else None, pod)
        for pod in report["pods"]
        if pod["outcome"] == "placed" or (pod["outcome"] == "pending" and full_name(pod) not in earlier)
    ]
    paired = {id(move.old) for move in moves}
    alone = (pod for pod in report["pods"] if pod["outcome"] in ("blocked", *DEPARTURES) and id(pod) not in paired)
    groups: dict[tuple[str, str], list[Move]] = {}
    for move in (*(Move(pod, None) for pod in alone), *moves):
        groups.setdefault((move.entry["namespace"], move.entry["workload"]), []).append(move)
    harmed = {key_of(hit) for cause in report["causes"] for hit in cause["workloads"]}
    rank = {key_of(each): index for index, each in enumerate(report["workloads"])}
    return {key: groups[key] for key in sorted(groups, key=lambda key: (key not in harmed, rank.get(key, -1)))}


def key_of(entry: Hit | WorkloadEntry | PodEntry) -> tuple[str, str]:
    return entry["namespace"], entry["workload"]


def title_of(key: tuple[str, str]) -> str:
    kind, _, name = key[1].partition("/")
    return f"{kind} {key[0]}/{name}"


def readiness(workload: WorkloadEntry | None) -> str:
    if workload is None:
        return ""
    if not workload["wanted"]:
        return "none wanted"
    text = f"{workload['after']:,} of {workload['wanted']:,} ready"
    is_dip = workload["lowest"] < min(workload["after"], workload["before"])
    return f"{text}, {workload['lowest']:,} at the lowest" if is_dip else text


def hit_text(hit: Hit, workload: WorkloadEntry | None) -> str:
    return "; ".join(filter(None, (readiness(workload), hit["detail"]))) or counted(hit["pods"], "pod")


def earlier_causes(report: Report) -> dict[str, list[str]]:
    """The pods that were pending before, by cause."""
    earlier, found = set(report["pending_before"]), dict[str, list[str]]()
    for pod in report["pods"]:
        if pod["outcome"] == "pending" and full_name(pod) in earlier:
            found.setdefault(pod["cause"], []).append(full_name(pod))
    return found


def provenance(report: Report, sources: Sequence[str]) -> str:
    when = f"as of {report['dump_time']}" if report["dump_time"] else "which states no time"
    return f"Dump: {', '.join(sources)}, {when}. Seed: {report['seed']}."


def tone_of(report: Report) -> Literal["safe", "unsafe", "unknown", "neutral"]:
    """It is no good news that nothing fits, or that no node can go, although neither does harm."""
    is_fruitless = report["fit"] == 0 or report["removable_nodes"] == [] or bool(report["node_advice"])
    return "neutral" if report["ok"] and is_fruitless else report["verdict"]
