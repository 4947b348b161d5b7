"""`kubette up`."""

import asyncio
import gc
import shlex
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import click

from kubette.cli.common import import_aiohttp_aside, run_until_stopped
from kubette.cli.flags import Launch, cluster_flags
from kubette.cli.observing import log_flags


@click.command()
@click.option("--detach", "-d", is_flag=True, help="Run in the background until `kubette down`.")
@click.option("--from", "dump", multiple=True, metavar="DUMP", help="Serve this dump of a cluster. Repeatable.")
@cluster_flags
@log_flags
def command(launch: Launch, detach: bool, dump: Sequence[str]) -> None:
    """Start a cluster.

    Once it is ready, the line that points kubectl at it is printed.

    \b
    Examples:
      kubette up --nodes 10 -f app.yaml
      kubette up --data-dir state --runtime process
      eval "$(kubette up --detach)"
    """
    if dump:
        from kubette.planner.dumps.serving import serving_dump

        options, assumptions = serving_dump(dump, launch.options)
        launch = replace(launch, options=options)
        sys.stderr.writelines(f"{line}\n" for line in assumptions)
    if detach:
        from kubette.cli import detached

        kubeconfig, url = detached.start(lambda ready: run_until_stopped(_serve(launch, ready)))
        _announce(kubeconfig, url, "kubette down")
    else:
        run_until_stopped(_serve(launch, lambda kubeconfig, url: _announce(kubeconfig, url, "Ctrl-C")))


async def _serve(launch: Launch, ready: Callable[[Path, str], None]) -> None:
    gc.disable()  # start-up's objects last as long as the process, so no collection need visit them
    import_aiohttp_aside()
    from kubette.cluster.wiring.parts import Parts
    from kubette.cluster.wiring.serving import serving

    async with serving(parts := Parts(launch.options), launch.kubeconfig) as kubeconfig:
        ready(kubeconfig, parts.url())
        gc.freeze()
        gc.enable()
        await asyncio.Event().wait()


def _announce(kubeconfig: Path, url: str, how_to_stop: str) -> None:
    print(f"Kubernetes is ready at {url}. Stop it with {how_to_stop}.", file=sys.stderr, flush=True)
    print(f"export KUBECONFIG={shlex.quote(str(kubeconfig))}", flush=True)
