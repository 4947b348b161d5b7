"""`kubette restore`."""

import asyncio
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from kubette.cli.flags import place_flags
from kubette.cli.groups import PATH

if TYPE_CHECKING:
    from kubette.store.etcd.settings import EtcdSettings


@click.command()
@click.argument("file", type=PATH)
@place_flags
def command(file: Path, place: "Path | EtcdSettings") -> None:
    """Load a backup FILE into an empty data directory or etcd.

    \b
    Example:
      kubette restore cluster.backup --etcd http://127.0.0.1:2379
    """
    from kubette.cluster.wiring.storage import restore

    count = asyncio.run(restore(file, place))
    print(f"Restored {count} objects from {file}.", file=sys.stderr)
