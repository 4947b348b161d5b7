"""`kubette down`."""

import os
import sys
from pathlib import Path

import click

from kubette.api.errors import InputError
from kubette.cli import detached
from kubette.cli.groups import path_option


@click.command()
@path_option("--kubeconfig", help="Stop the cluster that wrote this kubeconfig.")
@click.option("--all", "every", is_flag=True, help="Stop every detached cluster.")
def command(kubeconfig: Path | None, every: bool) -> None:
    """Stop a cluster that `kubette up --detach` started.

    With several running, it stops the one that $KUBECONFIG names. A data directory is kept.

    \b
    Examples:
      kubette down
      kubette down --all
    """
    clusters = detached.running()
    if not every and (kubeconfig or len(clusters) > 1):
        paths = [kubeconfig] if kubeconfig else map(Path, os.environ.get("KUBECONFIG", "").split(os.pathsep))
        # Every kubette's context has the same name, so of several merged files the first one counts.
        ours = {each.kubeconfig.resolve() for each in clusters}
        wanted = next((path.resolve() for path in paths if path.resolve() in ours), None)
        running = ", ".join(str(each.kubeconfig) for each in clusters) or "none"
        if not (clusters := [each for each in clusters if each.kubeconfig.resolve() == wanted]):
            raise InputError(f"name a running cluster with --kubeconfig, or pass --all; running: {running}")
    for cluster in clusters:
        cluster.stop()
        print(f"Stopped the cluster of {cluster.kubeconfig}.", file=sys.stderr)
    if not clusters:
        print("No detached cluster is running.", file=sys.stderr)
