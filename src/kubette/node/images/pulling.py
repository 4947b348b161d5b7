"""Pulls an image into the store: picks a source and a platform, and downloads and checks what the store lacks."""

import asyncio
import ssl
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import aiohttp

from kubette.api.version import VERSION
from kubette.node.images import content, credentials, manifests, registry
from kubette.node.images.content import Digester, Progress, in_thread
from kubette.node.images.credentials import Credential
from kubette.node.images.errors import ImageError, explained
from kubette.node.images.manifests import Descriptor, Image, Layer
from kubette.node.images.mirrors import mirrors_of, root_of
from kubette.node.images.references import Reference
from kubette.node.images.registry import Repository
from kubette.node.images.store import Store

PARALLEL_DOWNLOADS = 4


class Puller:
    """Making one blocks, since it reads the system's certificates."""

    def __init__(self, store: Store, mirrors: Sequence[str]) -> None:
        self._store, self._mirrors, self._tls = store, mirrors, ssl.create_default_context()
        self._downloads = asyncio.Semaphore(PARALLEL_DOWNLOADS)
        self._blob_locks = weakref.WeakValueDictionary[str, asyncio.Lock]()
        self._checked: set[Layer] = set()

    async def pull(self, reference: Reference, secrets: Sequence[Mapping[str, Any]], progress: Progress) -> Image:
        sources = [(root, urlsplit(root).netloc) for root in mirrors_of(reference.registry, self._mirrors)]
        failures = []
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._tls),
            timeout=registry.TIMEOUT,
            headers={"User-Agent": f"kubette/{VERSION}", "Accept-Encoding": "identity"},
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            read_bufsize=content.CHUNK_BYTES,
        ) as http:
            for root, host in [*sources, (root_of(reference.registry), reference.registry)]:
                origin = reference.registry if host != reference.registry else None
                logins, problems = await _logins(secrets, host, reference.repository)
                try:
                    repository = Repository(http, root, reference.repository, origin, logins)
                    return await self._pull_from(repository, reference, progress)
                except ImageError as error:
                    failures += [f"mirror {host}: {error}" if origin else str(error), *problems]
        raise ImageError("; ".join(failures))

    async def _pull_from(self, repository: Repository, reference: Reference, progress: Progress) -> Image:
        with explained(f'failed to resolve reference "{reference}"'):
            try:
                digest, data = await repository.resolve(reference.digest or reference.tag or "latest")
            except registry.NotFound as error:
                raise ImageError(f"{reference}: {error}") from None
            digests, manifest = [digest], manifests.parse_manifest(data)
            while not manifest.config:
                if len(digests) >= manifests.MAX_INDEX_DEPTH:
                    raise ImageError(f"indexes are nested deeper than the limit of {manifests.MAX_INDEX_DEPTH}")
                digest, data = await repository.manifest(manifests.choose(manifest.manifests or ()).digest)
                digests, manifest = [*digests, digest], manifests.parse_manifest(data)
        manifests.check_document_size(manifest.config.size, "image configuration")
        await asyncio.to_thread(self._store.hold, [manifest.config.digest])
        await self._fetch(repository, manifest.config, content.no_progress)
        data = await asyncio.to_thread(self._store.blob(manifest.config.digest).read_bytes)
        config, layers = manifests.parse_config(data, manifest.layers or ())
        image = Image(str(reference.canonical), manifest.config.digest, config, layers, tuple(digests), pulled=True)
        for layer in layers:
            content.check_layer_size(layer.size)
        await asyncio.to_thread(self._store.hold, [*image.blobs, *image.folders])
        stored = await asyncio.to_thread(self._store.images)
        self._checked.update(layer for other in stored for layer in other.layers)
        try:
            async with asyncio.TaskGroup() as group:
                for layer in dict.fromkeys(layers):
                    group.create_task(self._fetch(repository, layer, progress))
        except ExceptionGroup as failed:
            raise failed.exceptions[0] from None
        if image not in stored:
            await asyncio.to_thread(self._store.add, [image])
        return image

    async def _fetch(self, repository: Repository, blob: Descriptor | Layer, progress: Progress) -> None:
        """Pods that start together download a blob once: the others wait, and then find it."""

        async def check(path: Path) -> None:
            if isinstance(blob, Layer) and blob not in self._checked:
                await in_thread(lambda stop: content.check_layer(path, blob, stop))
                self._checked.add(blob)

        async with self._blob_locks.setdefault(blob.digest, asyncio.Lock()):
            if (path := self._store.blob(blob.digest)).exists():
                await check(path)
                return
            with self._store.scratch() as scratch:
                async with self._downloads:
                    await _download(repository, blob, path := Path(scratch, "blob"), progress)
                await check(path)
                await in_thread(lambda _: self._store.add_blob(path, blob.digest))


async def _download(repository: Repository, blob: Descriptor | Layer, path: Path, progress: Progress) -> None:
    digester = Digester(blob.digest)
    with path.open("wb") as file:

        def write(data: bytes) -> None:
            digester.update(data)
            file.write(data)
            progress(blob.digest[7:19], digester.size, blob.size)

        try:
            await repository.download(blob.digest, blob.size, lambda data: in_thread(lambda _: write(data)))
            digester.check()
        except ImageError as error:
            raise ImageError(f"blob {blob.digest}: {error}") from None


async def _logins(
    secrets: Sequence[Mapping[str, Any]], host: str, repository: str
) -> tuple[list[Credential | None], list[str]]:
    """The logins to try in turn, and why the user's own is not among them. A broken one must not stop a public pull."""
    of_pod = credentials.from_secrets(secrets, host, repository)
    own, problems = None, []
    try:
        own = await asyncio.to_thread(credentials.from_docker_config, host)
    except ImageError as error:
        problems.append(str(error))
    logins: list[Credential | None] = [*of_pod, own] if own else [*of_pod]
    # On a real node, a wrong Secret fails the pull even of a public image.
    return logins if of_pod else [*logins, None], problems
