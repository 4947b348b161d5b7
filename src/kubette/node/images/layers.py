"""Turns an image's layers into folders for overlayfs.

The files must belong to the container's users, so `unpacker` writes them from inside the runtime's user namespace.
This side does the rest: it decompresses the blob into a socket, checks the diff ID, and gives the folder its name.
"""

import asyncio
import contextlib
import fcntl
import os
import shutil
import socket
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any, Protocol

from kubette.node.images import content, unpacker
from kubette.node.images.errors import explained
from kubette.node.images.manifests import Image, Layer
from kubette.node.images.store import Store

_EMPTY = "empty"
_LOCK_POLL_SECONDS = 0.02


class Ids(Protocol):
    @property
    def key(self) -> str:
        """Names the mapping of user ids, on which the owners of unpacked files depend."""

    @property
    def several(self) -> bool:
        """Whether ids other than 0 are mapped."""


class Helper(Protocol):
    """What unpacking needs of the runtime's process in the user namespace."""

    @property
    def ids(self) -> Ids: ...

    async def run_chrooted(
        self,
        folder: Path,
        file: Path,
        function: str,
        arguments: dict[str, Any],
        /,
        *,
        fds: list[int],
        lower: list[Path],
    ) -> object: ...

    async def remove_tree(self, path: Path, /) -> None: ...


async def unpack(store: Store, image: Image, helper: Helper) -> list[Path]:
    """The image's folders, lowest first. The store must hold the image."""
    root = store.unpacked / helper.ids.key
    if not image.layers:  # overlayfs needs one
        await asyncio.to_thread(store.hold, [_EMPTY])
        return [_public_folder(_public_folder(root) / _EMPTY)]
    folders = [root / name for name in image.folders]
    for number, (layer, folder) in enumerate(zip(image.layers, folders, strict=True)):
        if not folder.exists():
            async with _locked(_public_folder(root) / f"{folder.name}.lock"):  # another cluster may be at it
                if not folder.exists():
                    with explained(f"layer {layer.digest}"):
                        await _unpack_layer(store, layer, folder, folders[:number], helper)
    return folders


async def collect(store: Store, remove_tree: Callable[[Path], Awaitable[None]]) -> None:
    async with _locked(store.folder / "collector.lock"):
        for folder in await asyncio.to_thread(store.collect):
            try:
                await asyncio.to_thread(delete, folder)
            except PermissionError:
                await remove_tree(folder)


def delete(folder: Path) -> None:
    """Raises `PermissionError` if it has files of subordinate ids, which only a helper can delete."""

    def make_writable(path: Path) -> None:
        path.chmod(0o700)
        with os.scandir(path) as entries:
            children = [Path(entry) for entry in entries if entry.is_dir(follow_symlinks=False)]
        for child in children:
            make_writable(child)

    make_writable(folder)
    shutil.rmtree(folder)


def _public_folder(path: Path) -> Path:
    """The container's root may be another user than the store's."""
    path.mkdir(exist_ok=True)
    path.chmod(0o755)
    return path


async def _unpack_layer(store: Store, layer: Layer, target: Path, lowers: list[Path], helper: Helper) -> None:
    draft = store.scratch_in(target.parent)
    arguments = {
        "lowers": [lower.name for lower in reversed(lowers)],
        "several_ids": helper.ids.several,
        "max_bytes": content.MAX_LAYER_BYTES,
        "max_entries": content.MAX_LAYER_ENTRIES,
    }

    async def consume(fd: int) -> None:
        await helper.run_chrooted(draft, Path(unpacker.__file__), "main", arguments, fds=[fd], lower=[target.parent])

    try:
        await _stream(store.blob(layer.digest), layer, consume)
        draft.rename(target)
    except BaseException:
        with contextlib.suppress(Exception):  # a later prune tries again
            await helper.remove_tree(draft)
        raise


async def _stream(blob: Path, layer: Layer, consume: Callable[[int], Awaitable[None]]) -> None:
    """A socket, unlike a pipe, can be shut while other processes still have copies of it."""
    ours, theirs = socket.socketpair()

    def feed(stop: threading.Event) -> None:
        try:
            # The unpacker stops reading at the tar's end mark, but the diff ID covers what follows too.
            with content.plain_tar(blob, layer, stop) as read, contextlib.suppress(ConnectionError):
                while data := read(content.CHUNK_BYTES):
                    ours.sendall(data)
        finally:
            ours.shutdown(socket.SHUT_WR)

    with ours, theirs:
        ours.setblocking(True)  # whatever socket.setdefaulttimeout says
        theirs.setblocking(True)
        feeding = asyncio.ensure_future(content.in_thread(feed))
        try:
            await consume(theirs.fileno())
        except BaseException as error:
            if feeding.done() and isinstance(error, Exception):
                feeding.result()  # a damaged blob explains more than the short tar that came of it
            feeding.cancel()
            raise
        finally:
            theirs.shutdown(socket.SHUT_RDWR)
            await asyncio.gather(feeding, return_exceptions=True)
        feeding.result()


@contextlib.asynccontextmanager
async def _locked(path: Path) -> AsyncIterator[None]:
    """It polls, since a thread that waits in flock cannot be cancelled."""
    with path.open("ab") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                await asyncio.sleep(_LOCK_POLL_SECONDS)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)
