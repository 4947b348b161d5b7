"""Answers a question: loads the dump, makes the change, lets the cluster come to rest, and reports."""

from __future__ import annotations

import asyncio
import gc
import math
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from kubette.api.errors import InputError
from kubette.api.objects import dig, uid_of, with_value
from kubette.api.pods import is_active, node_name_of
from kubette.api.resources import JOBS, NODES, PODS
from kubette.cluster.wiring.loops import new_loop
from kubette.formats.files import FilePath
from kubette.planner.changes import add_nodes as growing
from kubette.planner.changes import drain as draining
from kubette.planner.changes import edit, node_failure
from kubette.planner.changes import fit as fitting
from kubette.planner.changes.questions import Change, Question
from kubette.planner.dumps.assumptions import complete
from kubette.planner.dumps.dump import Dump, is_tied_to_node, template_of
from kubette.planner.dumps.loading import load_dump
from kubette.planner.dumps.reading import Progress, silent
from kubette.planner.report import STUCK, Report, tally, verdict
from kubette.planner.simulation.cluster import Simulation
from kubette.planner.simulation.replacements import unplaced
from kubette.planner.simulation.usage import Usage, final_usage, node_entries
from kubette.scheduler.config.loading import SchedulerConfig, default_config, load_config

Paths = FilePath | Sequence[FilePath]
Texts = str | Sequence[str]


def what_if(
    dump: Paths,
    *,
    apply: Paths = (),
    delete: Paths = (),
    scale: Texts | Mapping[str, int] = (),
    drain: Texts = (),
    one_by_one: bool = False,
    fail: Texts = (),
    fit: Paths = (),
    add_nodes: Paths = (),
    scheduler_config: FilePath | Mapping[str, Any] | None = None,
    repack: bool = False,
    namespace: str = "",
    seed: int = 0,
) -> Report:
    """What `kubette plan -o json` would print, as a dict.

    Each keyword is the flag of its name, with one value or a list. Bad input raises `InputError`.
    """
    scalings = [f"{name}={count}" for name, count in scale.items()] if isinstance(scale, Mapping) else scale
    question = Question(
        apply=_listed(apply),
        delete=_listed(delete),
        scale=_listed(scalings),
        drain=_listed(drain),
        one_by_one=one_by_one,
        fail=_listed(fail),
        fit=_listed(fit),
        add_nodes=_listed(add_nodes),
        scheduler_config=scheduler_config,
        repack=repack,
        namespace=namespace,
        seed=seed,
    )
    if not _is_in_loop():
        return answer(_listed(dump), question)
    with ThreadPoolExecutor(1) as thread:  # this one's loop is taken, as in a notebook
        return thread.submit(answer, _listed(dump), question).result()


def _is_in_loop() -> bool:
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False


def _listed(given: Any) -> list[Any]:
    items = list(given) if isinstance(given, list | tuple) else [] if given is None else [given]
    for item in items:
        if not isinstance(item, str | os.PathLike):
            raise InputError(f"expected a name or a path, or a list of them, not {type(item).__name__}")
    return items


def answer(paths: Sequence[FilePath], question: Question, progress: Progress = silent) -> Report:
    if not paths:
        raise InputError("there is no dump to read")
    if [*paths, *question.apply, *question.delete, *question.fit, *question.add_nodes].count("-") > 1:
        raise InputError("only one file can come from standard input")
    config = config_of(question.scheduler_config)
    dump = load_dump(paths, progress=progress)
    progress("Completing the dump", 0, 0)
    change = Change(question, dump)
    complete(dump, [each.obj for each in (*change.apply, *change.fit)])
    if not dump[NODES]:
        dump.notes.add("The dump has no nodes")
    for job in dump.all(JOBS):  # time passes here only to let controllers act
        dump.put(JOBS, with_value(job, ("spec", "activeDeadlineSeconds"), None))
    before = Usage(dump.all(PODS))
    if question.repack:
        _unplace_all(dump, config)
    with asyncio.Runner(loop_factory=new_loop) as runner:
        return runner.run(_search(dump, change, before, progress))


def config_of(given: FilePath | Mapping[str, Any] | None) -> SchedulerConfig:
    return default_config() if given is None else load_config(given)


def _unplace_all(dump: Dump, config: SchedulerConfig) -> None:
    names = {profile.name for profile in config.profiles}
    for pod in dump.all(PODS):
        if not is_active(pod) or ("", node_name_of(pod)) not in dump[NODES] or is_tied_to_node(pod):
            continue
        owner = dump.controller(pod)
        if pod["spec"]["schedulerName"] in names and not (owner and dig(template_of(owner), "spec", "nodeName")):
            dump.repacked[uid_of(pod)] = node_name_of(pod)
            dump.put(PODS, unplaced(pod))


async def _search(dump: Dump, change: Change, before: Usage, progress: Progress) -> Report:
    is_open = any(pool.size is None for pool in change.pools)

    async def attempt(count: int) -> tuple[Report, growing.Need]:
        def told(step: str, done: int, total: int) -> None:
            progress(f"With {count:,} new: {step}" if is_open else step, done, total)

        if count:
            gc.collect()  # the last attempt's cluster
        grown, sought = dump.copy(), []
        for template, size in change.pools:
            names = growing.add_nodes(grown, template, count if size is None else size)
            sought += names if size is None else []
        simulation = Simulation(grown, change, told)
        async with simulation.running():
            await _make(simulation, change)
            need = growing.need_of(simulation, sought)
            return await _report(simulation, change, before), need

    return await growing.fewest(attempt) if is_open else (await attempt(0))[0]


async def _make(simulation: Simulation, change: Change) -> None:
    simulation.outcomes.begin_change(simulation.notes)
    if not change:
        _note_preemptors(simulation)
        return
    simulation.progress("Making the change", 0, 0)
    if not change.question.one_by_one:
        await draining.cordon(simulation, change.drain)
    await edit.delete(simulation, change.delete)
    await node_failure.fail(simulation, change.fail)
    await edit.apply(simulation, change.apply)
    await edit.scale(simulation, change.scale)
    await simulation.rest()
    await (draining.drain_one_by_one if change.question.one_by_one else draining.drain_together)(
        simulation, change.drain
    )
    await simulation.retry_pending()  # so that each message tells of the cluster as it ends


def _note_preemptors(simulation: Simulation) -> None:
    parts = simulation.engine.parts
    if waiting := [entry.pod for entry in parts.queue.entries.values()]:
        lowest = min((pod.priority for node in parts.cache.existing_nodes() for pod in node.pods), default=math.inf)
        if able := [str(pod) for pod in waiting if pod.priority > lowest]:
            simulation.notes.add("Kept from preempting, since nothing asks for running pods to move", *able)


async def _report(simulation: Simulation, change: Change, before: Usage) -> Report:
    simulation.progress("Writing the report", 0, 0)
    pods = simulation.outcomes.entries(simulation.engine.profiles, simulation.kubelet.unstarted, simulation.notes)
    after, counts = final_usage(simulation), tally(pods)
    nodes = list(node_entries(simulation, before, after))
    fit = await fitting.fit(simulation, change.fit) if change.fit else None
    sentences, added = [verdict(counts)], len(simulation.dump.added_nodes)
    if fit:
        copies = "1 more copy fits" if fit.copies == 1 else f"{fit.copies:,} more copies fit"
        sentences = [f"{copies}. What runs out first: {fit.limit}.", *(sentences if pods else ())]
    if change.pools:
        is_fewest = any(pool.size is None for pool in change.pools)
        sentences.insert(0, growing.growth_text(added, is_fewest=is_fewest, is_enough="pending" not in counts))
    return {
        "ok": not any(outcome in counts for outcome in STUCK),
        "pods": pods,
        "fit": fit.copies if fit else None,
        "warnings": simulation.notes.lines(),
        "question": str(change.question),
        "summary": " ".join(sentences),
        "fit_limit": fit.limit if fit else None,
        "added_nodes": added,
        "busy_nodes": {"before": len(before.busy_nodes), "after": len(after.busy_nodes)},
        "nodes": nodes,
    }
