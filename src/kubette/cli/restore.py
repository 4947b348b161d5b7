"""`kubette restore`."""

import asyncio
import sys
from pathlib import Path
from typing import Annotated

import typer

from kubette.cli import places


def command(
    file: Annotated[Path, typer.Argument(help="What `kubette backup` wrote.")],
    data_dir: places.DataDir = None,
    etcd: places.EtcdUrls = None,
    etcd_ca: places.EtcdAuthority = None,
    etcd_cert: places.EtcdCertificate = None,
    etcd_key: places.EtcdKey = None,
) -> None:
    """Load a backup into an empty data directory or etcd.

    \b
    Example:
      kubette restore cluster.backup --etcd http://127.0.0.1:2379
    """
    from kubette.cluster.storage import restore

    place = places.one_place(data_dir, places.etcd_settings(etcd, etcd_ca, etcd_cert, etcd_key))
    count = asyncio.run(restore(file, place))
    print(f"Restored {count} objects from {file}.", file=sys.stderr)
