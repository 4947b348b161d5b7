"""`kubette ship-logs`."""

import functools
import os
import sys
from pathlib import Path

import click

from kubette.cli.common import run_until_stopped
from kubette.cli.groups import path_option
from kubette.cli.observing import component_flags, log_flags
from kubette.cluster.wiring.observing import Observing, observing_component


@click.command()
@click.option("--to", required=True, metavar="FILE|URL", help="A JSON-lines file, or an OTLP/HTTP endpoint.")
@path_option("--positions", required=True, help="Where to keep how far each log has been shipped.")
@path_option("--logs", metavar="DIR", help="The node's pod logs. By default, /var/log/pods in the container.")
@path_option("--kubeconfig", help="For pods' labels. In a pod, its own credentials are used by default.")
@click.option(
    "--grace", type=click.FloatRange(min=0), default=60, metavar="SECONDS", help="How long to drain after SIGTERM."
)
@component_flags
@log_flags
def command(
    to: str, positions: Path, logs: Path | None, kubeconfig: Path | None, grace: float, observing: Observing
) -> None:
    """Send container logs to a file or a collector, at least once.

    \b
    Example:
      kubette ship-logs --to http://127.0.0.1:4318 --positions positions.json
    """
    from kubette.node.shipping.service import ship_logs

    folder = logs or Path(os.environ.get("KUBETTE_ROOT", "") + "/var/log/pods")
    observe = functools.partial(observing_component, "ship-logs", observing)
    if run_until_stopped(ship_logs(folder, positions, to, kubeconfig, grace, observe)) is False:
        sys.exit(1)
