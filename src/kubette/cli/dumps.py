"""What the commands that work on a dump share: flags, the progress bar and printing."""

from __future__ import annotations

import atexit
import contextlib
import gc
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import click

from kubette.cli.groups import path_option

if TYPE_CHECKING:
    from rich.console import RenderableType

    from kubette.planner.dumps.sources import Progress

STUCK = 1
dump_flag = click.option(
    "--filename",
    "-f",
    "paths",
    multiple=True,
    required=True,
    metavar="PATH",
    help="The dump: a file, a folder, or - for standard input. Repeatable.",
)
namespace_flag = click.option(
    "--namespace", "-n", default="", metavar="NAME", help="For names and manifests that give none."
)
scheduler_config_flag = path_option("--scheduler-config", help="A KubeSchedulerConfiguration.")


@contextlib.contextmanager
def working() -> Iterator[Progress]:
    """Shows a progress bar, if standard error is a terminal."""
    from kubette.planner.dumps.sources import silent

    gc.set_threshold(1_000_000, 50, 100)  # a dump is trees, which reference counts free
    atexit.register(gc.freeze)  # or the last collection would walk the whole cluster
    if not sys.stderr.isatty():
        yield silent
        return
    from rich import progress
    from rich.console import Console

    columns = progress.TextColumn("{task.description}"), progress.BarColumn(), progress.TimeElapsedColumn()
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        bar.add_task("Starting", total=None)

        def show(step: str, done: int, total: int) -> None:
            task = bar.tasks[0]
            task.description, task.total, task.completed = step, total or None, done

        yield show


def print_text(parts: Iterable[RenderableType]) -> None:
    from rich.console import Console

    console = Console(highlight=False, width=None if sys.stdout.isatty() else 120)
    with console.capture() as captured:
        for part in parts:
            console.print(part)
    text = "".join(f"{line.rstrip()}\n" for line in captured.get().splitlines())  # tables pad their rows
    sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "replace"))


def print_json(report: object) -> None:
    import msgspec

    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(report), indent=2) + b"\n")
