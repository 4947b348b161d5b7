"""`kubette why`."""

import sys
from collections.abc import Sequence
from pathlib import Path

import click

from kubette.cli import dumps


@click.command()
@click.argument("pod")
@dumps.dump_flag
@dumps.namespace_flag
@dumps.scheduler_config_flag
@click.option("--output", "-o", type=click.Choice(["text", "json"]), default="text")
def command(pod: str, paths: Sequence[str], namespace: str, scheduler_config: Path | None, output: str) -> None:
    """Explain where a pod of a dump can go, and why not elsewhere.

    POD is NAME or NAMESPACE/NAME. The exit code is 0 if it has or would get a node, 1 if not, and 2 for bad input.

    \b
    Example:
      kubette why shop/report-0 -f dump.json
    """
    from kubette.planner.output.text import why_text
    from kubette.planner.why import why

    with dumps.working() as progress:
        found = why(paths, pod, namespace, scheduler_config, progress)
    if output == "json":
        dumps.print_json(found)
    else:
        dumps.print_text(why_text(found))
    sys.exit(0 if found["ok"] else dumps.STUCK)
