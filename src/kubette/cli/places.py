"""The flags that say where a cluster is stored."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from kubette.api.errors import InputError

if TYPE_CHECKING:
    from kubette.store.etcd.settings import EtcdSettings

DataDir = Annotated[Path | None, Option(metavar="DIR", help="The cluster's data directory.")]
EtcdUrls = Annotated[str | None, Option(metavar="URL[,URL...]", help="The etcd that stores the cluster.")]
EtcdAuthority = Annotated[Path | None, Option(metavar="FILE", help="The authority that signed etcd's certificates.")]
EtcdCertificate = Annotated[Path | None, Option(metavar="FILE", help="A client certificate for etcd.")]
EtcdKey = Annotated[Path | None, Option(metavar="FILE", help="The key of that certificate.")]


def etcd_settings(urls: str | None, *files: Path | None) -> "EtcdSettings | None":
    if urls is None:
        if any(files):
            raise InputError("--etcd-ca, --etcd-cert and --etcd-key need --etcd")
        return None
    from kubette.store.etcd.settings import EtcdSettings

    return EtcdSettings(urls.replace(",", " ").split(), *files)


def one_place(data_dir: Path | None, etcd: "EtcdSettings | None") -> "Path | EtcdSettings":
    if (place := data_dir or etcd) is None or (data_dir and etcd):
        raise InputError("give either --data-dir or --etcd")
    return place
