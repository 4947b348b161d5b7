"""`kubette node`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from kubette.api.errors import InputError
from kubette.cli.common import Verbosity, run_component

if TYPE_CHECKING:
    from kubette.api.client import Client
    from kubette.runtime import Runtime

Repeated = list[str] | None


def command(
    name: Annotated[str, Option("--name", metavar="NAME", help="The node's name.")] = "",
    kubeconfig: Annotated[Path | None, Option(help="The cluster to join. In a pod, its own by default.")] = None,
    context: Annotated[str | None, Option(metavar="NAME", help="A context of the kubeconfig.")] = None,
    bind: Annotated[str, Option(metavar="ADDRESS", help="Where the API server reaches this node.")] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="By default, a free one.", show_default=False)] = 0,
    capacity: Annotated[Repeated, Option(metavar="RESOURCE=AMOUNT", help="Such as cpu=4. Repeatable.")] = None,
    label: Annotated[Repeated, Option(metavar="KEY=VALUE", help="A label of the node. Repeatable.")] = None,
    taint: Annotated[Repeated, Option(metavar="KEY[=VALUE]:EFFECT", help="A taint of a new node. Repeatable.")] = None,
    runtime: Annotated[
        Literal["simulated", "process"], Option(help="process runs pods' commands as you, with no isolation.")
    ] = "simulated",
    rules: Annotated[Path | None, Option(metavar="FILE", help="Scripts for simulated containers.")] = None,
    image: Annotated[Repeated, Option(metavar="PATTERN=COMMAND", help="What to run for an image. Repeatable.")] = None,
    data_dir: Annotated[Path | None, Option(metavar="DIR", help="Keep volumes and logs here.")] = None,
    cpu_policy: Annotated[Literal["none", "static"], Option(help="static gives Guaranteed pods own CPUs.")] = "none",
    volume_plugin_dir: Annotated[Path | None, Option(metavar="DIR", help="Where FlexVolume drivers are.")] = None,
    cluster_name: Annotated[str, Option(metavar="NAME", help="For exported samples.")] = "kubette",
    cluster_location: Annotated[str, Option(metavar="NAME", help="For exported samples.")] = "",
    metrics_sink: Annotated[str | None, Option(metavar="FILE|URL", help="Export usage samples here.")] = None,
    verbosity: Verbosity = 0,
) -> None:
    """Join a cluster as one node, named kubette-HOSTNAME by default.

    \b
    Example:
      kubette node --kubeconfig cluster.yaml --name worker --runtime process
    """
    import socket

    from kubette.client.kubeconfig import load_connection
    from kubette.node.remote.standalone import Joining, join
    from kubette.node.settings import NodeSettings, parse_images
    from kubette.telemetry.logs import configure

    configure(verbosity)
    settings = NodeSettings(
        runtime=runtime,
        state_dir=data_dir,
        images=parse_images(image or ()),
        rules_file=rules,
        plugin_dir=volume_plugin_dir,
        cpu_policy=cpu_policy,
        metrics_sink=metrics_sink,
        cluster_name=cluster_name,
        cluster_location=cluster_location,
    )
    name = name or f"kubette-{socket.gethostname().lower()}"
    joining = Joining(
        name, bind, port, _pairs("--capacity", capacity or ()), _pairs("--label", label or ()), taint or ()
    )
    connection = load_connection(kubeconfig, context)

    async def start(client: "Client", scope: "Runtime") -> None:
        await join(client, scope, connection, joining, settings)
        print(f"Node {name} has joined {connection.server}", flush=True)

    run_component("kubelet", kubeconfig, start, context=context)


def _pairs(flag: str, texts: Sequence[str]) -> dict[str, str]:
    for text in texts:
        if "=" not in text:
            raise InputError(f"cannot read {flag} {text!r}: expected NAME=VALUE")
    return dict(text.split("=", 1) for text in texts)
