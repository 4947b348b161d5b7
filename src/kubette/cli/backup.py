"""`kubette backup`."""

import asyncio
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from kubette.cli.groups import PATH
from kubette.cli.places import place_flags

if TYPE_CHECKING:
    from kubette.store.etcd.settings import EtcdSettings


@click.command()
@click.argument("file", type=PATH)
@place_flags
def command(file: Path, place: "Path | EtcdSettings") -> None:
    """Write a whole cluster, with its Secrets and keys, to FILE.

    A cluster on etcd may be running; one in a data directory must be stopped.

    \b
    Example:
      kubette backup cluster.backup --data-dir state
    """
    from kubette.cluster.wiring.storage import back_up

    count = asyncio.run(back_up(place, file))
    print(f"Wrote {count} objects to {file}.", file=sys.stderr)
