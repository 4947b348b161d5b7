"""`kubette run`."""

import asyncio
import contextlib
import os
import signal
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from kubette.api.errors import InputError
from kubette.cli.common import cannot_run, import_aiohttp_aside, on_stop_signal, run_until_stopped
from kubette.cli.flags import Launch, cluster_flags
from kubette.cli.observing import log_flags

if TYPE_CHECKING:
    from kubette.cluster.wiring.parts import Parts

SIGNALLED = 128  # as in a shell


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("program", nargs=-1, required=True, metavar="-- COMMAND [ARGS]...")
@click.option("--inside", is_flag=True, help="Run it on the pod network, as `kubette enter` does.")
@cluster_flags
@log_flags
def command(launch: Launch, inside: bool, program: Sequence[str]) -> None:
    """Run a command against a throw-away cluster.

    The exit code is that of the command.

    \b
    Examples:
      kubette run -- go test ./...
      kubette run -f app.yaml -- kubectl wait --for=condition=Available deployment --all
      kubette run --runtime container --inside -- pytest
    """
    if inside:
        if launch.options.node.runtime.name != "container" or "node" in launch.options.disable:
            raise InputError("--inside needs the pod network: pass --runtime container, and do not disable the node")
        program = [sys.executable, "-P", "-m", "kubette", "enter", "--", *program]
    code = run_until_stopped(_run(launch, program))
    sys.exit(SIGNALLED + signal.SIGINT if code is None else code)


async def _run(launch: Launch, program: Sequence[str]) -> int:
    import_aiohttp_aside()
    from kubette.cluster.wiring.kubeconfig import environment_for
    from kubette.cluster.wiring.parts import Parts
    from kubette.cluster.wiring.serving import serving

    parts = Parts(launch.options)
    async with serving(parts, launch.kubeconfig) as kubeconfig:
        # Without the variable, envtest would start an API server of its own and leave this cluster unused.
        environment = environment_for(kubeconfig) | {"USE_EXISTING_CLUSTER": "true"}
        early: list[int] = []  # the command can be running before its start returns
        on_stop_signal(early.append)
        try:
            process = await asyncio.create_subprocess_exec(*program, env=environment)
        except OSError as error:
            return cannot_run(program[0], error)
        on_stop_signal(lambda number: None if _has_it_already(number) else _send(number, process))
        for number in early:
            _send(number, process)
        if code := await process.wait():
            _explain(parts)
        return code if code >= 0 else SIGNALLED - code


def _explain(parts: "Parts") -> None:
    """The cluster is about to go, and with it the reason why the command may have failed."""
    from kubette.cluster.api import diagnosis

    if lines := diagnosis.report(parts):
        print("kubette: the command failed. This is what was stuck in the cluster.", *lines, sep="\n", file=sys.stderr)


def _has_it_already(number: int) -> bool:
    """Whether the command got this signal too, as it does when a terminal sends Ctrl-C."""
    try:
        return number == signal.SIGINT and os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


def _send(number: int, process: asyncio.subprocess.Process) -> None:
    """The cluster stays up while the command cleans up."""
    with contextlib.suppress(ProcessLookupError):
        process.send_signal(number)
