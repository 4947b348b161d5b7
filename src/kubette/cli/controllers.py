"""`kubette controllers`: runs controllers against another cluster."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kubette.api.errors import InputError
from kubette.cli.common import Verbosity, run_component

if TYPE_CHECKING:
    from kubette.api.ports import Tokens

NAME = "kube-controller-manager"  # of the lease too, so that upstream's and ours never run at once


def command(
    kubeconfig: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The cluster to join. Without it, the one that this pod is in.")
    ] = None,
    context: Annotated[str | None, typer.Option(metavar="NAME", help="A context of the kubeconfig.")] = None,
    controllers: Annotated[
        str, typer.Option(metavar="LIST", help="Names, with '*' for the usual ones and '-name' to leave one out.")
    ] = "*",
    leader_elect: Annotated[bool, typer.Option(help="Work only while holding the lease.")] = True,
    lease_name: Annotated[str, typer.Option(metavar="NAME", help="The Lease in kube-system.")] = NAME,
    root_ca_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The CA to publish. By default, the kubeconfig's.")
    ] = None,
    cluster_signing_key_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="That CA's key, to sign certificate requests with.")
    ] = None,
    service_account_private_key_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A P-256 key to sign the tokens in Secrets with.")
    ] = None,
    require_heartbeats: Annotated[
        bool, typer.Option(help="Mark any silent node Unknown, not only those that have a Lease.")
    ] = True,
    verbosity: Verbosity = 0,
) -> None:
    """Run controllers against another cluster.

    \b
    Examples:
      kubette controllers --kubeconfig cluster.yaml
      kubette controllers --kubeconfig cluster.yaml --controllers '*,-podgc,provisioner'
    """
    from kubette.api.files import read_text
    from kubette.client.election import LeaseOptions
    from kubette.client.kubeconfig import load_connection
    from kubette.controllers.manager import start_controllers
    from kubette.controllers.names import select_controllers
    from kubette.controllers.settings import Settings
    from kubette.telemetry import logs

    logs.configure(verbosity)
    names = select_controllers(controllers)
    root_ca = read_text(root_ca_file) if root_ca_file else load_connection(kubeconfig, context).authority
    if root_ca_file and "-----BEGIN CERTIFICATE-----" not in root_ca:
        raise InputError(f"{root_ca_file} holds no PEM certificate")
    settings = Settings(
        root_ca=(lambda: root_ca) if root_ca else None,
        ca_key=_ca_key(cluster_signing_key_file, root_ca) if cluster_signing_key_file else None,
        tokens=_tokens(service_account_private_key_file) if service_account_private_key_file else None,
        require_heartbeats=require_heartbeats,
    )
    run_component(
        NAME,
        kubeconfig,
        lambda client, scope: start_controllers(client, scope, names, settings),
        LeaseOptions(lease_name) if leader_elect else None,
        context=context,
    )


def _ca_key(path: Path, certificate: str) -> Callable[[], str]:
    from kubette.api.files import read_text
    from kubette.controllers.cluster.signing import load_authority

    key = read_text(path)
    try:
        load_authority(certificate, key)
    except (ValueError, TypeError) as error:
        raise InputError(f"cannot sign certificates with {path}: {error}") from None
    return lambda: key


def _tokens(path: Path) -> Callable[[], Tokens]:
    from kubette.api.files import read_text
    from kubette.server.credentials import Credentials
    from kubette.server.tokens import TokenSigner

    signer = TokenSigner(Credentials("", "", read_text(path), ""))
    try:
        signer.sign({})
    except Exception:  # each library has its own errors for a key of the wrong sort
        raise InputError(f"{path} holds no unencrypted P-256 private key in PEM") from None
    return lambda: signer
