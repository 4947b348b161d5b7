"""Streams of an image's bytes: hashed, decompressed, limited in size, and read away from the event loop."""

import asyncio
import contextlib
import gzip
import hashlib
import io
import sys
import threading
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol, TypeVar

from kubette.node.images import unpacker
from kubette.node.images.errors import ImageError, explained
from kubette.node.images.manifests import Layer

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

T = TypeVar("T")
CHUNK_BYTES = 1 << 20
MAX_LAYER_BYTES = 32 << 30
MAX_LAYER_ENTRIES = 1_000_000
Read = Callable[[int], bytes]


class Progress(Protocol):
    def __call__(self, what: str, done: int, total: int | None) -> None:
        """Counts bytes, and may be called from any thread."""


def no_progress(what: str, done: int, total: int | None) -> None:
    pass


class Digester:
    """Hashes with the algorithm of the digest that is expected."""

    def __init__(self, expected: str = "sha256:") -> None:
        self._expected, self._hash = expected, hashlib.new(expected.partition(":")[0])
        self.size = 0

    def update(self, data: bytes) -> None:
        self._hash.update(data)
        self.size += len(data)

    @property
    def digest(self) -> str:
        return f"{self._hash.name}:{self._hash.hexdigest()}"

    def check(self, what: str = "digest") -> None:
        if self.digest != self._expected:
            raise ImageError(f"wrong {what}: expected {self._expected}, got {self.digest}")


async def in_thread(work: Callable[[threading.Event], T]) -> T:
    """Cancelling sets the event and waits for the thread, so that nothing is cleaned up under it."""
    stop = threading.Event()
    running = asyncio.get_running_loop().run_in_executor(None, work, stop)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        stop.set()
        await asyncio.gather(running, return_exceptions=True)
        raise


def check_running(stop: threading.Event) -> None:
    if stop.is_set():
        raise ImageError("interrupted")


def check_layer_size(size: int) -> None:
    if size > MAX_LAYER_BYTES:
        raise ImageError(f"a layer is larger than the limit of {MAX_LAYER_BYTES >> 30} GiB")


class _Rewound(io.RawIOBase):
    """A stream with its first bytes put back, since a pipe cannot seek."""

    def __init__(self, start: bytes, read: Read) -> None:
        self._start, self._read = start, read

    def read(self, size: int = -1) -> bytes:
        data, self._start = self._start[:size], self._start[size:]
        return data + self._read(size - len(data))


@contextlib.contextmanager
def decompressed(read: Read) -> Iterator[Read]:
    """Goes by the content, as containerd does: old archives have no media types, and some images have wrong ones."""
    start = read(4)
    stream = _Rewound(start, read)
    try:
        if start.startswith(b"\x1f\x8b\x08"):
            with gzip.open(stream) as gzipped:
                yield gzipped.read
        elif start == b"\x28\xb5\x2f\xfd" or start[1:] == b"\x2a\x4d\x18":  # a frame, or a skippable one
            with zstd.ZstdFile(stream) as frames:
                yield frames.read
        else:
            yield stream.read
    except (EOFError, gzip.BadGzipFile, zlib.error, zstd.ZstdError) as error:
        raise ImageError(f"cannot decompress: {error}") from None


@contextlib.contextmanager
def plain_tar(path: Path, layer: Layer, stop: threading.Event) -> Iterator[Read]:
    """Reads a layer's blob. On leaving, it reads whatever is left and checks the diff ID."""
    digester = Digester(layer.diff_id)
    with path.open("rb") as blob, decompressed(blob.read) as read_plain:

        def read(size: int) -> bytes:
            check_running(stop)
            digester.update(data := read_plain(size))
            check_layer_size(digester.size)
            return data

        yield read
        while read(CHUNK_BYTES):
            pass
    digester.check("diff ID")


def check_layer(path: Path, layer: Layer, stop: threading.Event) -> None:
    """It must be a tar within the limits, with the diff ID that the image claims."""
    with explained(f"layer {layer.digest}"), plain_tar(path, layer, stop) as read:
        try:
            for _ in unpacker.entries(read, MAX_LAYER_BYTES, MAX_LAYER_ENTRIES):
                pass
        except unpacker.BadTar as error:
            raise ImageError(str(error)) from None
