"""`kubette plan`."""

import sys
from collections.abc import Sequence
from typing import Any

import click

from kubette.cli import dumps
from kubette.cli.groups import Decorator

_EXIT_CODES = {"safe": 0, "unsafe": dumps.STUCK, "unknown": 3}


def _repeatable(name: str, metavar: str, text: str) -> Decorator:
    return click.option(name, multiple=True, metavar=metavar, help=text)


@click.command()
@dumps.dump_flag
@_repeatable("--apply", "FILE", "Apply these manifests.")
@_repeatable("--delete", "FILE|KIND/NAME", "Delete these objects.")
@_repeatable("--scale", "KIND/NAME=N", "Set a workload's replicas.")
@_repeatable("--drain", "NODE|SELECTOR", "Cordon these nodes and evict their pods.")
@click.option("--one-by-one", is_flag=True, help="Return each drained node to service before draining the next.")
@_repeatable("--fail", "NODE|SELECTOR", "Lose these nodes.")
@_repeatable("--fit", "FILE", "Count the copies of these pods that fit.")
@_repeatable("--add-nodes", "TEMPLATE[=N]", "Add nodes like this node or file. Without N, the fewest that suffice.")
@_repeatable("--shrink", "NODE|SELECTOR", "Find which of these nodes can be removed safely.")
@dumps.scheduler_config_flag
@click.option("--repack", is_flag=True, help="Place every pod afresh.")
@click.option("--assume-complete", is_flag=True, help="Declare that the dump lacks nothing.")
@dumps.namespace_flag
@click.option("--seed", default=0, metavar="N", help="Breaks ties, and names new pods.")
@click.option("--output", "-o", type=click.Choice(["text", "json", "html"]), default="text")
def command(paths: Sequence[str], output: str, **asked: Any) -> None:
    """Predict what a change does to a cluster, from a dump.

    The questions repeat and combine. The exit code is 0 if the change is safe, 1 if it is unsafe, 2 for bad input, and
    3 if the answer rests on something that the dump does not show.

    \b
    Examples:
      kubette plan -f dump.json --drain node-1
      kubette plan -f dump.json --fail topology.kubernetes.io/zone=b -o html > plan.html
      helm template shop ./chart | kubette plan -f dump.json --apply - --add-nodes node-1
    """
    from kubette.formats.files import source_name
    from kubette.planner.answers import answer
    from kubette.planner.changes.questions import Question

    with dumps.working() as progress:
        report = answer(paths, Question(**asked), progress)
    sources = list(map(source_name, paths))
    if output == "json":
        dumps.print_json(report)
    elif output == "html":
        from kubette.planner.output.page import render_page

        sys.stdout.buffer.write(render_page(report, sources).encode(errors="replace"))
    else:
        from kubette.planner.output.text import plan_text

        dumps.print_text(plan_text(report, sources))
    sys.exit(_EXIT_CODES[report["verdict"]])
