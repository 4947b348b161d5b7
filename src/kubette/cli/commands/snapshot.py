"""`kubette snapshot`."""

import asyncio
import sys
from pathlib import Path

import click

from kubette.api.errors import InputError
from kubette.cli import dumps
from kubette.cli.common import context_flag
from kubette.cli.groups import path_option


@click.command()
@path_option("--kubeconfig", help="The cluster to read. By default, the one that kubectl would use.")
@context_flag
@path_option("--output", "-o", help="Write here, not to standard output. A name that ends in .gz is compressed.")
def command(kubeconfig: Path | None, context: str | None, output: Path | None) -> None:
    """Write a dump of a live cluster, for `plan`, `why` and `up --from`.

    It only lists. The dump keeps only the fields that a plan reads: no Secrets, ConfigMaps, environment or arguments.

    \b
    Example:
      kubette snapshot --context production -o dump.json.gz
    """
    from kubette.client.kubeconfig import default_connection, load_connection
    from kubette.planner.dumps.snapshots import take_snapshot

    if str(output) in ("json", "yaml"):
        raise InputError("a snapshot is always JSON, and -o takes the file's name, such as dump.json")
    connection = load_connection(kubeconfig, context) if kubeconfig else default_connection(context)
    with dumps.working() as progress:
        count, gaps = asyncio.run(take_snapshot(connection, None if str(output) == "-" else output, progress))
    print(*gaps, f"Wrote {count:,} objects from {connection.server}.", sep="\n", file=sys.stderr)
