"""`kubette controllers`: runs controllers against another cluster."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from kubette.api.errors import InputError
from kubette.cli.common import context_flag, kubeconfig_flag, run_component
from kubette.cli.groups import path_option
from kubette.cli.observing import component_flags, log_flags
from kubette.cluster.wiring.observing import Observing

if TYPE_CHECKING:
    from kubette.api.interfaces import Tokens

NAME = "kube-controller-manager"  # of the lease too, so that upstream's and ours never run at once


@click.command()
@kubeconfig_flag
@context_flag
@click.option(
    "--controllers",
    default="*",
    metavar="LIST",
    help="Names, with '*' for the usual ones and '-name' to leave one out.",
)
@click.option("--leader-elect/--no-leader-elect", default=True, help="Work only while holding the Lease.")
@click.option("--lease-name", default=NAME, metavar="NAME", help="The Lease in kube-system.")
@path_option("--root-ca-file", help="The CA to publish. By default, the kubeconfig's.")
@path_option("--cluster-signing-key-file", help="That CA's key, to sign certificate requests with.")
@path_option("--service-account-private-key-file", help="A P-256 key to sign the tokens in Secrets with.")
@click.option(
    "--require-heartbeats/--no-require-heartbeats",
    default=True,
    help="Mark any silent node Unknown, not only those that have a Lease.",
)
@component_flags
@log_flags
def command(
    kubeconfig: Path | None,
    context: str | None,
    controllers: str,
    leader_elect: bool,
    lease_name: str,
    root_ca_file: Path | None,
    cluster_signing_key_file: Path | None,
    service_account_private_key_file: Path | None,
    require_heartbeats: bool,
    observing: Observing,
) -> None:
    """Run controllers against another cluster.

    \b
    Examples:
      kubette controllers --kubeconfig cluster.yaml
      kubette controllers --kubeconfig cluster.yaml --controllers '*,-podgc,provisioner'
    """
    from kubette.client.election import LeaseOptions
    from kubette.client.kubeconfig import load_connection
    from kubette.controllers.manager import start_controllers
    from kubette.controllers.names import select_controllers
    from kubette.controllers.settings import Settings
    from kubette.formats.files import read_text

    names = select_controllers(controllers)
    root_ca = read_text(root_ca_file) if root_ca_file else load_connection(kubeconfig, context).ca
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
        observing=observing,
    )


def _ca_key(path: Path, certificate: str) -> Callable[[], str]:
    from kubette.controllers.cluster.signing import load_ca
    from kubette.formats.files import read_text

    key = read_text(path)
    try:
        load_ca(certificate, key)
    except (ValueError, TypeError) as error:
        raise InputError(f"cannot sign certificates with {path}: {error}") from None
    return lambda: key


def _tokens(path: Path) -> Callable[[], Tokens]:
    from kubette.formats.files import read_text
    from kubette.server.auth.credentials import Credentials
    from kubette.server.auth.tokens import TokenSigner

    signer = TokenSigner(Credentials("", "", read_text(path), ""))
    try:
        signer.sign({})
    except Exception:  # each library has its own errors for a key of the wrong sort
        raise InputError(f"{path} holds no unencrypted P-256 private key in PEM") from None
    return lambda: signer
