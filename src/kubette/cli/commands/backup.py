"""`kubette backup`."""

import asyncio
import signal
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
    """Write a whole cluster, with its Secrets and keys, to FILE.

    A cluster on etcd may be running; one in a data directory must be stopped.

    \b
    Example:
      kubette backup cluster.backup --data-dir state
    """
    from kubette.cluster.wiring.storage import back_up

    # By default these signals end the process at once, which would leave the unfinished file behind.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    count = asyncio.run(back_up(place, file))
    print(f"Wrote {count} objects to {file}.", file=sys.stderr)
