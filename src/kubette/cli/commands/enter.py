"""`kubette enter`."""

import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from kubette.api.errors import InputError
from kubette.cli import detached
from kubette.cli.common import cannot_run
from kubette.cli.groups import path_option


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("program", nargs=-1, required=True, metavar="-- COMMAND [ARGS]...")
@path_option("--kubeconfig", help="That of the cluster. By default $KUBECONFIG, or else the one detached cluster's.")
def command(kubeconfig: Path | None, program: Sequence[str]) -> None:
    """Run a command on the network of a cluster that has --runtime container.

    The command keeps your files and user. Services' names and pods' addresses work in it, and it has an address of
    its own, in $KUBETTE_IP.

    \b
    Examples:
      kubette enter -- curl http://web.default
      kubette enter -- bash
    """
    from kubette.client.kubeconfig import load_connection
    from kubette.cluster.wiring.kubeconfig import environment_for

    if sys.platform != "linux":
        raise InputError("the pod network needs Linux")
    from kubette.node.network.entering import enter

    files = str(kubeconfig.absolute()) if kubeconfig else os.environ.get("KUBECONFIG") or _only_detached()
    address = enter(load_connection(files).server)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the command would inherit that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(program[0], list(program), environment_for(files) | {"KUBETTE_IP": address})
    except OSError as error:
        sys.exit(cannot_run(program[0], error))


def _only_detached() -> str:
    kubeconfigs = [str(each.kubeconfig) for each in detached.running()]
    if len(kubeconfigs) != 1:
        running = ", ".join(kubeconfigs) or "none"
        raise InputError(f"name a running cluster with --kubeconfig or $KUBECONFIG; detached: {running}")
    return kubeconfigs[0]
