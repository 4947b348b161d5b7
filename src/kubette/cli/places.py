"""The flags that say where a cluster is stored."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from kubette.api.errors import InputError
from kubette.cli.groups import flag_group, path_option

if TYPE_CHECKING:
    from kubette.store.etcd.settings import EtcdSettings


@flag_group(
    "etcd",
    click.option("--etcd", "urls", metavar="URL[,URL...]", help="The etcd that stores the cluster."),
    path_option("--etcd-ca", help="The CA that signed etcd's certificates."),
    path_option("--etcd-cert", help="A client certificate for etcd."),
    path_option("--etcd-key", help="The key of that certificate."),
)
def etcd_flags(
    urls: str | None, etcd_ca: Path | None, etcd_cert: Path | None, etcd_key: Path | None
) -> "EtcdSettings | None":
    files = etcd_ca, etcd_cert, etcd_key
    if urls is None:
        if any(files):
            raise InputError("--etcd-ca, --etcd-cert and --etcd-key need --etcd")
        return None
    from kubette.store.etcd.settings import EtcdSettings

    return EtcdSettings(urls.replace(",", " ").split(), *files)


@flag_group("place", path_option("--data-dir", metavar="DIR", help="The cluster's data directory."), etcd_flags)
def place_flags(data_dir: Path | None, etcd: "EtcdSettings | None") -> "Path | EtcdSettings":
    if (place := data_dir or etcd) is None or (data_dir and etcd):
        raise InputError("give either --data-dir or --etcd")
    return place
