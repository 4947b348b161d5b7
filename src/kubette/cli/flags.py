"""The flags that `up` and `run` share."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from kubette.api.errors import InputError
from kubette.cli.common import Verbosity
from kubette.cli.places import EtcdAuthority, EtcdCertificate, EtcdKey, EtcdUrls, etcd_settings

if TYPE_CHECKING:
    from kubette.cluster.options import Options


@dataclass(frozen=True)
class Launch:
    options: "Options"
    kubeconfig: Path | None


def _launch(
    nodes: Annotated[
        int | None, Option(metavar="N", help="Simulated nodes, each with 32 CPUs and 128Gi. A new cluster has 3.")
    ] = None,
    filename: Annotated[
        list[str] | None, Option("--filename", "-f", metavar="PATH", help="Apply this file or folder. Repeatable.")
    ] = None,
    kubeconfig: Annotated[Path | None, Option(help="Write the kubeconfig here, once the cluster is ready.")] = None,
    data_dir: Annotated[Path | None, Option(metavar="DIR", help="Keep the cluster on disk here.")] = None,
    etcd: EtcdUrls = None,
    etcd_ca: EtcdAuthority = None,
    etcd_cert: EtcdCertificate = None,
    etcd_key: EtcdKey = None,
    port: Annotated[
        int, Option(metavar="N", help="Listen on this port. By default, on a free one.", show_default=False)
    ] = 0,
    bind: Annotated[str, Option(metavar="ADDRESS", help="Listen on this address.")] = "127.0.0.1",
    tls_name: Annotated[
        list[str] | None, Option(metavar="NAME", help="A further name or address for the certificate. Repeatable.")
    ] = None,
    disable: Annotated[
        list[str] | None,
        Option(metavar="NAMES", help="Leave out scheduler, controllers, node or single controllers, comma-separated."),
    ] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Fix generated names, UIDs, tie-breaks and chaos.")] = None,
    scheduler_config: Annotated[Path | None, Option(metavar="FILE", help="A KubeSchedulerConfiguration.")] = None,
    service: Annotated[
        list[str] | None,
        Option(metavar="NS/NAME[:PORT]=HOST:PORT", help="Where webhook and API calls to a Service go. Repeatable."),
    ] = None,
    faults: Annotated[Path | None, Option(metavar="FILE", help="Inject the faults that this file lists.")] = None,
    runtime: Annotated[
        Literal["simulated", "process"], Option(help="Simulate containers, or run them as local processes.")
    ] = "simulated",
    rules: Annotated[Path | None, Option(metavar="FILE", help="How simulated containers behave.")] = None,
    image: Annotated[
        list[str] | None, Option(metavar="PATTERN=COMMAND", help="The command that stands for an image. Repeatable.")
    ] = None,
    heartbeats: Annotated[bool, Option("--heartbeats", help="Renew a Lease for each node.")] = False,
    cpu_policy: Annotated[Literal["none", "static"], Option(help="static pins Guaranteed pods to CPUs.")] = "none",
    volume_plugin_dir: Annotated[Path | None, Option(metavar="DIR", help="Watch it for FlexVolume drivers.")] = None,
    cluster_name: Annotated[str, Option(metavar="NAME", help="A label on exported samples.")] = "kubette",
    cluster_location: Annotated[str, Option(metavar="NAME", help="A label on exported samples.")] = "",
    metrics_sink: Annotated[
        str | None, Option(metavar="FILE|URL", help="Export resource samples as JSON lines, or over OTLP/HTTP.")
    ] = None,
    verbosity: Verbosity = 0,
) -> Launch:
    from kubette.api.files import read_objects
    from kubette.cluster.options import Options, split_names
    from kubette.node.settings import NodeSettings, parse_images
    from kubette.telemetry import logs

    logs.configure(verbosity)
    node = NodeSettings(
        runtime=runtime,
        rules_file=rules,
        images=parse_images(image or ()),
        heartbeats=heartbeats,
        cpu_policy=cpu_policy,
        plugin_dir=volume_plugin_dir,
        cluster_name=cluster_name,
        cluster_location=cluster_location,
        metrics_sink=metrics_sink,
    )
    options = Options(
        nodes=nodes,
        manifests=read_objects(filename or ()),
        disable=split_names(disable or ()),
        seed=seed,
        data_dir=data_dir and data_dir.absolute(),
        etcd=etcd_settings(etcd, etcd_ca, etcd_cert, etcd_key),
        host=bind,
        port=port,
        names=tls_name or (),
        services=_service_addresses(service or ()),
        faults=_faults_in(faults) if faults else (),
        scheduler_config=scheduler_config,
        node=node,
    )
    return Launch(options, kubeconfig)


def _service_addresses(mappings: Sequence[str]) -> dict[str, str]:
    for mapping in mappings:
        if "=" not in mapping:
            raise InputError(f"cannot read --service {mapping!r}: expected NAMESPACE/NAME[:PORT]=HOST:PORT")
    return dict(mapping.split("=", 1) for mapping in mappings)


def _faults_in(path: Path) -> Sequence[Any]:
    from kubette.cluster.faults.rules import read_faults

    return read_faults(path)


def with_cluster_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Turns a command's first parameter, a `Launch`, into the flags that make one."""
    shared = inspect.signature(_launch).parameters
    own = list(inspect.signature(command).parameters.values())[1:]

    @functools.wraps(command)
    def with_flags(**arguments: Any) -> None:
        command(_launch(**{name: arguments.pop(name) for name in shared}), **arguments)

    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own, *shared.values())]
    vars(with_flags)["__signature__"] = inspect.Signature(parameters)
    with_flags.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_flags
