"""Writes the report on a simulation that has come to rest."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence

from kubette.api.objects import Obj, key_of, key_text, name_of, namespace_of
from kubette.api.pods import node_name_of
from kubette.api.resources import PODS
from kubette.api.times import timestamp
from kubette.planner.changes import add_nodes as growing
from kubette.planner.changes import edit
from kubette.planner.changes import fit as fitting
from kubette.planner.changes.questions import Change
from kubette.planner.dumps.dump import TIMELESS, is_daemon
from kubette.planner.dumps.notes import counted, some
from kubette.planner.report import DEPARTURES, OUTCOMES, Cause, PodEntry, Report, Verdict, WorkloadEntry
from kubette.planner.simulation.cluster import Simulation
from kubette.planner.simulation.outcomes import PodResult
from kubette.planner.simulation.usage import Usage, final_usage, node_entries
from kubette.planner.simulation.workloads import Workload
from kubette.planner.verdict.advice import node_advice
from kubette.planner.verdict.gaps import unknown_causes
from kubette.planner.verdict.harm import Harm
from kubette.planner.verdict.pending import PendingCauses


async def report_on(simulation: Simulation, change: Change, before: Usage) -> Report:
    simulation.progress("Writing the report", 0, 0)
    dump, causes = simulation.dump, PendingCauses(simulation)
    everything = [
        result._replace(cause=causes.of(result.pod)) if result.outcome == "pending" and not result.cause else result
        for result in simulation.final_results()
    ]
    was_pending = simulation.outcomes.pending_before
    results = [result for result in everything if result.outcome != "pending" or result.uid not in was_pending]
    earlier = [result for result in everything if result.outcome == "pending" and result.uid in was_pending]
    touched = _touched(simulation, results)
    harm = Harm(simulation, results, touched)
    _note_surprises(simulation, results)
    workloads = sorted(map(simulation.workloads.entry, touched), key=_worst_first)
    pods = sorted(
        _entries(simulation, everything), key=lambda e: (OUTCOMES.index(e["outcome"]), e["namespace"], e["name"])
    )
    after = final_usage(simulation)
    nodes = list(node_entries(simulation, before, after, {result.uid for result in everything}))
    queued = [entry.pod.obj for entry in simulation.engine.parts.queue.entries.values()]
    advice = node_advice(simulation, queued, change.lost_zones, change.open_pool) if change.open_pool and queued else []
    await fitting.try_cron_jobs(simulation, change.cron_jobs)
    await edit.create_prerequisites(simulation, change.prerequisites)
    fit = await fitting.fit(simulation, change.fit) if change.fit else None
    found: list[Cause] = [*harm.causes(), *unknown_causes(dump, change, results)]
    verdict: Verdict = found[0]["verdict"] if found else "safe"
    sentences = list(_answers(simulation, change, fit, is_enough=not queued))
    if harm.sentences or found or everything or not sentences:
        sentences += harm.sentences or [_all_clear(verdict, results, len(earlier))]
    return {
        "verdict": verdict,
        "ok": verdict == "safe",
        "summary": " ".join(sentences),
        "causes": found,
        "workloads": workloads,
        "pods": pods,
        "pending_before": sorted(key_text(key_of(result.pod)) for result in earlier),
        "fit": fit.copies if fit else None,
        "fit_limit": fit.limit if fit else None,
        "added_nodes": len(dump.added_nodes),
        "node_advice": advice,
        "removable_nodes": list(simulation.shrunk) if change.shrink else None,
        "warnings": simulation.notes.lines(),
        "question": str(change.question),
        "dump_time": None if dump.time == TIMELESS else timestamp(dump.time),
        "seed": change.question.seed,
        "busy_nodes": {"before": len(before.busy_nodes), "after": len(after.busy_nodes)},
        "nodes": nodes,
    }


def _touched(simulation: Simulation, results: Sequence[PodResult]) -> list[Workload]:
    workloads = simulation.workloads
    return list(
        dict.fromkeys(filter(None, (*(workloads.of(result.pod) for result in results), *workloads.respecified())))
    )


def _worst_first(entry: WorkloadEntry) -> tuple[float, float, str, str]:
    after, lowest = (
        ready / entry["wanted"] if entry["wanted"] else math.inf for ready in (entry["after"], entry["lowest"])
    )
    return after, lowest, entry["namespace"], entry["workload"]


def _note_surprises(simulation: Simulation, results: Sequence[PodResult]) -> None:
    """What is not unsafe, but is not what one would expect either."""
    dump, notes, workloads = simulation.dump, simulation.notes, simulation.workloads
    containers: dict[tuple[Workload | None, bool], int] = {}
    for pod, outcome, *_ in results:
        if outcome == "placed" and simulation.node_states.get(node_name_of(pod)) == "drained" and not is_daemon(pod):
            notes.add("They tolerate the cordon, and come back to a drained node", key_text(key_of(pod)))
        if outcome == "placed" or (outcome == "deleted" and key_of(pod) in dump[PODS]):
            spec, owner = pod["spec"], dump.controller(pod) if outcome == "deleted" else None
            if outcome == "placed" or (owner and _containers(spec) > _containers(owner["spec"]["template"]["spec"])):
                containers[workloads.of(pod), outcome == "placed"] = _containers(spec)
    for (workload, is_new), count in containers.items():
        if workload and not is_new and containers.get((workload, True), count) < count:
            text = "Their old pods have containers that a webhook added, and those of the new template lack them here"
            notes.add(text, f"{workload.namespace}/{workload.label}")


def _containers(spec: Obj) -> int:
    return len(spec["containers"]) + len(spec.get("initContainers", ()))


def _entries(simulation: Simulation, results: Sequence[PodResult]) -> Iterator[PodEntry]:
    """Pairs each new pod with one of its workload that left: that of its name, or else the next in turn."""
    label_of, repacked = simulation.workloads.label_of, simulation.dump.repacked
    by_name: dict[tuple[str, str], Obj] = {}
    in_turn: defaultdict[tuple[str, ...], deque[Obj]] = defaultdict(deque)

    def group(pod: Obj) -> tuple[str, ...]:
        return namespace_of(pod), label_of(pod), node_name_of(pod) if is_daemon(pod) else ""

    arrivals = {key_of(result.pod) for result in results if result.outcome in ("placed", "pending")}
    for result in results:
        if result.outcome in DEPARTURES and result.uid not in simulation.stranded:
            if key_of(result.pod) in arrivals:
                by_name.setdefault(key_of(result.pod), result.pod)
            elif not label_of(result.pod).startswith("StatefulSet/"):
                in_turn[group(result.pod)].append(result.pod)
    for pod, outcome, message, cause, _ in results:
        uid, replaces, from_node = pod["metadata"].get("uid", ""), None, None
        if uid in repacked:
            from_node, message = repacked[uid], message or f"it was on {repacked[uid]}"
        elif outcome in ("placed", "pending") and simulation.outcomes.is_made_by_change(uid):
            queue = in_turn[group(pod)]
            if old := by_name.get(key_of(pod)) or (queue.popleft() if queue else None):
                replaces, from_node = name_of(old), node_name_of(old) or None
        yield {
            "namespace": namespace_of(pod),
            "name": name_of(pod),
            "outcome": outcome,
            "node": None if outcome == "pending" else node_name_of(pod) or None,
            "message": message,
            "workload": label_of(pod),
            "existed": not simulation.outcomes.is_made_by_change(uid),
            "cause": cause,
            "replaces": replaces,
            "from_node": from_node,
        }


def _answers(simulation: Simulation, change: Change, fit: fitting.Fit | None, *, is_enough: bool) -> Iterator[str]:
    """To the questions that ask for a number."""
    if change.pools:
        yield growing.growth_text(
            len(simulation.dump.added_nodes), is_fewest=bool(change.open_pool), is_enough=is_enough
        )
    if change.shrink:
        names = list(simulation.shrunk)
        share = f"{len(names):,} of {counted(len(change.shrink), 'node')} can be removed"
        yield f"{share}: {some(names)}." if names else f"{share}."
    if fit:
        copies = "1 more copy fits" if fit.copies == 1 else f"{fit.copies:,} more copies fit"
        yield f"{copies}. What runs out first: {fit.limit}."


def _all_clear(verdict: Verdict, results: Sequence[PodResult], pending_before: int) -> str:
    if verdict == "unknown":
        return "Nothing unsafe was seen, but the answer rests on something that the planner could not see."
    if victims := sum(result.outcome == "preempted" for result in results):
        return f"Nothing is left pending, but {counted(victims, 'pod')} would be preempted."
    if pending_before:
        return f"Nothing is pending or blocked, apart from {counted(pending_before, 'pod')} from before."
    return "Nothing is left pending or blocked." if results else "Nothing moves, and nothing is pending."
