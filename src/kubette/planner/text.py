"""The short summaries for a terminal. Everything from the dump goes in as plain text, never as markup."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from kubette.planner.dumps.notes import counted, some
from kubette.planner.report import NodeEntry, PodEntry, Report, brief, grouped, tally
from kubette.planner.why import Why

ROWS, ROWS_OF_ONE_OUTCOME = 12, 5
_STYLES = {"blocked": "bold red", "pending": "red", "preempted": "yellow", "lost": "magenta", "placed": "green"}
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_OUT_OF_SERVICE = ("failed", "deleted", "drained", "down")


def _plain(text: str, style: str = "") -> Text:
    return Text(_CONTROLS.sub("?", text), style)


def plan_text(report: Report) -> Iterator[RenderableType]:
    yield _plain(report["summary"], "bold green" if report["ok"] else "bold red")
    if counts := tally(report["pods"]):
        yield Text(", ").join(Text(f"{count:,} {name}", _STYLES.get(name, "")) for name, count in counts.items())
        yield Text()
        yield from _pod_rows(report["pods"])
    if report["nodes"]:
        yield Text()
        yield Text(_usage(report))
    yield from _warnings(report["warnings"])


def _pod_rows(pods: Sequence[PodEntry]) -> Iterator[RenderableType]:
    table, groups, shown = _grid(3), grouped(pods), list[str]()
    for group in groups:
        first, outcome = group[0], group[0]["outcome"]
        if len(groups) > ROWS and shown.count(outcome) >= ROWS_OF_ONE_OUTCOME:
            continue
        shown.append(outcome)
        what = f"{first['namespace']}/{first['name']}" if len(group) == 1 else f"{len(group):,} pods"
        if not first["workload"].startswith("Pod/"):
            kind, _, name = first["workload"].partition("/")
            what += f" of {kind} {name}" if len(group) == 1 else f" of {kind} {first['namespace']}/{name}"
        nodes = sorted({entry["node"] for entry in group if entry["node"]})
        line = _plain(what + (f" on {some(nodes, 3)}" if nodes else ""))
        if outcome in ("blocked", "pending", "preempted"):
            line.append("\n").append(_plain(brief(first["message"]), "dim"))
        table.add_row(Text(outcome, _STYLES.get(outcome, "")), line)
    yield table
    if hidden := len(groups) - len(shown):
        yield Text(f"... and {counted(hidden, 'more group')}, which -o json and -o html list.", "dim")


def _usage(report: Report) -> str:
    nodes = report["nodes"]
    before = [node for node in nodes if node["state"] not in ("added", "down")]
    after = [node for node in nodes if node["state"] not in _OUT_OF_SERVICE]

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
    yield from _warnings(why["warnings"])


def _warnings(lines: Sequence[str]) -> Iterator[RenderableType]:
    if lines:
        yield Text("\nAssumed or ignored", "bold")
        table = _grid(1)
        for line in lines:
            table.add_row("-", _plain(line))
        yield table


def _grid(gap: int) -> Table:
    table = Table.grid(padding=(0, gap))
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    return table
