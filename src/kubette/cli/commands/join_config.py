"""`kubette join-config`."""

import asyncio
import sys
from pathlib import Path
from urllib.parse import urlsplit

import click

from kubette.api.errors import InputError
from kubette.api.times import parse_duration
from kubette.cli.common import context_flag
from kubette.cli.groups import path_option
from kubette.formats.urls import http_url, is_loopback


@click.command()
@path_option("--kubeconfig", help="An administrator's kubeconfig. By default, the one that kubectl would use.")
@context_flag
@click.option("--server", metavar="URL", help="Where the node reaches the API server, such as a load balancer.")
@click.option("--ttl", default="24h", metavar="DURATION", help="How long the token lasts. 0 is for ever.")
def command(kubeconfig: Path | None, context: str | None, server: str | None, ttl: str) -> None:
    """Print the bootstrap kubeconfig with which a kubelet joins the cluster.

    It holds a new bootstrap token. Whoever has it can join nodes of any name until it expires.

    \b
    Example:
      kubette join-config --kubeconfig admin.yaml > bootstrap.yaml
      kubelet --bootstrap-kubeconfig bootstrap.yaml --kubeconfig kubelet.yaml ...
    """
    try:
        seconds = parse_duration(ttl)
    except ValueError:
        seconds = -1
    if seconds < 0:
        raise InputError(f"cannot read --ttl {ttl!r}: expected a duration such as 30m or 24h")
    if server is not None and not ((url := http_url(server)) and url.scheme == "https"):
        raise InputError(f"cannot read --server {server!r}: expected https://HOST:PORT")
    print(asyncio.run(_bootstrap_kubeconfig(kubeconfig, context, server, seconds)), end="")


async def _bootstrap_kubeconfig(kubeconfig: Path | None, context: str | None, server: str | None, ttl: float) -> str:
    from kubette.api.requests import Request
    from kubette.client.http import HttpClient
    from kubette.client.kubeconfig import default_connection, load_connection
    from kubette.cluster import joining
    from kubette.cluster.wiring.kubeconfig import kubeconfig_text
    from kubette.tasks import Scope

    connection = load_connection(kubeconfig, context) if kubeconfig else default_connection(context)
    scope = Scope()
    client = HttpClient(connection, scope)
    try:
        # kubectl's current context may well be a production cluster.
        version = (await client.send(Request("get", path="/version"))).body
        if not isinstance(version, dict) or not str(version.get("gitCommit")).startswith("kubette"):
            raise InputError(f"{connection.server} is not a kubette cluster, so no token was made there")
        if not connection.ca:
            raise InputError("the kubeconfig has no certificate-authority, which the node needs to trust the server")
        url = server or await joining.url_for_nodes(client, connection.server)
        token = await joining.create_node_token(client, scope.now() + ttl if ttl else None)
    finally:
        await client.close()
        await scope.stop()
    if not server and is_loopback(urlsplit(url).hostname):
        print(f"Only this machine can reach {url}. For others, start the cluster with --bind.", file=sys.stderr)
    return kubeconfig_text(url, connection.ca, "kubelet-bootstrap", {"token": token})
