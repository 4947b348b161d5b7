"""The flags that describe a cluster, its node agent and where it is stored."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

from kubette.api.errors import InputError
from kubette.cli.common import mirror_flag, port_flag
from kubette.cli.groups import flag_group, path_option
from kubette.cli.observing import server_flags

if TYPE_CHECKING:
    from kubette.cluster.options import Options
    from kubette.cluster.wiring.observing import Observing
    from kubette.node.settings import NodeSettings
    from kubette.store.etcd.settings import EtcdSettings


@dataclass(frozen=True)
class Launch:
    options: Options
    kubeconfig: Path | None


@flag_group(
    "etcd",
    click.option("--etcd", "urls", metavar="URL[,URL...]", help="The etcd that stores the cluster."),
    path_option("--etcd-ca", help="The CA that signed etcd's certificates."),
    path_option("--etcd-cert", help="A client certificate for etcd."),
    path_option("--etcd-key", help="The key of that certificate."),
)
def etcd_flags(
    urls: str | None, etcd_ca: Path | None, etcd_cert: Path | None, etcd_key: Path | None
) -> EtcdSettings | None:
    files = etcd_ca, etcd_cert, etcd_key
    if urls is None:
        if any(files):
            raise InputError("--etcd-ca, --etcd-cert and --etcd-key need --etcd")
        return None
    from kubette.store.etcd.settings import EtcdSettings

    return EtcdSettings(urls.replace(",", " ").split(), *files)


@flag_group("place", path_option("--data-dir", metavar="DIR", help="The cluster's data directory."), etcd_flags)
def place_flags(data_dir: Path | None, etcd: EtcdSettings | None) -> Path | EtcdSettings:
    if (place := data_dir or etcd) is None or (data_dir and etcd):
        raise InputError("give either --data-dir or --etcd")
    return place


@flag_group(
    "agent",
    click.option(
        "--runtime",
        type=click.Choice(["simulated", "process", "container"]),
        default="simulated",
        help="Simulate containers, run their commands as you, or run their images.",
    ),
    path_option("--rules", help="How simulated containers behave."),
    click.option("--image", multiple=True, metavar="PATTERN=COMMAND", help="What to run for an image. Repeatable."),
    click.option("--writable", multiple=True, metavar="DIR", help="Let process pods change this folder. Repeatable."),
    click.option(
        "--allow-host",
        type=int,
        multiple=True,
        metavar="PORT",
        help="Let pods reach this port of the machine's loopback, as host.kubette.internal. Repeatable.",
    ),
    mirror_flag,
    click.option("--no-egress", is_flag=True, help="Let pods reach nothing outside the cluster."),
    click.option(
        "--cpu-policy", type=click.Choice(["none", "static"]), default="none", help="static pins Guaranteed pods."
    ),
    path_option("--volume-plugin-dir", metavar="DIR", help="Watch it for FlexVolume drivers."),
    click.option("--cluster-name", default="kubette", metavar="NAME", help="A label on exported samples."),
    click.option("--cluster-location", default="", metavar="NAME", help="A label on exported samples."),
    click.option("--metrics-sink", metavar="FILE|URL", help="Export usage samples as JSON lines, or over OTLP/HTTP."),
)
def agent_flags(
    runtime: Literal["simulated", "process", "container"],
    rules: Path | None,
    image: Sequence[str],
    writable: Sequence[str],
    allow_host: Sequence[int],
    registry_mirror: Sequence[str],
    no_egress: bool,
    cpu_policy: Literal["none", "static"],
    volume_plugin_dir: Path | None,
    cluster_name: str,
    cluster_location: str,
    metrics_sink: str | None,
) -> NodeSettings:
    from kubette.node.runtimes import runtime_settings
    from kubette.node.settings import NodeSettings, parse_images

    return NodeSettings(
        runtime=runtime_settings(
            runtime,
            images=parse_images(image),
            writable=writable,
            allow_host=allow_host,
            no_egress=no_egress,
            registry_mirrors=registry_mirror,
        ),
        rules_file=rules,
        cpu_policy=cpu_policy,
        plugin_dir=volume_plugin_dir,
        cluster_name=cluster_name,
        cluster_location=cluster_location,
        metrics_sink=metrics_sink,
    )


@flag_group(
    "launch",
    click.option("--nodes", type=int, metavar="N", help="Simulated nodes of 32 CPUs and 128Gi. A new cluster has 3."),
    click.option("--filename", "-f", multiple=True, metavar="PATH", help="Apply this file or folder. Repeatable."),
    path_option("--kubeconfig", metavar="PATH", help="Write the kubeconfig here, once the cluster is ready."),
    path_option("--data-dir", metavar="DIR", help="Keep the cluster on disk here."),
    etcd_flags,
    port_flag,
    click.option("--bind", default="127.0.0.1", metavar="ADDRESS", help="Listen on this address."),
    click.option(
        "--advertise-address", metavar="IP", help="Where other machines and their pods reach a wildcard --bind."
    ),
    click.option(
        "--tls-name", multiple=True, metavar="NAME", help="A further name or address for the certificate. Repeatable."
    ),
    click.option(
        "--disable",
        multiple=True,
        metavar="NAMES",
        help="Leave out scheduler, controllers, node, metrics or single controllers, comma-separated.",
    ),
    click.option(
        "--disable-admission",
        multiple=True,
        metavar="NAMES",
        help="Turn off admission plugins, such as ServiceAccount.",
    ),
    click.option(
        "--like", type=click.Choice(["kind"]), help="Have kind's system pods and administrator, and no metrics API."
    ),
    click.option("--seed", type=int, metavar="N", help="Fix generated names, UIDs, tie-breaks and chaos."),
    path_option("--scheduler-config", help="A KubeSchedulerConfiguration."),
    click.option(
        "--service",
        multiple=True,
        metavar="NS/NAME[:PORT]=HOST:PORT",
        help="Where webhook and API calls to a Service go. Repeatable.",
    ),
    path_option("--faults", help="Inject the faults that this file lists."),
    click.option("--heartbeats", is_flag=True, help="Renew a Lease for each node."),
    agent_flags,
    server_flags,
)
def cluster_flags(
    nodes: int | None,
    filename: Sequence[str],
    kubeconfig: Path | None,
    data_dir: Path | None,
    etcd: EtcdSettings | None,
    port: int,
    bind: str,
    advertise_address: str | None,
    tls_name: Sequence[str],
    disable: Sequence[str],
    disable_admission: Sequence[str],
    like: str | None,
    seed: int | None,
    scheduler_config: Path | None,
    service: Sequence[str],
    faults: Path | None,
    heartbeats: bool,
    agent: NodeSettings,
    observing: Observing,
) -> Launch:
    from kubette.cluster.options import Options, split_names
    from kubette.formats.files import read_objects

    options = Options(
        nodes=nodes,
        manifests=read_objects(filename),
        disable=split_names(disable),
        disable_admission=split_names(disable_admission),
        like=like,
        seed=seed,
        data_dir=data_dir and data_dir.absolute(),
        etcd=etcd,
        host=bind,
        advertise_address=advertise_address,
        port=port,
        names=tls_name,
        services=_service_addresses(service),
        faults=_faults_in(faults) if faults else (),
        scheduler_config=scheduler_config,
        node=replace(agent, heartbeats=heartbeats),
        observing=observing,
    )
    return Launch(options, kubeconfig)


def _service_addresses(mappings: Sequence[str]) -> dict[str, str]:
    for mapping in mappings:
        if "=" not in mapping:
            raise InputError(f"cannot read --service {mapping!r}: expected NAMESPACE/NAME[:PORT]=HOST:PORT")
    return dict(mapping.split("=", 1) for mapping in mappings)


def _faults_in(path: Path) -> Sequence[Any]:
    from kubette.cluster.faults.spec import read_faults

    return read_faults(path)
