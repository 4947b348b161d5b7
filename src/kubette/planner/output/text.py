"""The short summaries for a terminal. Everything from the dump goes in as plain text, never as markup."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from kubette.planner.dumps.notes import about, counted, some
from kubette.planner.output import wording
from kubette.planner.output.wording import Move
from kubette.planner.report import OUT_OF_SERVICE, Cause, NodeEntry, Report, WorkloadEntry
from kubette.planner.why import Why

ROWS, CAUSES, HITS = 12, 10, 5
_TONES = {"safe": "bold green", "unsafe": "bold red", "unknown": "bold yellow", "neutral": "bold"}
_STYLES = {"blocked": "bold red", "pending": "red", "preempted": "yellow", "lost": "magenta", "placed": "green"}
Workloads = Mapping[tuple[str, str], WorkloadEntry]
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def _plain(text: str, style: str = "") -> Text:
    return Text(_CONTROLS.sub("?", text), style)


def plan_text(report: Report, sources: Sequence[str]) -> Iterator[RenderableType]:
    workloads = {wording.key_of(each): each for each in report["workloads"]}
    yield _plain(f"{report['verdict'].upper()}: {report['summary']}", _TONES[wording.tone_of(report)])
    yield from _causes(report["causes"], workloads)
    yield from _section("Nodes that would help", report["node_advice"])
    yield from _moves(wording.moves_by_workload(report), workloads)
    earlier = [about(cause, names) for cause, names in wording.earlier_causes(report).items()]
    yield from _section("Pending before the change", earlier)
    yield from _section("Assumed or ignored", report["warnings"])
    yield Text()
    if report["nodes"]:
        yield Text(_usage(report))
    yield _plain(wording.provenance(report, sources), "dim")


def _causes(causes: Sequence[Cause], workloads: Workloads) -> Iterator[RenderableType]:
    shown = [cause for index, cause in enumerate(causes) if index < CAUSES or cause["verdict"] == "unknown"]
    for cause in shown:
        yield Text()
        yield _plain(f"{cause['text']}.", "red" if cause["verdict"] == "unsafe" else "yellow")
        table, hits = _grid(3), cause["workloads"]
        for hit in hits[:HITS]:
            key = wording.key_of(hit)
            table.add_row(_plain(wording.title_of(key)), _plain(wording.hit_text(hit, workloads.get(key))))
        if hits:
            yield Padding.indent(table, 2)
        if len(hits) > HITS:
            yield Text(f"  ... and {counted(len(hits) - HITS, 'more workload')}", "dim")
        if cause["remedy"]:
            yield Padding.indent(_plain(cause["remedy"]), 2)
    if len(causes) > len(shown):
        yield Text(
            f"\n... and {counted(len(causes) - len(shown), 'more cause')}, which -o json and -o html list.", "dim"
        )


def _moves(groups: Mapping[tuple[str, str], Sequence[Move]], workloads: Workloads) -> Iterator[RenderableType]:
    table = _grid(3)
    for key, moves in itertools.islice(groups.items(), ROWS):
        for index, action in enumerate(dict.fromkeys(move.action for move in moves)):
            alike = [move for move in moves if move.action == action]
            routes = [
                route if count == 1 else f"{route} ({count:,})"
                for route, count in Counter(m.route for m in alike).items()
            ]
            line = _plain(some(routes, 3))
            if (old := alike[0].old) and old["outcome"] == "preempted":
                line.append(_plain(f", {old['message']}", "dim"))
            title, ready = (wording.title_of(key), wording.readiness(workloads.get(key))) if index == 0 else ("", "")
            table.add_row(
                _plain(title), Text(f"{len(alike):,} {action}", _STYLES.get(action, "")), line, Text(ready, "dim")
            )
    if groups:
        yield Text("\nPods", "bold")
        yield Padding.indent(table, 2)
    if len(groups) > ROWS:
        yield Text(f"  ... and {counted(len(groups) - ROWS, 'more workload')}, which -o json and -o html list.", "dim")


def _usage(report: Report) -> str:
    nodes = report["nodes"]
    before = [node for node in nodes if node["state_before"] not in ("absent", "down")]
    after = [node for node in nodes if node["state"] not in OUT_OF_SERVICE]

    def shares(resource: str) -> str:
        was = sum(node["before"].get(resource, 0) for node in before), _room(before, resource)
        now = sum(node["after"].get(resource, 0) for node in after), _room(after, resource)
        return _change(f"{was[0] / was[1]:.0%}", f"{now[0] / now[1]:.0%}")

    busy = _change(*(f"{count:,}" for count in report["busy_nodes"].values()))
    count = _change(f"{len(before):,}", f"{len(after):,}")
    return f"Nodes in service: {count}. Busy: {busy}. Requested: CPU {shares('cpu')}, memory {shares('memory')}."


def _room(nodes: Sequence[NodeEntry], resource: str) -> int:
    return sum(node["allocatable"].get(resource, 0) for node in nodes) or 1


def _change(before: str, after: str) -> str:
    return before if before == after else f"{before} -> {after}"


def why_text(why: Why) -> Iterator[RenderableType]:
    yield _plain(why["summary"], "bold green" if why["ok"] else "bold red")
    if why["nearest"]:
        yield Text("\nNearest misses", "bold")
        yield from (Padding.indent(_plain(line), 2) for line in why["nearest"])
    table, hidden = _grid(3), 0
    for feasible in (True, False):
        verdicts = [each for each in why["verdicts"] if each["feasible"] == feasible]
        hidden += sum(len(each["nodes"]) for each in verdicts[ROWS // 2 :])
        for each in verdicts[: ROWS // 2]:
            scores = ", ".join(f"{plugin} {score}" for plugin, score in each["scores"].items())
            detail = (
                _plain(some(each["nodes"], 4)).append("\n").append(_plain(scores or "; ".join(each["reasons"]), "dim"))
            )
            table.add_row(Text(f"score {each['score']}", "green") if feasible else Text("refused", "red"), detail)
    if why["verdicts"]:
        yield Text("\nVerdicts", "bold")
        yield Padding.indent(table, 2)
    if hidden:
        yield Text(f"  ... and {counted(hidden, 'more node')}, which -o json lists.", "dim")
    yield from _section("Assumed or ignored", why["warnings"])


def _section(title: str, lines: Sequence[str]) -> Iterator[RenderableType]:
    if lines:
        yield Text(f"\n{title}", "bold")
        table = _grid(1)
        for line in lines:
            table.add_row("-", _plain(line))
        yield table


def _grid(gap: int) -> Table:
    table = Table.grid(padding=(0, gap))
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    return table
