"""The folder of images that all of a user's clusters and commands share.

    images.json            the format version, and a record for each name
    images.spare           room for the next images.json, so that an image can be removed from a full disk
    blobs/ALGORITHM/HEX    configurations and layers, as they arrived
    unpacked/MAPPING/NAME  layers as folders, once for each mapping of user ids
    leases/ID/             a process's unfinished files, and `held`: the blobs and folders that it relies on

Everything appears by a rename, once it is whole and checked, so a crash or a full disk leaves only garbage. A process
adds a thing to `held` before it looks for it, and keeps that file locked. The kernel drops the lock when the process
ends, which is how the collector tells live leases from dead ones. Adding to `held`, changing the records and deciding
what is garbage each take the lock of the whole store, briefly. Every method here blocks.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec

from kubette.node.images import references
from kubette.node.images.errors import ImageError
from kubette.node.images.manifests import Image

FORMAT_VERSION = 1
_FOLDERS = ("blobs", "unpacked", "leases")


class _Versioned(msgspec.Struct):
    version: int


class _Records(_Versioned):
    images: list[Image]


class _Lease:
    def __init__(self, parent: Path) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="", dir=parent))
        self.file = (self.folder / "held").open("ab", buffering=0)
        fcntl.flock(self.file, fcntl.LOCK_EX)
        self._held: set[str] = set()

    def hold(self, names: Iterable[str]) -> None:
        new = set(names) - self._held
        data = "".join(f"\n{name}" for name in new).encode()  # a line that a full disk cut short spoils no other
        while data:
            data = data[self.file.write(data) :]
        self._held |= new


def default_folder() -> Path:
    if folder := os.environ.get("KUBETTE_IMAGES"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "kubette", "images")


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder = folder.absolute()
        self.unpacked, self._records = folder / "unpacked", folder / "images.json"
        folder.mkdir(0o700, parents=True, exist_ok=True)
        with self._locked():
            if not self._records.exists():
                if any((folder / name).exists() for name in _FOLDERS):  # the collector would empty them
                    raise ImageError(f"{folder} is not an image store: it has no images.json")
                self._write([])
            self.images()
            for name in _FOLDERS:
                (folder / name).mkdir(0o700, exist_ok=True)  # images may be private, and hold setuid programs
        self._lease: _Lease | None = None

    def close(self) -> None:
        if lease := self._lease:
            with lease.file, self._locked():
                shutil.rmtree(lease.folder, ignore_errors=True)

    def images(self) -> list[Image]:
        data = self._records.read_bytes()
        try:
            if (version := msgspec.json.decode(data, type=_Versioned).version) != FORMAT_VERSION:
                raise ImageError(f"{self.folder} has format version {version}: upgrade kubette to use it")
            return msgspec.json.decode(data, type=_Records).images
        except ValueError as error:
            raise ImageError(f"{self._records} is damaged ({error}): move the store away to start anew") from None

    def find(self, text: str) -> Image | None:
        """The image is held from then on."""
        with self._locked():
            image = next(iter(_matching(self.images(), text)), None)
            if image:
                self._leased().hold([*image.blobs, *image.folders])
            return image

    def hold(self, names: Iterable[str]) -> None:
        """Keeps these blobs and folders until `close`, whether or not they exist yet."""
        with self._locked():
            self._leased().hold(names)

    def blob(self, digest: str) -> Path:
        return self.folder.joinpath("blobs", *digest.split(":"))

    def scratch(self) -> tempfile.TemporaryDirectory[str]:
        """A folder for files that may become blobs."""
        return tempfile.TemporaryDirectory(dir=self._lease_folder())

    def scratch_in(self, mapping_folder: Path) -> Path:
        """An empty folder for a layer, beside the finished ones. It is garbage once this store is closed."""
        return Path(tempfile.mkdtemp(prefix=f"{self._lease_folder().name}.", dir=mapping_folder))

    def add_blob(self, file: Path, digest: str) -> None:
        """Takes a file whose digest has been checked and is held."""
        with file.open("rb") as written:
            os.fsync(written.fileno())
        self.blob(digest).parent.mkdir(exist_ok=True)
        file.replace(self.blob(digest))

    def add(self, images: Sequence[Image]) -> None:
        """Each takes its name from any image that had it."""
        with self._locked():
            self._write({image.name: image for image in [*self.images(), *images]}.values())

    def remove(self, texts: Sequence[str]) -> list[Image]:
        """Removes the records of all of them, or of none."""
        with self._locked():
            images = self.images()
            removed: dict[str, Image] = {}
            for text in texts:
                if not (found := _matching(images, text) or _with_short_id(images, text)):
                    raise ImageError(f"no such image: {text}")
                removed |= {image.name: image for image in found}
            self._write(image for image in images if image.name not in removed)
            return list(removed.values())

    def remove_unused(self) -> list[Image]:
        """Removes the records of the images that no running process holds."""
        with self._locked():
            held, images = self._sweep_leases(), self.images()
            self._write(image for image in images if image.id in held)
            return [image for image in images if image.id not in held]

    def collect(self) -> list[Path]:
        """Deletes the blobs that nothing needs. Such folders are only renamed, and returned to be deleted."""
        with self._locked():
            needed = self._sweep_leases()
            for image in self.images():
                needed.update(image.blobs, image.folders)
            for blob in self.folder.glob("blobs/*/*"):
                if f"{blob.parent.name}:{blob.name}" not in needed:
                    blob.unlink()
            garbage = []
            for path in list(self.unpacked.glob("*/*")):
                if path.name.partition(".")[0] in needed:
                    continue
                if path.is_dir():
                    garbage.append(path.rename(path.with_name(f"garbage.{os.urandom(8).hex()}")))
                else:
                    path.unlink()
            return garbage

    def _sweep_leases(self) -> set[str]:
        """Deletes the dead ones. Returns the ids of the live ones, with all that they hold."""
        held: set[str] = set()
        for lease in (self.folder / "leases").iterdir():
            try:
                with (lease / "held").open("rb") as file:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                held.update([lease.name], (lease / "held").read_text().split())
                continue
            except FileNotFoundError:
                pass
            shutil.rmtree(lease, ignore_errors=True)
        return held

    def _leased(self) -> _Lease:
        """Call it with the lock. The lease is made late, so that listing and removing need no space on the disk."""
        self._lease = self._lease or _Lease(self.folder / "leases")
        return self._lease

    def _lease_folder(self) -> Path:
        if self._lease:
            return self._lease.folder
        with self._locked():
            return self._leased().folder

    def _write(self, images: Iterable[Image]) -> None:
        records = _Records(FORMAT_VERSION, sorted(images, key=lambda image: image.name))
        data, spare = msgspec.json.encode(records), self._records.with_suffix(".spare")
        with open(os.open(spare, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(data)
            file.truncate()
            os.fsync(file.fileno())
        spare.replace(self._records)
        with contextlib.suppress(OSError):
            spare.write_bytes(bytes(len(data)))

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        fd = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX)
            yield
        finally:
            fcntl.flock(fd, fcntl.LOCK_UN)  # a fork may have copied the descriptor
            os.close(fd)


def _matching(images: Sequence[Image], text: str) -> list[Image]:
    if not references.digest_problem(text):
        return [image for image in images if image.id == text]
    wanted = references.parse(text)
    if not wanted.digest:
        return [image for image in images if image.name == str(wanted)]
    named = (f"{wanted.name}:", f"{wanted.name}@")
    return [image for image in images if wanted.digest in image.digests and image.name.startswith(named)]


def _with_short_id(images: Sequence[Image], text: str) -> list[Image]:
    return [image for image in images if image.short_id == text]
