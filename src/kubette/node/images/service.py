"""`Images`: all that a container runtime, a cluster or a command does with images."""

from __future__ import annotations

import asyncio
import builtins
import contextlib
import os
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Self, TypeVar

from kubette.formats.files import FilePath
from kubette.node.images import archives, layers, references
from kubette.node.images.content import Progress, in_thread, no_progress
from kubette.node.images.errors import ImageError, explained
from kubette.node.images.manifests import Image
from kubette.node.images.store import Store, default_folder

if TYPE_CHECKING:
    from kubette.node.images.pulling import Puller

T = TypeVar("T")


class Images:
    """No prune or removal takes the content of an image that this has returned, until it is closed.

    Failures raise `ImageError`, and a malformed name raises `InvalidReference`.
    """

    def __init__(self, folder: FilePath | None = None, mirrors: Sequence[str] = ()) -> None:
        self._folder, self._mirrors = default_folder() if folder is None else Path(folder), mirrors
        self._store: Store | None = None
        self._puller: Puller | None = None
        self._opening = threading.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        store, self._store, self._puller = self._store, None, None
        if store:
            with contextlib.suppress(FileNotFoundError):  # the store was deleted meanwhile
                await asyncio.to_thread(store.close)

    async def find(self, text: str) -> Image | None:
        """By a reference or by the image's id."""
        return await self._with_store(lambda store: store.find(text))

    async def list(self) -> builtins.list[Image]:
        return await self._with_store(Store.images)

    async def load(
        self, source: FilePath | BinaryIO, name: str | None = None, progress: Progress = no_progress
    ) -> builtins.list[Image]:
        """Adds the images of an archive."""
        store = await self._open()

        def load(stop: threading.Event) -> builtins.list[Image]:
            if not isinstance(source, str | os.PathLike):
                with explained("cannot load the archive"):
                    return archives.load(store, source, name, progress, stop)
            with explained(f"cannot load {source}"), open(source, "rb") as file:
                return archives.load(store, file, name, progress, stop)

        return await in_thread(load)

    async def pull(
        self, text: str, secrets: Sequence[Mapping[str, Any]] = (), progress: Progress = no_progress
    ) -> Image:
        """Always asks the registry. `secrets` are a pod's pull Secrets, as the API has them."""
        reference = references.parse(text)
        puller = self._puller or await self._with_store(self._make_puller)
        with explained(f'failed to pull and unpack image "{reference}"'):
            return await puller.pull(reference, secrets, progress)

    def _make_puller(self, store: Store) -> Puller:
        from kubette.node.images.pulling import Puller

        with self._opening:
            self._puller = self._puller or Puller(store, self._mirrors)
            return self._puller

    async def unpack(self, image: Image, helper: layers.Helper) -> builtins.list[Path]:
        """The folders that overlayfs stacks into an image from `find` or `pull`, lowest first, in one parent."""
        store = await self._open()
        with explained(f"cannot unpack {image.name}"):
            return await layers.unpack(store, image, helper)

    async def remove(self, texts: Sequence[str]) -> builtins.list[Image]:
        """Removes the names. Their content stays until `collect`."""
        return await self._with_store(lambda store: store.remove(texts))

    async def remove_unused(self) -> builtins.list[Image]:
        """Removes the names of all images that no running cluster uses."""
        return await self._with_store(Store.remove_unused)

    async def collect(self, remove_tree: Callable[[Path], Awaitable[None]]) -> None:
        """Deletes the content that has no name and no user. `remove_tree` gets what belongs to subordinate ids."""
        store = await self._open()
        with explained(f"cannot prune {store.folder}"):
            await layers.collect(store, remove_tree)

    async def _open(self) -> Store:
        return self._store or await self._with_store(lambda store: store)

    async def _with_store(self, work: Callable[[Store], T]) -> T:
        def run(_: threading.Event) -> T:
            try:
                with self._opening:
                    store = self._store = self._store or Store(self._folder)
                return work(store)
            except OSError as error:
                raise ImageError(f"cannot use the image store {self._folder}: {error}") from error

        return await in_thread(run)
