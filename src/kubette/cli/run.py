"""`kubette run`."""

import asyncio
import contextlib
import os
import signal
import sys
from typing import Annotated

import typer

from kubette.cli.common import STOP_SIGNALS, run_until_stopped
from kubette.cli.flags import Launch, with_cluster_flags

CONTEXT_SETTINGS = {"allow_interspersed_args": False}
NOT_RUNNABLE, NOT_FOUND, SIGNALLED = 126, 127, 128  # as in a shell


@with_cluster_flags
def command(launch: Launch, program: Annotated[list[str], typer.Argument(metavar="-- COMMAND [ARGS]...")]) -> None:
    """Run a command against a throw-away cluster, and exit with its exit code.

    \b
    Examples:
      kubette run -- go test ./...
      kubette run -f app.yaml -- kubectl wait --for=condition=Available deployment --all
    """
    code = run_until_stopped(_run(launch, program))
    raise typer.Exit(SIGNALLED + signal.SIGINT if code is None else code)


async def _run(launch: Launch, program: list[str]) -> int:
    from kubette.cluster.kubeconfig import IN_CLUSTER_VARIABLES
    from kubette.cluster.parts import Parts
    from kubette.cluster.serving import serving

    async with serving(Parts(launch.options), launch.kubeconfig) as kubeconfig:
        inherited = {name: value for name, value in os.environ.items() if name not in IN_CLUSTER_VARIABLES}
        try:
            process = await asyncio.create_subprocess_exec(*program, env=inherited | {"KUBECONFIG": str(kubeconfig)})
        except OSError as error:
            print(f"kubette: cannot run {program[0]}: {error.strerror}", file=sys.stderr)
            return NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_RUNNABLE
        for number in STOP_SIGNALS:
            asyncio.get_running_loop().add_signal_handler(number, _pass_on, number, process)
        code = await process.wait()
        return code if code >= 0 else SIGNALLED - code


def _pass_on(number: int, process: asyncio.subprocess.Process) -> None:
    """The cluster stays up while the command cleans up. A terminal has already sent it Ctrl-C."""
    with contextlib.suppress(OSError):
        if number == signal.SIGINT and os.tcgetpgrp(0) == os.getpgrp():
            return
    with contextlib.suppress(ProcessLookupError):
        process.send_signal(number)
