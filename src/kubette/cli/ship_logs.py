"""`kubette ship-logs`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from kubette.cli.common import Verbosity, run_until_stopped


def command(
    to: Annotated[str, Option(metavar="FILE|URL", help="A JSON-lines file, or an OTLP/HTTP endpoint.")],
    positions: Annotated[Path, Option(metavar="FILE", help="Where to keep how far each log has been shipped.")],
    logs: Annotated[
        Path | None, Option(metavar="DIR", help="The node's pod logs. By default, /var/log/pods in the container.")
    ] = None,
    kubeconfig: Annotated[
        Path | None, Option(help="For pods' labels. In a pod, its own credentials are used by default.")
    ] = None,
    grace: Annotated[float, Option(metavar="SECONDS", min=0, help="How long draining may take after SIGTERM.")] = 60,
    verbosity: Verbosity = 0,
) -> None:
    """Send container logs to a file or a collector, at least once.

    \b
    Example:
      kubette ship-logs --to http://127.0.0.1:4318 --positions positions.json
    """
    from kubette.node.shipping.service import ship_logs
    from kubette.telemetry.logs import configure

    configure(verbosity)
    folder = logs or Path(os.environ.get("KUBETTE_ROOT", "") + "/var/log/pods")
    if run_until_stopped(ship_logs(folder, positions, to, kubeconfig, grace)) is False:
        raise Exit(1)
