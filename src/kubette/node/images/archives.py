"""Loads OCI archives and those of `docker save`.

An archive may come from a pipe, and its index may be its last member. So every file in it is first copied into the
store's scratch space, under a number and never under its own name. The images are then read from the copies.
"""

import os
import posixpath
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec.structs import replace

from kubette.node.images import content, manifests, references, unpacker
from kubette.node.images.content import Digester, Progress, Read
from kubette.node.images.errors import ImageError
from kubette.node.images.manifests import Descriptor, Image
from kubette.node.images.store import Store

MAX_ARCHIVE_BYTES = 256 << 30
MAX_ARCHIVE_ENTRIES = 100_000


class _Saved(msgspec.Struct, rename="pascal"):
    """An entry of Docker's manifest.json."""

    config: str
    layers: list[str] | None = None
    repo_tags: list[str] | None = None


class _Files:
    def __init__(self, read: Read, scratch: Path) -> None:
        self._files: dict[str, Descriptor] = {}
        self._links: dict[str, str] = {}  # `docker save` writes a repeated layer as a link
        self.copies: dict[str, Path] = {}  # by digest
        for number, (member, read_member) in enumerate(unpacker.entries(read, MAX_ARCHIVE_BYTES, MAX_ARCHIVE_ENTRIES)):
            name = _normal(member.name)
            if member.issym():
                self._links[name] = _normal(posixpath.join(posixpath.dirname(name), member.linkname))
            elif member.islnk():
                self._links[name] = _normal(member.linkname)
            elif member.isreg():
                content.check_layer_size(member.size)
                algorithm = posixpath.basename(posixpath.dirname(name))
                digester = Digester(algorithm if algorithm in ("sha384", "sha512") else "sha256")
                with (copy := scratch / str(number)).open("wb") as file:
                    while data := read_member(content.CHUNK_BYTES):
                        digester.update(data)
                        file.write(data)
                self._files[name], self.copies[digester.digest] = Descriptor(digester.digest, digester.size), copy

    def __contains__(self, name: str) -> bool:
        return name in self._files or name in self._links

    def named(self, name: str) -> Descriptor:
        """A name that states a digest must state the right one."""
        path = _normal(name)
        claimed = (
            ":".join(path.removeprefix("blobs/").split("/")) if "/" in path else f"sha256:{path.partition('.')[0]}"
        )
        for _ in range(unpacker.MAX_LINKS):
            path = self._links.get(path, path)
        if not (found := self._files.get(path)):
            raise ImageError(f"the archive lacks {name!r}")
        if not references.digest_problem(claimed) and found.digest != claimed:
            raise ImageError(f"wrong digest: expected {claimed}, got {found.digest}")
        return found

    def blob(self, wanted: Descriptor) -> Descriptor:
        found = self.named(_blob_name(wanted))
        if found.size != wanted.size:
            raise ImageError(f"wrong size of {wanted.digest}: expected {wanted.size}, got {found.size}")
        return found

    def document(self, found: Descriptor) -> bytes:
        manifests.check_document_size(found.size, f"document {found.digest}")
        return self.copies[found.digest].read_bytes()


def load(store: Store, source: BinaryIO, name: str | None, progress: Progress, stop: threading.Event) -> list[Image]:
    """Adds all of the archive's images, or none. `name` replaces the names of its one image."""
    done, total = 0, os.fstat(source.fileno()).st_size if source.seekable() else None

    def read(size: int) -> bytes:
        nonlocal done
        content.check_running(stop)
        done += len(data := source.read(size))
        progress("reading", done, total)
        return data

    with store.scratch() as scratch:
        try:
            with content.decompressed(read) as read_plain:
                files = _Files(read_plain, Path(scratch))
                while read_plain(content.CHUNK_BYTES):  # or the pipe's writer would fail
                    pass
        except unpacker.BadTar as error:
            raise ImageError(str(error)) from None
        images = _images_in(files)
        if name:
            if len({image.id for image in images}) > 1:
                raise ImageError("one name was given, but the archive has several images")
            images = [replace(images[0], name=_whole(name))]
        blobs = {digest for image in images for digest in image.blobs}
        store.hold([*blobs, *(folder for image in images for folder in image.folders)])
        checked = {layer for image in store.images() for layer in image.layers}
        layers = [layer for layer in dict.fromkeys(x for image in images for x in image.layers) if layer not in checked]
        done, total = 0, sum(layer.size for layer in layers)
        for layer in layers:
            progress("checking", done, total)
            content.check_layer(files.copies[layer.digest], layer, stop)
            progress("checking", done := done + layer.size, total)
        for digest in blobs:
            store.add_blob(files.copies[digest], digest)
    store.add(images)
    return images


def _images_in(files: _Files) -> list[Image]:
    """Docker 25 and later write both lists. The OCI one has the digests, and Docker's may have further names."""
    images = list(_oci_images(files)) if "index.json" in files else []
    if "manifest.json" in files:
        saved = manifests.decode(files.document(files.named("manifest.json")), list[_Saved], "manifest.json")
        images = [*_docker_images(files, saved, images), *images]
    if not images:
        raise ImageError("it lists no image in index.json or manifest.json: make it with `docker save`, not `export`")
    named = {image.id for image in images if image.name != image.id}
    return list({image.name: image for image in images if image.name != image.id or image.id not in named}.values())


def _oci_images(files: _Files) -> Iterator[Image]:
    by_name: dict[str | None, list[Descriptor]] = {}
    for entry in manifests.parse_manifest(files.document(files.named("index.json"))).manifests or ():
        if not _is_attachment(entry):
            by_name.setdefault(_name_in(entry.annotations or {}), []).append(entry)
    nameless = by_name.pop(None, [])
    for name, entries in by_name.items():
        yield _oci_image(files, name, entries)
    if len({entry.platform for entry in nameless}) > 1:  # one image, for several platforms
        yield _oci_image(files, None, nameless)
    else:
        yield from (_oci_image(files, None, [entry]) for entry in nameless)


def _oci_image(files: _Files, name: str | None, entries: Sequence[Descriptor]) -> Image:
    digests: list[str] = []
    while len(digests) < manifests.MAX_INDEX_DEPTH:
        # An archive may keep the whole index of an image, but the content of only some platforms.
        entry = manifests.choose([entry for entry in entries if _blob_name(entry) in files] or entries)
        digests.append(entry.digest)
        manifest = manifests.parse_manifest(files.document(files.blob(entry)))
        if manifest.config:
            blobs = [files.blob(layer) for layer in manifest.layers or ()]
            config, layers = manifests.parse_config(files.document(files.blob(manifest.config)), blobs)
            return Image(name or manifest.config.digest, manifest.config.digest, config, layers, tuple(digests))
        entries = manifest.manifests or ()
    raise ImageError(f"indexes are nested deeper than the limit of {manifests.MAX_INDEX_DEPTH}")


def _docker_images(files: _Files, saved: Sequence[_Saved], indexed: Sequence[Image]) -> Iterator[Image]:
    by_id = {image.id: image for image in indexed}
    for entry in saved:
        found = files.named(entry.config)
        if not indexed:
            blobs = [files.named(path) for path in entry.layers or ()]
            by_id[found.digest] = Image(
                found.digest, found.digest, *manifests.parse_config(files.document(found), blobs)
            )
        if image := by_id.get(found.digest):
            yield from [replace(image, name=_whole(tag)) for tag in entry.repo_tags or ()] or [image]


def _is_attachment(entry: Descriptor) -> bool:
    """Such as a signature or a bill of materials."""
    return bool({"io.containerd.manifest.subject", "vnd.docker.reference.type"} & set(entry.annotations or ()))


def _name_in(annotations: dict[str, str]) -> str | None:
    """The standard annotation often holds only a tag, which names nothing."""
    if name := annotations.get("io.containerd.image.name"):
        return _whole(name)
    name = annotations.get("org.opencontainers.image.ref.name", "")
    return _whole(name) if "/" in name or ":" in name else None


def _whole(name: str) -> str:
    try:
        return str(references.parse(name).canonical)
    except references.InvalidReference as error:
        raise ImageError(f"cannot name an image {name!r}: {error}") from None


def _blob_name(descriptor: Descriptor) -> str:
    return "blobs/" + descriptor.digest.replace(":", "/")


def _normal(name: str) -> str:
    return posixpath.normpath("/" + name).lstrip("/")
