"""What the long-running commands share: the loop, signals, and joining another cluster."""

from __future__ import annotations

import asyncio
import contextlib
import gc
import importlib
import signal
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from kubette.cli.groups import path_option

if TYPE_CHECKING:
    from kubette.api.client import Client
    from kubette.client.election import LeaseOptions
    from kubette.cluster.wiring.observing import Observing
    from kubette.tasks import Scope

T = TypeVar("T")
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
NOT_RUNNABLE, NOT_FOUND = 126, 127  # as in a shell
kubeconfig_flag = path_option("--kubeconfig", help="The cluster to join. In a pod, its own by default.")
context_flag = click.option("--context", metavar="NAME", help="A context of the kubeconfig.")
mirror_flag = click.option(
    "--registry-mirror",
    multiple=True,
    metavar="[REGISTRY=]URL",
    help="Ask this mirror first, by default for Docker Hub's images. Repeatable.",
)
port_flag = click.option(
    "--port", type=click.IntRange(0, 65535), default=0, show_default=False, metavar="N", help="By default, a free one."
)


def cannot_run(program: str, error: OSError) -> int:
    """Says so, and gives the exit code."""
    print(f"kubette: cannot run {program}: {error.strerror}", file=sys.stderr)
    return NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_RUNNABLE


def on_stop_signal(handle: Callable[[int], object]) -> None:
    """Replaces the running loop's earlier handler."""
    for number in STOP_SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN or number is not signal.SIGHUP:  # as under nohup
            asyncio.get_running_loop().add_signal_handler(number, handle, number)


def run_until_stopped(work: Coroutine[Any, Any, T]) -> T | None:
    """A stop signal cancels the work, once, and gives None when it has cleaned up."""
    from kubette.tasks import new_loop

    async def main() -> T | None:
        task = asyncio.ensure_future(work)
        on_stop_signal(lambda _: task.cancelling() or task.cancel())
        with contextlib.suppress(asyncio.CancelledError):
            return await task
        return None

    # Objects are trees, which reference counts free. So young sweeps are kept short, and full ones rare.
    gc.set_threshold(10_000, 1, 1000)
    sys.setswitchinterval(0.001)  # how long the loop waits for a computing thread, after each of its system calls
    with asyncio.Runner(loop_factory=new_loop) as runner:
        return runner.run(main())


def import_aiohttp_aside() -> None:
    """It reads the system's certificates as it is imported, which a second core can do while the parts start."""
    threading.Thread(target=importlib.import_module, args=["aiohttp"], name="kubette-import").start()


def run_component(
    name: str,
    kubeconfig: Path | None,
    start: Callable[[Client, Scope], Awaitable[object] | object],
    lease: LeaseOptions | None = None,
    *,
    context: str | None = None,
    observing: Observing,
) -> None:
    """Run one component against another cluster until a stop signal; with a lease, only while it leads."""
    from kubette.cluster.wiring.standalone import join

    run_until_stopped(join(name, kubeconfig, context, start, lease, observing))
