"""`kubette backup`."""

import asyncio
import sys
from pathlib import Path
from typing import Annotated

import typer

from kubette.cli import places


def command(
    file: Annotated[Path, typer.Argument(help="The file to write.")],
    data_dir: places.DataDir = None,
    etcd: places.EtcdUrls = None,
    etcd_ca: places.EtcdAuthority = None,
    etcd_cert: places.EtcdCertificate = None,
    etcd_key: places.EtcdKey = None,
) -> None:
    """Write a whole cluster, with its Secrets and keys, to a file.

    A cluster on etcd may be running; one in a data directory must be stopped.

    \b
    Example:
      kubette backup cluster.backup --data-dir state
    """
    from kubette.cluster.storage import back_up

    place = places.one_place(data_dir, places.etcd_settings(etcd, etcd_ca, etcd_cert, etcd_key))
    count = asyncio.run(back_up(place, file))
    print(f"Wrote {count} objects to {file}.", file=sys.stderr)
