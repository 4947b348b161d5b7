"""`kubette explore`."""

from __future__ import annotations

import os
import shlex
import signal
import sys
from collections.abc import Sequence
from textwrap import indent
from typing import TYPE_CHECKING

import click

from kubette.api.errors import InputError
from kubette.cli.common import run_until_stopped
from kubette.cli.flags import agent_flags

if TYPE_CHECKING:
    from kubette.node.settings import NodeSettings
    from kubette.testing.external.exploration import Finding, Outcome

FOUND, INTERRUPTED = 1, 128 + signal.SIGINT
MAX_LINES = 20
SECONDS = click.FloatRange(min=0, max=86400, min_open=True)


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("program", nargs=-1, required=True, metavar="-- COMMAND [ARGS]...")
@click.option(
    "--filename", "-f", multiple=True, metavar="PATH", help="Apply this before the program starts. Repeatable."
)
@click.option("--step", "steps", multiple=True, required=True, metavar="apply:FILE|delete:FILE", help="Repeatable.")
@click.option("--case", "cases", multiple=True, metavar="NAME", help="Run only this case. Repeatable.")
@click.option("--all", "keep_going", is_flag=True, help="Go on after the first finding.")
@click.option("--jobs", "-j", type=click.IntRange(min=1), metavar="N", help="Cases at once. By default, two a core.")
@click.option("--quiet-for", type=SECONDS, default=1.0, metavar="SECONDS", help="How long an idle program stays so.")
@click.option("--timeout", type=SECONDS, default=30.0, metavar="SECONDS", help="For the program to go quiet.")
@click.option("--patience", type=SECONDS, metavar="SECONDS", help="For a late retry: 10, or 70 after a lost reply.")
@click.option("--nodes", type=int, metavar="N", help="Simulated nodes. By default, 3.")
@agent_flags
def command(
    program: Sequence[str],
    filename: Sequence[str],
    steps: Sequence[str],
    cases: Sequence[str],
    keep_going: bool,
    jobs: int | None,
    quiet_for: float,
    timeout: float,
    patience: float | None,
    nodes: int | None,
    agent: NodeSettings,
) -> None:
    """Find the races of an operator in any language.

    It runs the steps with no fault, and then again for each crash, lost reply, stale cache and missed event. The exit
    code is 0 if every run ends with the same objects, 1 for a finding, and 2 for bad input.

    \b
    Examples:
      kubette explore -f crd.yaml --step apply:one.yaml --step delete:one.yaml -- ./bin/manager
      kubette explore -f crd.yaml --step apply:one.yaml -- kopf run --standalone -A operator.py
    """
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    from kubette.cluster.options import Options
    from kubette.formats.files import read_objects
    from kubette.testing.external.cases import Case, Step
    from kubette.testing.external.exploration import Exploration
    from kubette.testing.external.run import Experiment

    cluster = Options(nodes=nodes, manifests=read_objects(filename), node=agent)
    experiment = Experiment(program, [Step.parse(each) for each in steps], cluster, quiet_for, timeout, patience)
    chosen = [Case.parse(each, len(steps)) for each in cases]
    console = Console(stderr=True)
    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("", total=None)

        def show(what: str, done: int, total: int | None) -> None:
            progress.update(task, description=what, completed=done, total=total)
            if not console.is_terminal:
                print(what if total is None else f"{what}: {done} of {total}", file=sys.stderr)

        exploration = Exploration(experiment, jobs or 2 * (os.cpu_count() or 1), show, keep_going=keep_going)
        outcome = run_until_stopped(exploration.run(chosen))
    if outcome is None:
        sys.exit(INTERRUPTED)
    for finding in outcome.findings:
        print(_finding_text(finding, program), end="\n\n")
    if not outcome.findings and not outcome.writes:
        raise InputError("the program wrote nothing in these steps, so nothing was tested. Does it read KUBECONFIG?")
    if chosen and not outcome.findings and outcome.not_reached:
        raise InputError(f"the case {outcome.not_reached[0].name} names a write that the program did not make")
    print(_summary(outcome))
    sys.exit(FOUND if outcome.findings else 0)


def _finding_text(finding: Finding, program: Sequence[str]) -> str:
    title = f"FAILED {finding.case.name}: {finding.case}" if finding.case else "FAILED with no fault"
    sections = {
        "Timeline": finding.timeline,
        "Difference": _some(finding.problems),
        "The program's last output": finding.output,
        "To repeat it": _repeat_command(finding.case.name, program) if finding.case else "",
    }
    return "\n\n".join([title, *(f"{name}:\n{indent(text, '  ')}" for name, text in sections.items() if text)])


def _repeat_command(case: str, program: Sequence[str]) -> str:
    flags, kept = iter(sys.argv[sys.argv.index("explore") + 1 : -len(program)]), []
    for flag in flags:
        if flag == "--case":
            next(flags)
        elif flag != "--" and not flag.startswith("--case="):
            kept.append(flag)
    return shlex.join(["kubette", "explore", *kept, "--case", case, "--", *program])


def _summary(outcome: Outcome) -> str:
    lines = [
        f"{len(outcome.passed)} cases passed and {len(outcome.findings)} failed, for {len(outcome.writes)} writes."
    ]
    if outcome.not_reached:
        names = _some([case.name for case in outcome.not_reached])
        lines.append(f"Not tested, since the write did not come in that run:\n{indent(names, '  ')}")
    if outcome.uncompared:
        lines.append(f"Not compared, since runs with no fault differ there:\n{indent(_some(outcome.uncompared), '  ')}")
    return "\n".join(lines)


def _some(lines: Sequence[str]) -> str:
    rest = [f"and {len(lines) - MAX_LINES} more"] if len(lines) > MAX_LINES else []
    return "\n".join([*lines[:MAX_LINES], *rest])
