"""`kubette node`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from kubette.api.errors import InputError
from kubette.cli.common import context_flag, kubeconfig_flag, port_flag, run_component
from kubette.cli.flags import agent_flags
from kubette.cli.groups import path_option
from kubette.cli.observing import component_flags, log_flags
from kubette.cluster.wiring.observing import Observing

if TYPE_CHECKING:
    from kubette.api.client import Client
    from kubette.node.settings import NodeSettings
    from kubette.tasks import Scope


@click.command()
@click.option("--name", metavar="NAME", help="The node's name. By default, kubette-HOSTNAME.")
@kubeconfig_flag
@context_flag
@click.option("--bind", default="127.0.0.1", metavar="ADDRESS", help="Where the API server reaches this node.")
@port_flag
@click.option("--capacity", multiple=True, metavar="RESOURCE=AMOUNT", help="Such as cpu=4. Repeatable.")
@click.option("--label", multiple=True, metavar="KEY=VALUE", help="A label of the node. Repeatable.")
@click.option("--taint", multiple=True, metavar="KEY[=VALUE]:EFFECT", help="A taint of a new node. Repeatable.")
@path_option("--data-dir", metavar="DIR", help="Keep volumes and logs here.")
@agent_flags
@component_flags
@log_flags
def command(
    name: str | None,
    kubeconfig: Path | None,
    context: str | None,
    bind: str,
    port: int,
    capacity: Sequence[str],
    label: Sequence[str],
    taint: Sequence[str],
    data_dir: Path | None,
    agent: "NodeSettings",
    observing: Observing,
) -> None:
    """Join a cluster as one node.

    \b
    Example:
      kubette node --kubeconfig cluster.yaml --name worker --runtime process
    """
    import socket

    from kubette.client.kubeconfig import load_connection
    from kubette.node.standalone import Joining, join

    settings = replace(agent, state_dir=data_dir)
    name = name or f"kubette-{socket.gethostname().lower()}"
    joining = Joining(name, bind, port, _pairs("--capacity", capacity), _pairs("--label", label), taint)
    connection = load_connection(kubeconfig, context)

    async def start(client: "Client", scope: "Scope") -> None:
        await join(client, scope, connection, joining, settings)
        print(f"Node {name} has joined {connection.server}", flush=True)

    run_component("kubelet", kubeconfig, start, context=context, observing=observing)


def _pairs(flag: str, texts: Sequence[str]) -> dict[str, str]:
    for text in texts:
        if "=" not in text:
            raise InputError(f"cannot read {flag} {text!r}: expected NAME=VALUE")
    return dict(text.split("=", 1) for text in texts)
