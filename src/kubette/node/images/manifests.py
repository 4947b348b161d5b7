"""The JSON documents of an image, in their OCI and Docker forms: index, manifest and configuration."""

from __future__ import annotations

import hashlib
import platform
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import msgspec

from kubette.node.images import references
from kubette.node.images.errors import ImageError

T = TypeVar("T")
MAX_DOCUMENT_BYTES = 4 << 20
MAX_INDEX_DEPTH = 8
MAX_LAYERS = 127  # their folders' names must fit into one page of mount options
MEDIA_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_CONFIG_TYPES = (
    "",
    "application/vnd.oci.image.config.v1+json",
    "application/vnd.docker.container.image.v1+json",
    "application/octet-stream",
)
# The architectures and variants that a machine runs, best first.
_RUNS = {
    "amd64": (("amd64", ""), ("amd64", "v1"), ("386", "")),
    "arm64": (("arm64", ""), ("arm64", "v8"), ("arm", "v8"), ("arm", "v7"), ("arm", ""), ("arm", "v6"), ("arm", "v5")),
}
_ARCHITECTURE_NAMES = {"x86_64": "amd64", "x86-64": "amd64", "aarch64": "arm64", "i386": "386"}


class Platform(msgspec.Struct, frozen=True):
    os: str = ""
    architecture: str = ""
    variant: str = ""

    def __str__(self) -> str:
        return "/".join(filter(None, (self.os, self.architecture, self.variant)))


class Descriptor(msgspec.Struct, frozen=True, rename="camel"):
    digest: str
    size: int
    media_type: str = ""
    platform: Platform | None = None
    annotations: dict[str, str] | None = None

    def __post_init__(self) -> None:
        _check_digests([self.digest])
        if self.size < 0:
            raise ValueError("a size is negative")


class Manifest(msgspec.Struct, frozen=True, rename="camel"):
    """An image's manifest if it has a `config`, and otherwise an index of `manifests`."""

    schema_version: int
    config: Descriptor | None = None
    layers: tuple[Descriptor, ...] | None = None
    manifests: tuple[Descriptor, ...] | None = None


class ImageConfig(msgspec.Struct, frozen=True, rename="camel"):
    """What the image says about its containers."""

    user: str = ""
    env: tuple[str, ...] = ()
    entrypoint: tuple[str, ...] = ()
    cmd: tuple[str, ...] = ()
    working_dir: str = ""
    stop_signal: str = ""
    volumes: tuple[str, ...] = ()


class Layer(msgspec.Struct, frozen=True, rename="camel"):
    digest: str  # of the blob, which may be compressed
    size: int
    diff_id: str  # of the plain tar

    def __post_init__(self) -> None:
        _check_digests([self.digest, self.diff_id])


class Image(msgspec.Struct, frozen=True, rename="camel"):
    """A record of the store, so a change to these fields is a change of its format."""

    name: str  # a whole reference, or the id of an image that came with no name
    id: str  # the digest of its configuration
    config: ImageConfig
    layers: tuple[Layer, ...]  # lowest first
    digests: tuple[str, ...] = ()  # of each index that led to the manifest, and then of the manifest
    pulled: bool = False

    def __post_init__(self) -> None:
        _check_digests([self.id, *self.digests])

    @property
    def size(self) -> int:
        return sum(layer.size for layer in self.layers)

    @property
    def short_id(self) -> str:
        return self.id.partition(":")[2][:12]

    @property
    def image_id(self) -> str:
        """For a container's status."""
        return f"{references.parse(self.name).name}@{self.digests[0]}" if self.pulled else self.id

    @property
    def blobs(self) -> list[str]:
        return [self.id, *(layer.digest for layer in self.layers)]

    @property
    def folders(self) -> list[str]:
        """A name for each unpacked layer, lowest first. It stands for the layers below too, which shape its content."""
        chain, names = hashlib.sha256(), []
        for layer in self.layers:
            chain.update(f"{layer.diff_id} ".encode())
            names.append(chain.hexdigest()[:24])
        return names


class _Execution(msgspec.Struct, rename="pascal"):
    user: str | None = None
    env: tuple[str, ...] | None = None
    entrypoint: tuple[str, ...] | None = None
    cmd: tuple[str, ...] | None = None
    working_dir: str | None = None
    stop_signal: str | None = None
    volumes: dict[str, Any] | None = None


class _RootFilesystem(msgspec.Struct):
    diff_ids: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        _check_digests(self.diff_ids or ())


class _Configuration(msgspec.Struct):
    rootfs: _RootFilesystem
    os: str = ""
    architecture: str = ""
    config: _Execution | None = None


def decode(data: bytes, kind: type[T], what: str) -> T:
    check_document_size(len(data), what)
    try:
        return msgspec.json.decode(data, type=kind)
    except (ValueError, RecursionError) as error:
        raise ImageError(f"invalid {what}: {error}") from None


def check_document_size(size: int, what: str) -> None:
    if size > MAX_DOCUMENT_BYTES:
        raise ImageError(f"the {what} is larger than the limit of {MAX_DOCUMENT_BYTES >> 20} MiB")


def parse_manifest(data: bytes) -> Manifest:
    manifest = decode(data, Manifest, "manifest")
    if manifest.schema_version != 2:
        raise ImageError(f"the manifest has schema version {manifest.schema_version}, and only 2 is supported")
    if manifest.config and manifest.manifests:
        raise ImageError("invalid manifest: it is both an index and an image")
    if manifest.config and manifest.config.media_type not in _CONFIG_TYPES:
        raise ImageError(f"not a container image: its configuration has the type {manifest.config.media_type!r}")
    return manifest


def parse_config(data: bytes, layers: Sequence[Descriptor]) -> tuple[ImageConfig, tuple[Layer, ...]]:
    """Joins the manifest's layers to their diff IDs, and refuses an image that this machine cannot run."""
    document = decode(data, _Configuration, "image configuration")
    built_for = Platform(document.os, document.architecture)
    if document.architecture and _rank(built_for) is None:
        raise ImageError(f"the image is for {built_for}, and this machine runs linux/{architecture()}")
    diff_ids = document.rootfs.diff_ids or ()
    if len(diff_ids) != len(layers):
        raise ImageError(f"the image has {len(layers)} layers and {len(diff_ids)} diff IDs")
    if len(layers) > MAX_LAYERS:
        raise ImageError(f"the image has {len(layers)} layers, and the limit is {MAX_LAYERS}")
    given = document.config or _Execution()
    config = ImageConfig(
        user=given.user or "",
        env=given.env or (),
        entrypoint=given.entrypoint or (),
        cmd=given.cmd or (),
        working_dir=given.working_dir or "",
        stop_signal=given.stop_signal or "",
        volumes=tuple(given.volumes or ()),
    )
    return config, tuple(Layer(blob.digest, blob.size, diff) for blob, diff in zip(layers, diff_ids, strict=True))


def choose(entries: Sequence[Descriptor]) -> Descriptor:
    """The entry of an index that suits this machine best."""
    ranks = [(_rank(entry.platform), entry) for entry in entries if entry.media_type in ("", *MEDIA_TYPES)]
    suitable = [(rank, entry) for rank, entry in ranks if rank is not None]
    if not suitable:
        offered = ", ".join(sorted({str(entry.platform) for entry in entries if entry.platform})) or "none"
        raise ImageError(f"no match for platform in manifest: need linux/{architecture()}, found {offered}")
    return min(suitable, key=lambda pair: pair[0])[1]


def architecture() -> str:
    machine = platform.machine().lower()
    return _ARCHITECTURE_NAMES.get(machine, machine)


def _rank(offered: Platform | None) -> int | None:
    """Lower is better, and None does not run."""
    runs = _RUNS.get(architecture(), ((architecture(), ""),))
    if offered is None:
        return len(runs)
    kind = _ARCHITECTURE_NAMES.get(offered.architecture, offered.architecture), offered.variant
    return runs.index(kind) if offered.os in ("linux", "") and kind in runs else None


def _check_digests(digests: Iterable[str]) -> None:
    for digest in digests:
        if problem := references.digest_problem(digest):
            raise ValueError(f"{problem}: {digest[:150]!r}")
