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
from kubette.api.resources import JOBS, NODES, PODS, RESOURCE_CLAIMS, RESOURCE_SLICES
from kubette.formats.files import FilePath
from kubette.planner.changes import add_nodes as growing
from kubette.planner.changes import drain as draining
from kubette.planner.changes import edit, node_failure
from kubette.planner.changes import shrink as shrinking
from kubette.planner.changes.questions import Change, Question
from kubette.planner.dumps.assumptions import complete
from kubette.planner.dumps.coverage import note_gaps
from kubette.planner.dumps.dump import Dump, is_tied_to_node, template_of, unplaced
from kubette.planner.dumps.loading import load_dump
from kubette.planner.dumps.sources import Progress, silent
from kubette.planner.report import Report
from kubette.planner.reporting import report_on
from kubette.planner.simulation.cluster import Simulation
from kubette.planner.simulation.usage import Usage
from kubette.scheduler.config.loading import SchedulerConfig
from kubette.tasks import new_loop

Paths = FilePath | Sequence[FilePath]
Texts = str | Sequence[str]
FRESH_CHOICES = 4  # runs of --shrink after which it only drops nodes from its last choice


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
    shrink: Texts = (),
    scheduler_config: FilePath | Mapping[str, Any] | None = None,
    repack: bool = False,
    assume_complete: bool = False,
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
        shrink=_listed(shrink),
        scheduler_config=scheduler_config,
        repack=repack,
        assume_complete=assume_complete,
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
    dump = load_dump(paths, progress=progress)
    progress("Completing the dump", 0, 0)
    dump.is_declared_whole = question.assume_complete
    note_gaps(dump)
    change = Change(question, dump)
    complete(dump, change.incoming)
    if not dump[NODES]:
        dump.notes.add("The dump has no nodes")
    for job in dump.all(JOBS):  # time passes here only to let controllers act
        dump.put(JOBS, with_value(job, ("spec", "activeDeadlineSeconds"), None))
    before = Usage(dump.all(PODS), dump.all(RESOURCE_SLICES), dump.all(RESOURCE_CLAIMS))
    if question.repack:
        _unplace_all(dump, change.scheduling.config)
    with asyncio.Runner(loop_factory=new_loop) as runner:
        return runner.run(_Search(dump, change, before, progress).run())


def _unplace_all(dump: Dump, config: SchedulerConfig) -> None:
    names = {profile.name for profile in config.profiles}
    for pod in dump.all(PODS):
        if not is_active(pod) or ("", node_name_of(pod)) not in dump[NODES] or is_tied_to_node(pod):
            continue
        owner = dump.controller(pod)
        if pod["spec"]["schedulerName"] in names and not (owner and dig(template_of(owner), "spec", "nodeName")):
            dump.repacked[uid_of(pod)] = node_name_of(pod)
            dump.put(PODS, unplaced(pod))


class _Search:
    """Most questions take one run of the cluster. --shrink, and --add-nodes without a number, may take several."""

    def __init__(self, dump: Dump, change: Change, before: Usage, progress: Progress) -> None:
        self._dump, self._change, self._before, self._progress = dump, change, before, progress
        self._kept: dict[str, str] = {}  # the nodes that --shrink must not remove, and why
        self._runs = 0

    async def run(self) -> Report:
        if self._change.open_pool:
            return await growing.fewest(self._attempt)
        report, _ = await self._attempt(0)
        while nodes_to_keep := shrinking.nodes_to_keep(report):
            self._kept |= nodes_to_keep
            if self._runs >= FRESH_CHOICES:
                others = set(self._change.shrink).difference(report["removable_nodes"] or (), self._kept)
                self._kept |= dict.fromkeys(others, "the search ended before it found room for their pods")
            report, _ = await self._attempt(0)
        return report

    async def _attempt(self, count: int) -> tuple[Report, growing.Need]:
        change = self._change

        def told(step: str, done: int, total: int) -> None:
            self._progress(f"With {count:,} new: {step}" if change.open_pool else step, done, total)

        if self._runs:
            gc.collect()  # the last run's cluster
        self._runs += 1
        grown, sought = self._dump.copy(), []
        for template, size in change.pools:
            names = growing.add_nodes(grown, template, count if size is None else size, change.lost_zones)
            sought += names if size is None else []
        simulation = Simulation(grown, change, told)
        async with simulation.running():
            await _make(simulation, change, self._kept)
            need = growing.need_of(simulation, sought, is_first=not count)
            return await report_on(simulation, change, self._before), need


async def _make(simulation: Simulation, change: Change, kept: Mapping[str, str]) -> None:
    simulation.begin_change()
    if not change:
        _note_preemptors(simulation)
        return
    simulation.progress("Making the change", 0, 0)
    if not change.question.one_by_one:
        await draining.cordon(simulation, change.drain)
    draining.note_failing_nodes(simulation, [name for name in change.drain if name in change.fail])
    await edit.delete(simulation, change.delete)
    await node_failure.fail(simulation, change.fail)
    await edit.apply(simulation, change.apply)
    await edit.scale(simulation, change.scale)
    await edit.autoscale(simulation, change)
    await simulation.rest()
    drain = draining.drain_one_by_one if change.question.one_by_one else draining.drain_together
    await drain(simulation, change.drain)
    if change.shrink:
        await shrinking.shrink(simulation, change.shrink, kept)
    await simulation.retry_pending()  # so that each message tells of the cluster as it ends


def _note_preemptors(simulation: Simulation) -> None:
    parts = simulation.engine.parts
    if waiting := [entry.pod for entry in parts.queue.entries.values()]:
        lowest = min((pod.priority for node in parts.cache.existing_nodes() for pod in node.pods), default=math.inf)
        if able := [str(pod) for pod in waiting if pod.priority > lowest]:
            simulation.notes.add("Kept from preempting, since nothing asks for running pods to move", *able)
