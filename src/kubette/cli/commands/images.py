"""`kubette images`."""

from __future__ import annotations

import asyncio
import contextlib
import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import click

from kubette.api.errors import InputError
from kubette.cli.common import mirror_flag
from kubette.node.images.references import InvalidReference

if TYPE_CHECKING:
    from kubette.node.images.content import Progress
    from kubette.node.images.service import Images

T = TypeVar("T")


@click.group()
def command() -> None:
    """Manage the images that --runtime container runs.

    They are kept in $KUBETTE_IMAGES, or else in ~/.cache/kubette/images.

    \b
    Examples:
      docker save app:dev | kubette images load -
      kubette images pull nginx:1.27
    """


@command.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("--name", metavar="IMAGE", help="Store the archive's one image under this name instead.")
def load(files: Sequence[str], name: str | None) -> None:
    """Add the images of OCI or `docker save` archives. - reads standard input."""
    if name and len(files) > 1:
        raise InputError("--name needs a single archive")
    if "-" in files and sys.stdin.isatty():
        raise InputError("standard input is a terminal: pipe an archive in, or name a file")

    async def work(images: Images) -> None:
        for file in files:
            with _bars() as progress:
                loaded = await images.load(sys.stdin.buffer if file == "-" else file, name, progress)
            for image in loaded:
                print(image.name)
                if image.name == image.id:
                    print("The archive gives this image no name. Use --name to give it one.", file=sys.stderr)

    _run(work)


@command.command()
@click.argument("names", nargs=-1, required=True, metavar="IMAGE...")
@mirror_flag
def pull(names: Sequence[str], registry_mirror: Sequence[str]) -> None:
    """Fetch images from their registries, with the logins of your Docker configuration."""

    async def work(images: Images) -> None:
        for name in names:
            try:
                with _bars() as progress:
                    image = await images.pull(name, progress=progress)
            except InvalidReference as error:
                raise InputError(f"cannot pull {name!r}: {error}") from None
            print(image.name)

    _run(work, registry_mirror)


@command.command("list")
def list_images() -> None:
    """Show the stored images, with the size of their layers as they arrived."""
    from rich.filesize import decimal

    rows = [(image.name, image.short_id, decimal(image.size)) for image in _run(lambda images: images.list())]
    width = max(len(name) for name, _, _ in [("IMAGE", "", ""), *rows])
    for name, short_id, size in [("IMAGE", "ID", "SIZE"), *rows]:
        print(f"{name:{width}}   {short_id:12}   {size}")


@command.command()
@click.argument("names", nargs=-1, required=True, metavar="IMAGE...")
def remove(names: Sequence[str]) -> None:
    """Remove images by name or ID. Running containers are not affected."""

    async def work(images: Images) -> None:
        for image in await images.remove(names):
            print(image.name)
        await _collect(images)

    _run(work)


@command.command()
@click.option("--all", "unused", is_flag=True, help="Also remove every image that no running cluster uses.")
def prune(unused: bool) -> None:
    """Delete what replaced images and interrupted pulls have left."""

    async def work(images: Images) -> None:
        await _collect(images)  # first, since a full disk has no room for new records
        if unused:
            for image in await images.remove_unused():
                print(image.name)
            await _collect(images)

    _run(work)


async def _collect(images: Images) -> None:
    async def remove_tree(path: Path) -> None:
        """Its files belong to the ids of containers."""
        from kubette.node.runtimes.launcher.helper import Helper
        from kubette.node.runtimes.launcher.ids import container_ids

        with contextlib.closing(Helper("containers", container_ids())) as helper:
            await helper.remove_tree(path)

    await images.collect(remove_tree)


def _run(work: Callable[[Images], Awaitable[T]], mirrors: Sequence[str] = ()) -> T:
    from kubette.node.images.service import Images

    async def main() -> T:
        async with Images(mirrors=mirrors) as images:
            return await work(images)

    return asyncio.run(main())


@contextlib.contextmanager
def _bars() -> Iterator[Progress]:
    """On standard error, if that is a terminal."""
    from rich import progress
    from rich.console import Console

    columns = "{task.description}", progress.BarColumn(), progress.DownloadColumn(), progress.TransferSpeedColumn()
    display = progress.Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())
    tasks: dict[str, progress.TaskID] = {}

    def report(what: str, done: int, total: int | None) -> None:
        if what not in tasks:
            tasks[what] = display.add_task(what, total=total)
        display.update(tasks[what], completed=done)

    with display:
        yield report
